"""Fitting the trees, and stopping at the round that does best on the validation rows."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from torch import Tensor

from faircover.core.registry.ranges import require_positive
from faircover.plugin_api import (
    Backend,
    InputError,
    TrainingData,
    TrainingSettings,
    require,
    require_at_least,
)
from faircover.plugins.backends.boosted_trees.arrays import TreeArrays, round_thresholds
from faircover.plugins.backends.training.constancy import constancy_penalty

_TASK = "Training boosted trees"
_ROUNDS_A_CHECK = 20
_CELLS_A_CHUNK = 2**23


class BoostedTrees(Backend):
    """scikit-learn's histogram boosting, stopped when the validation loss no longer falls.

    The trees need dense columns, so of sparse features they read the ``max_columns`` that most
    training rows have.
    """

    places_new_nodes = True

    def __init__(
        self,
        rounds: int = 300,
        lr: float = 0.1,
        leaves: int = 31,
        min_leaf_rows: int = 20,
        l2: float = 1.0,
        max_columns: int = 1000,
    ) -> None:
        require_at_least(1, rounds=rounds, min_leaf_rows=min_leaf_rows, max_columns=max_columns)
        require_at_least(2, leaves=leaves)
        require_positive(lr=lr)
        require_at_least(0, l2=l2)
        self.rounds, self.lr, self.leaves = rounds, lr, leaves
        self.min_leaf_rows, self.l2, self.max_columns = min_leaf_rows, l2, max_columns
        self._fitted: tuple[HistGradientBoostingClassifier, dict[str, np.ndarray]] | None = None

    def fit_predict(self, data: TrainingData, settings: TrainingSettings) -> Tensor:
        require(
            settings.devices == settings.num_nodes == 1 and settings.accelerator in ("auto", "cpu"),
            "boosted_trees cannot be sharded and runs on the CPU: leave devices and num_nodes "
            "at 1 and the accelerator at auto, or use the model mlp",
        )
        require(data.x.shape[1], "boosted_trees needs features, and the data has none")
        labels, train = data.labels.cpu().numpy(), data.train.cpu().numpy()
        seen = np.unique(labels[train])
        require(len(seen) >= 2, "boosted_trees needs two classes among the training rows")
        validation = data.validation.cpu().numpy()
        validation = validation[np.isin(labels[validation], seen)]
        x = _matrix(data.x)
        columns = self._columns(x, train)
        x = _only(x, columns)
        trees = self._fit(
            _dense(x[train]), labels[train], _dense(x[validation]), labels[validation], settings
        )
        sizes = np.array([data.x.shape[1], data.num_classes])
        self._fitted = trees, {"sizes": sizes, "columns": columns, "classes": seen}
        return _probabilities(trees.predict_proba, x, seen, data.num_classes)

    def weights(self) -> dict[str, Tensor]:
        if self._fitted is None:
            raise InputError("these boosted trees are not trained yet: call fit_predict first")
        trees, layout = self._fitted
        arrays = layout | vars(TreeArrays.of(trees))
        return {name: torch.tensor(array) for name, array in arrays.items()}

    def predict(
        self,
        weights: Mapping[str, Tensor],
        data: TrainingData,
        settings: TrainingSettings | None = None,
    ) -> Tensor:
        arrays = {name: tensor.numpy() for name, tensor in weights.items()}
        try:
            features, classes = arrays.pop("sizes").tolist()
            require(
                (features, classes) == (data.x.shape[1], data.num_classes),
                f"these trees were trained with {features:,} features and {classes:,} classes, "
                f"but the data has {data.x.shape[1]:,} and {data.num_classes:,}",
            )
            x, seen = _only(_matrix(data.x), arrays.pop("columns")), arrays.pop("classes")
            return _probabilities(TreeArrays(**arrays).predict_proba, x, seen, classes)
        except (IndexError, KeyError, TypeError) as error:
            raise InputError(f"these weights are not those of boosted trees: {error}") from error

    def _columns(self, x: np.ndarray | csr_array, train: np.ndarray) -> np.ndarray:
        if isinstance(x, np.ndarray):
            return np.arange(x.shape[1])
        rows_with = np.bincount(x[train].indices, minlength=x.shape[1])
        return np.sort(np.argsort(-rows_with, kind="stable")[: self.max_columns])

    def _fit(
        self,
        x: np.ndarray,
        labels: np.ndarray,
        validation_x: np.ndarray,
        validation_labels: np.ndarray,
        settings: TrainingSettings,
    ) -> HistGradientBoostingClassifier:
        trees = HistGradientBoostingClassifier(
            learning_rate=self.lr,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=self.min_leaf_rows,
            l2_regularization=self.l2,
            early_stopping=False,
            warm_start=True,
            random_state=settings.seed % 2**32,
        )
        settings.progress(_TASK, 0, self.rounds)
        grown = best = 0
        while grown < self.rounds and grown - best < _ROUNDS_A_CHECK // 2:
            grown = best = min(grown + _ROUNDS_A_CHECK, self.rounds)
            trees.set_params(max_iter=grown).fit(x, labels)
            if len(validation_labels):
                losses = [
                    _selection(probabilities, validation_labels, trees.classes_)
                    for probabilities in trees.staged_predict_proba(validation_x)
                ]
                best = 1 + int(np.argmin(losses))
            settings.progress(_TASK, grown, self.rounds)
        if best < grown:  # scikit-learn has no public way to drop the later trees
            trees.set_params(max_iter=best, warm_start=False).fit(x, labels)
        round_thresholds(trees, x)
        if grown < self.rounds:
            settings.progress(_TASK, self.rounds, self.rounds)
        return trees


def _selection(probabilities: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> float:
    top, true = (
        torch.from_numpy(np.bincount(part) / len(part))
        for part in (probabilities.argmax(axis=1), labels)
    )
    return float(log_loss(labels, probabilities, labels=classes) + constancy_penalty(top, true))


def _probabilities(
    predict: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray | csr_array,
    seen: np.ndarray,
    classes: int,
) -> Tensor:
    probabilities = np.zeros((x.shape[0], classes))
    step = max(1, _CELLS_A_CHUNK // x.shape[1])
    for start in range(0, x.shape[0], step):
        rows = slice(start, start + step)
        probabilities[rows, seen] = predict(_dense(x[rows]))
    return torch.from_numpy(probabilities)


def _matrix(x: Tensor) -> np.ndarray | csr_array:
    x = x.detach().cpu()
    if x.layout == torch.strided:
        return x.numpy()
    x = x.to_sparse_csr()
    parts = x.values().numpy(), x.col_indices().numpy(), x.crow_indices().numpy()
    return csr_array(parts, shape=(x.shape[0], x.shape[1]))


def _only(x: np.ndarray | csr_array, columns: np.ndarray) -> np.ndarray | csr_array:
    return x if len(columns) == x.shape[1] else x[:, columns]


def _dense(x: np.ndarray | csr_array) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()
