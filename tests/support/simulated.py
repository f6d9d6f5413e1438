"""Simulated classifier output, and tolerances for the tests that simulate."""

import numpy as np
from scipy.stats import binom

FALSE_ALARM = 1e-4
"""The chance that one check of a correct program fails on a fresh seed."""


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


def write_table(path, probabilities, labels, groups, classes="wxyz"):
    lines = [",".join([*(f"p_{name}" for name in classes), "label", "sex"])]
    for row, label, group in zip(probabilities.tolist(), labels, groups, strict=True):
        lines.append(",".join([*map(repr, row), classes[label], group]))
    path.write_text("\n".join(lines) + "\n")
    return path
