"""What a calibration costs in set size, against one pooled threshold."""

from dataclasses import replace

from faircover.core.data.rows import Rows
from faircover.experiments.gaps import every_metric_gap
from faircover.experiments.method import BASELINE
from faircover.predictor.conformal import ConformalPredictor
from faircover.predictor.summary import CalibrationSummary


def priced_summary(predictor: ConformalPredictor, rows: Rows) -> CalibrationSummary:
    """``rows`` are those that ``predictor`` was calibrated on."""
    baseline = ConformalPredictor(predictor.alpha, predictor.score_, BASELINE, seed=predictor.seed)
    baseline.calibrate_rows(replace(rows, features=None))
    content = predictor.summary().to_dict()

    def measure(source: ConformalPredictor) -> tuple[float, dict[str, float | None]]:
        sets = source.predict_rows(rows)
        found = (
            every_metric_gap(sets, rows, content["positive_labels"]) if predictor.metrics else {}
        )
        return float(sets.sum()) / len(rows), found

    content["mean_size"], content["gaps"] = measure(predictor)
    content["marginal_size"], content["marginal_gaps"] = measure(baseline)
    return CalibrationSummary(content)
