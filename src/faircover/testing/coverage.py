"""Coverage by seeded simulation."""

import math
from collections import defaultdict
from collections.abc import Collection

import numpy as np
from scipy.stats import t as student

from faircover.core.errors import InputError, PluginError, require
from faircover.core.predictor import ConformalPredictor
from faircover.testing.rules import FALSE_ALARM, expect
from faircover.testing.samples import halves, sample_rows

ALPHA = 0.2
_TEST_ROWS = 400
_FEWEST_TRIALS = 8
# At 14 rows a threshold that is one rank too low costs 7 points; at 1,000 it would not show.
_TRIALS_DIVISOR = {14: 1, 99: 4, 1000: 10}
_ASYMPTOTIC_SLACK = 0.01


def check_trials(trials: int) -> None:
    require(trials >= _FEWEST_TRIALS, f"trials must be at least {_FEWEST_TRIALS}, got {trials}")


def expect_coverage(
    predictor: ConformalPredictor,
    trials: int,
    within: Collection[str] = (),
    asymptotic: bool = False,
) -> None:
    """Mean coverage must reach ``1 - ALPHA``: overall, and ``within`` "group" or "class"."""
    largest = max(_TRIALS_DIVISOR)
    for size in [largest] if asymptotic else _TRIALS_DIVISOR:
        counts: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for trial in range(max(_FEWEST_TRIALS, trials // _TRIALS_DIVISOR[size])):
            seed = size * 10**6 + trial
            rows = sample_rows(size + _TEST_ROWS, seed, with_graph=predictor.score.needs_graph)
            calibration, test = halves(rows, size)
            try:
                predictor.calibrate_rows(calibration)
            except InputError as error:
                if size == largest or isinstance(error, PluginError):
                    raise
                continue  # to refuse a small sample promises nothing wrong
            covered = predictor.predict_rows(test).gather(1, test.labels[:, None])[:, 0]
            parts = {"over all rows": covered}
            for kind, names, codes in (
                ("group", test.groups.names, test.groups.codes),
                ("class", test.classes, test.labels),
            ):
                if kind in within:
                    parts |= {
                        f"in the {kind} {n!r}": covered[codes == k] for k, n in enumerate(names)
                    }
            for where, part in parts.items():
                counts[where].append((int(part.sum()), len(part)))
        for where, pairs in counts.items():
            if len(pairs) >= _FEWEST_TRIALS:
                _expect_reached(pairs, f"{where}, with {size:,} calibration rows", asymptotic)


def _expect_reached(pairs: list[tuple[int, int]], where: str, asymptotic: bool) -> None:
    hits, rows = np.array(pairs).T
    rates = hits / rows
    # Test rows that share a calibration are not independent, so the binomial error is a floor.
    binomial = math.sqrt(ALPHA * (1 - ALPHA) / rows.sum())
    error = max(binomial, rates.std(ddof=1) / math.sqrt(len(rates)))
    tolerance = student.isf(FALSE_ALARM, len(rates) - 1) * error + asymptotic * _ASYMPTOTIC_SLACK
    expect(
        rates.mean() >= 1 - ALPHA - tolerance,
        f"coverage {where}, is {rates.mean():.3f} over {len(rates)} calibrations, and "
        f"alpha={ALPHA} needs {1 - ALPHA} (tolerance {tolerance:.3f}). Take thresholds from "
        "conformal_threshold, on rows that nothing was learned from",
    )
