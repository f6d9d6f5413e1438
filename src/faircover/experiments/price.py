"""What a calibration costs in set size, against one pooled threshold."""

from dataclasses import replace

from faircover.core.display import Block, Table, figure
from faircover.core.predictor import ConformalPredictor
from faircover.core.rows import Rows
from faircover.core.summary import CalibrationSummary
from faircover.experiments.gaps import every_metric_gap
from faircover.experiments.method import BASELINE


class PricedSummary(CalibrationSummary):
    """A calibration's summary, with its sets beside the baseline's on the calibration rows."""

    def blocks(self) -> list[Block]:
        *blocks, promise, assumption = super().blocks()
        if self.strategy == BASELINE:
            price = f"Sets hold {self.mean_size:.2f} labels on average."
        else:
            change = self.mean_size / max(self.marginal_size, 1e-12) - 1
            price = (
                f"Cost: sets hold {self.mean_size:.2f} labels on average, against "
                f"{self.marginal_size:.2f} for {BASELINE} ({change:+.1%})."
            )
        if self.gaps:
            rows = [
                [name, figure(self.marginal_gaps[name]), figure(gap)]
                for name, gap in self.gaps.items()
            ]
            header = ["metric", BASELINE, self.strategy]
            blocks.append(Table("Gaps on the calibration rows (audit new rows)", header, rows))
        return [*blocks, promise, assumption, price]


def priced_summary(predictor: ConformalPredictor, rows: Rows) -> PricedSummary:
    """``rows`` are those that ``predictor`` was calibrated on."""
    baseline = ConformalPredictor(predictor.alpha, predictor.score, BASELINE, seed=predictor.seed)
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
    return PricedSummary(content)
