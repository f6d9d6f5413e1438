"""Expands a plan into what must be trained and measured, and checks it all before any training."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from faircover.core.errors import InputError, require
from faircover.core.interfaces.dataset import NodeData
from faircover.core.rates.criterion import check_closeness
from faircover.core.registry import registry
from faircover.experiments.experiment import check_before_training
from faircover.experiments.inputs import load_data
from faircover.experiments.method import Method, Resampling
from faircover.experiments.splits.choice import ChosenSplit, choose_split
from faircover.experiments.studies.models import StudyModel, list_models
from faircover.experiments.studies.objects import Objects
from faircover.experiments.studies.plan import DataEntry, Protocol, StudyPlan
from faircover.predictor.decisions import default_score


@dataclass(frozen=True)
class Trial:
    """One method under one protocol. On one data set and one model it gives one result.

    ``enforced`` says that some strategy of the protocol enforces a criterion. They all share the
    default score for that, so that they can be compared.
    """

    protocol: str
    method: Method
    resampling: Resampling
    enforced: bool

    def on(self, entry: DataEntry, data: NodeData) -> "Trial":
        score = self.method.score
        score = default_score(len(data.classes), self.enforced) if score is None else score
        method = replace(self.method, score=score, positive_labels=entry.positive_labels)
        return replace(self, method=method)

    def to_dict(self) -> dict[str, Any]:
        method = self.method
        return {"protocol": self.protocol, **method.to_dict(), "closeness": method.closeness}


@dataclass(frozen=True)
class StudyData:
    """A data set of the study, with its models. ``source`` and ``split`` are as in ``run``."""

    entry: DataEntry
    source: Any
    split: Any
    models: Sequence[StudyModel]

    def load(self, trials: Sequence[Trial], seed: int) -> tuple[NodeData, ChosenSplit]:
        """The data and its split, once it is known that they suit every trial."""
        data = load_data(self.source)
        try:
            chosen = choose_split(data, self.split, seed)
            for trial in trials:
                method = trial.on(self.entry, data).method
                check_before_training(data, chosen.split, method, trial.resampling)
        except InputError as error:
            raise InputError(f"{self.entry.title}: {error}") from error
        return data, chosen


def list_trials(plan: StudyPlan, objects: Objects) -> list[Trial]:
    protocols = plan.full_protocols()
    _require_distinct([protocol.name for protocol in protocols], "protocols", "name")
    return [trial for protocol in protocols for trial in _trials_of(protocol, objects)]


def list_datasets(plan: StudyPlan, objects: Objects) -> list[StudyData]:
    """The data sets, each with a title, and with each model once under its usual spelling."""
    found = []
    for given in plan.full_datasets():
        title = given.title or objects.spelling("dataset", given.name)
        entry = given.model_copy(update={"title": title})
        models = list_models(entry, objects)
        _require_distinct([model.title for model in models], "models", "title")
        source, split = objects.get("dataset", entry.name), objects.get("split", entry.split)
        found.append(StudyData(entry, source, split, models))
    _require_distinct([str(part.entry.title) for part in found], "data sets", "title")
    return found


def _trials_of(protocol: Protocol, objects: Objects) -> list[Trial]:
    def distinct(kind: str, names: Sequence[str]) -> list[Any]:
        spellings = dict.fromkeys(objects.spelling(kind, name) for name in names)
        return [objects.get(kind, name) for name in spellings]

    resampling = Resampling(
        protocol.splits,
        protocol.calibration_size,
        protocol.max_calibration,
        protocol.unlabelled_size,
        protocol.complete,
    )
    metrics = distinct("metric", protocol.metrics)
    limits: list[float | None] = [
        *sorted({check_closeness(c, math.inf) for c in protocol.closeness})
    ]
    require(metrics or not limits, "a closeness needs a metric to apply to: add metrics=")
    scores = distinct("score", protocol.scores) if protocol.scores else [None]
    strategies = [
        (strategy, registry.resolve("strategy", strategy).uses_criterion)
        for strategy in distinct("strategy", protocol.strategies)
    ]
    trials, enforced = [], any(enforces for _, enforces in strategies)
    for score, alpha, (strategy, enforces) in product(
        scores, dict.fromkeys(protocol.alphas), strategies
    ):
        for closeness in limits if enforces and limits else [None]:
            method = Method(score, strategy, alpha, metrics, closeness)
            trials.append(Trial(protocol.name, method, resampling, enforced))
    resampling.check_used_by(trial.method for trial in trials)
    return trials


def _require_distinct(names: Sequence[str], what: str, key: str) -> None:
    name, count = Counter(names).most_common(1)[0]
    require(count == 1, f"two {what} are called {name!r}: drop one, or give it another {key}")
