"""Fitted trees as plain arrays, which can be saved without pickle."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier

from faircover.plugin_api import require

_FEWEST_ROWS = 5


def round_thresholds(model: HistGradientBoostingClassifier, x: NDArray[Any]) -> None:
    """A threshold is some row's value, or half way to the next one's, and so gives it away.

    Where few rows have either, a round number between them divides the training rows alike.
    """
    trees = [tree.nodes for trees in model._predictors for tree in trees]
    nodes = np.concatenate(trees)
    splits, thresholds = ~nodes["is_leaf"].astype(bool), nodes["num_threshold"].copy()
    for feature in np.unique(nodes["feature_idx"][splits]):
        values, counts = np.unique(x[:, feature].astype(np.float64), return_counts=True)
        own = np.flatnonzero(splits & (nodes["feature_idx"] == feature))
        above = values.searchsorted(thresholds[own], "right").clip(1, len(values) - 1)
        low, high = values[above - 1], values[above]
        rare = np.minimum(counts[above - 1], counts[above]) < _FEWEST_ROWS
        rare &= np.isfinite(thresholds[own]) & np.isfinite(high - low)
        step = np.ldexp(0.25, np.frexp(high - low)[1])
        thresholds[own[rare]] = (np.round((low + high) / 2 / step) * step)[rare]
    for tree, part in zip(trees, np.split(thresholds, np.cumsum([*map(len, trees)])), strict=False):
        tree["num_threshold"] = part


@dataclass(frozen=True)
class TreeArrays:
    """The nodes of all trees in one list. ``roots`` is ``(rounds, scores)``.

    A leaf has the ``feature`` -1. Two classes have one score, and more have one each.
    """

    baseline: NDArray[np.float64]
    roots: NDArray[np.int64]
    feature: NDArray[np.int64]
    threshold: NDArray[np.float64]
    missing_left: NDArray[np.bool_]
    left: NDArray[np.int64]
    right: NDArray[np.int64]
    value: NDArray[np.float64]

    def __post_init__(self) -> None:
        splits = np.flatnonzero(self.feature >= 0)
        require(
            (self.left[splits] > splits).all() and (self.right[splits] > splits).all(),
            "the saved trees are damaged: a branch leads back to an earlier node",
        )

    @classmethod
    def of(cls, model: HistGradientBoostingClassifier) -> Self:
        # scikit-learn has no public view of these trees.
        trees = [tree.nodes for trees in model._predictors for tree in trees]
        lengths = [len(tree) for tree in trees]
        nodes, roots = np.concatenate(trees), np.cumsum([0, *lengths[:-1]], dtype=np.int64)
        offsets = np.repeat(roots, lengths)
        return cls(
            model._baseline_prediction.ravel().copy(),
            roots.reshape(len(model._predictors), -1),
            np.where(nodes["is_leaf"], -1, nodes["feature_idx"]).astype(np.int64),
            nodes["num_threshold"].copy(),
            nodes["missing_go_to_left"].astype(bool),
            nodes["left"] + offsets,
            nodes["right"] + offsets,
            nodes["value"].copy(),
        )

    def predict_proba(self, x: NDArray[Any]) -> NDArray[np.float64]:
        columns = np.ascontiguousarray(x.T, dtype=np.float64)
        scores = np.repeat(self.baseline[:, None], len(x), axis=1)
        for roots in self.roots:
            for score, root in zip(scores, roots, strict=True):
                self._add_tree(score, root, columns)
        if len(scores) == 1:
            scores = np.concatenate([np.zeros_like(scores), scores])
        probabilities: NDArray[np.float64] = softmax(scores, axis=0).T
        return probabilities

    def _add_tree(self, score: NDArray[Any], root: int, columns: NDArray[Any]) -> None:
        pending = [(root, np.arange(len(score)))]
        while pending:
            node, rows = pending.pop()
            if self.feature[node] < 0:
                score[rows] += self.value[node]
            elif len(rows):
                values, threshold = columns[self.feature[node]][rows], self.threshold[node]
                # NaN fails either comparison.
                is_left = ~(values > threshold) if self.missing_left[node] else values <= threshold
                pending += [(self.left[node], rows[is_left]), (self.right[node], rows[~is_left])]
