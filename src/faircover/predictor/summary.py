"""What a calibration promises, and what its sets look like."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from faircover.auditing import cautions
from faircover.auditing.figures import set_figures
from faircover.core.data.rows import Rows
from faircover.core.rates.pairing import Partition
from faircover.core.rates.tally import Tally
from faircover.core.threshold import conformal_threshold
from faircover.core.warnings import code_of, warning_fields, warnings_in
from faircover.predictor.calibration import Calibration
from faircover.predictor.decisions import NOT_MONOTONE, cutoffs
from faircover.predictor.disclosure import shareable_summary
from faircover.results import Report

_SAMPLE_ROWS, _SAMPLE_ENTRIES = 10_000, 2**18
_SHARES = ("mean_size", "empty_share", "referral_share", "full_share", "decisions")


class CalibrationSummary(Report):
    """The promise, the rows behind it, any warnings, and the strategy's own details."""

    view = "summary"

    def records(self) -> list[dict[str, Any]]:
        """The calibration rows in each group."""
        return [{"group": name, "rows": rows} for name, rows in self._content["groups"].items()]


def described(calibration: Calibration, rows: Rows, decides: bool) -> Calibration:
    """Add to the summary what the rule does to some thousands of its own rows.

    ``decides`` says that the sets are meant as decisions, and so ought to follow cut-offs.
    """
    most = max(100, min(_SAMPLE_ROWS, _SAMPLE_ENTRIES // len(rows.classes)))
    rows = rows.take(slice(None, None, -(-len(rows) // most)))
    sets, groups = calibration.predict(rows), rows.known_groups
    names, codes = (groups.names, groups.codes) if groups else ([""], 0 * rows.labels)
    keys = _SHARES if len(rows.classes) == 2 else _SHARES[:-1]

    def measured(own: torch.Tensor) -> dict[str, Any]:
        tally = Tally.count(own, rows.labels, codes, len(names)).map(torch.Tensor.cpu)
        return set_figures(tally, [Partition.crossed(names)], rows.classes, 0.025)

    def shares(figures: Mapping[str, Any]) -> dict[str, Any]:
        each = {name: {key: own[key] for key in keys} for name, own in figures["groups"].items()}
        return {key: figures[key] for key in keys} | {"groups": each if groups else {}}

    figures = measured(sets)
    compared = decides and calibration.strategy.uses_criterion

    rule, warnings = cutoffs(calibration), warnings_in(calibration.summary)
    warnings += [NOT_MONOTONE] if decides and rule is None else []
    if not warnings:  # one that is there already names the cause
        found = cautions.about_sets(figures, rows.classes)
        warnings += [t for t in found if code_of(t) == "mostly_empty" or decides]
    table = calibration.strategy.threshold_table(calibration.schema.grouping)
    summary = calibration.summary | {
        "sets": shares(figures),
        **({"plain_sets": shares(measured(_plain_sets(calibration, rows)))} if compared else {}),
        "cutoffs": rule,
        "splits_ties": bool(table and table.splits_ties),
        "score_column": "log-odds" if calibration.settings.logits else "probability",
        "randomisation": _randomisation(calibration, rows.take(slice(500)), sets[:500]),
        **warning_fields(warnings),
    }
    return replace(calibration, summary=shareable_summary(summary))


def _plain_sets(calibration: Calibration, rows: Rows) -> torch.Tensor:
    """Those of one threshold for all, since closing one gap moves the decisions too."""
    scores = calibration.score.table(rows)
    true = scores.gather(1, rows.labels[:, None])[:, 0]
    return scores <= conformal_threshold(true, calibration.settings.alpha)


def _randomisation(calibration: Calibration, rows: Rows, sets: torch.Tensor) -> str | None:
    """What a user must know if another seed gives other sets."""
    settings = replace(calibration.settings, seed=calibration.settings.seed + 1)
    if replace(calibration, settings=settings).predict(rows).equal(sets):
        return None
    if rows.id_keys is not None:
        return "Sets are random. A row's draw follows from its id, so one id gets one draw."
    return (
        "Sets are random. A row's draw follows from its probabilities, so a change in their last "
        "digit, as between a batch and a single row, can change its set. To fix the sets, "
        "calibrate and predict with ids, or use a score without a draw."
    )
