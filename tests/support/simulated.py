"""Simulated classifier output, and tolerances for the tests that simulate."""

import warnings
from contextlib import contextmanager
from functools import cache
from itertools import accumulate

import numpy as np
from scipy.special import expit
from scipy.stats import binom

from faircover import FaircoverWarning

FALSE_ALARM = 1e-4
"""The chance that one check of a correct program fails on a fresh seed."""
POWER = 0.9
"""The chance that ``keeps`` rejects a method that breaks its promise too often."""


def draw(rows, classes=4, seed=0, minority=0.3):
    """Probabilities, labels and groups from a model that is overconfident on the group "b"."""
    rng = np.random.default_rng(seed)
    in_minority = rng.random(rows) < minority
    logits = 1.5 * rng.standard_normal((rows, classes))
    logits[:, 0] += 1.5 * in_minority
    truth = np.where(in_minority[:, None], 0.3, 1.3) * logits
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return probabilities, labels, np.where(in_minority, "b", "a")


def covered(sets, labels):
    return np.asarray(sets)[np.arange(len(labels)), labels]


def fewest(trials, chance):
    """The fewest successes that are plausible."""
    return binom.ppf(FALSE_ALARM, trials, chance)


def most(trials, chance):
    """The most successes that are plausible."""
    return binom.isf(FALSE_ALARM, trials, chance)


@cache
def trials_for(chance, rejected=None):
    """The fewest trials in which ``most`` rejects a method that fails with chance ``rejected``.

    By default that is 2.5 times the stated ``chance``.
    """
    counts, rejected = np.arange(1, 30_000), rejected or 2.5 * chance
    powerful = binom.sf(most(counts, chance), counts, rejected) >= POWER
    assert powerful.any(), f"no affordable test tells {rejected} from {chance}"
    return int(counts[powerful.argmax()])


def keeps(breaks, chance, rejected=None):
    """Whether ``breaks(seed)`` is true no more often than ``chance``, in ``trials_for`` trials."""
    trials = trials_for(chance, rejected)
    tolerance = most(trials, chance)
    return all(count <= tolerance for count in accumulate(map(int, map(breaks, range(trials)))))


def write_table(path, probabilities, labels, groups, classes="wxyz"):
    lines = [",".join([*(f"p_{name}" for name in classes), "label", "sex"])]
    for row, label, group in zip(probabilities.tolist(), labels, groups, strict=True):
        lines.append(",".join([*map(repr, row), classes[label], group]))
    path.write_text("\n".join(lines) + "\n")
    return path


@contextmanager
def warning_codes():
    """Yield a list that holds, after the block, the codes of its warnings."""
    codes = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FaircoverWarning)
        yield codes
    codes += [w.message.code for w in caught if w.category is FaircoverWarning]


def scores(rows, seed=0, shift=1.0):
    """One calibrated score, labels and groups. The group "m" scores ``shift`` logits higher."""
    rng = np.random.default_rng(seed)
    high = rng.random(rows) < 0.65
    score = expit(2 * rng.standard_normal(rows) - 2 + shift * high)
    return score, (rng.random(rows) < score).astype(int), np.where(high, "m", "f")
