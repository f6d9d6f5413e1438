"""The conformal predictor: the user's calls, each handed on to the part that does the work."""

import os
from collections import Counter
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from faircover.auditing.auditor import Auditor
from faircover.auditing.report import AuditReport
from faircover.auditing.terms import Terms
from faircover.core.data.classes import MAX_CLASSES
from faircover.core.data.columns import as_column, as_text
from faircover.core.data.groups import group_columns
from faircover.core.data.rows import Rows
from faircover.core.errors import InputError, require
from faircover.core.interfaces.score import Score
from faircover.core.interfaces.strategy import Strategy
from faircover.core.rates.comparison import resolve_metrics
from faircover.core.rates.criterion import Closeness, sees_sets
from faircover.core.registry import registry
from faircover.core.warnings import collecting, issue, warn, warning_fields, warnings_in
from faircover.inputs.alignment import check_row_order
from faircover.inputs.arrays import as_numbers
from faircover.inputs.assemble import RowPicker, new_rows
from faircover.inputs.bands import Bands, banded, check_bands
from faircover.inputs.classes import class_names
from faircover.inputs.group_options import GroupOptions
from faircover.inputs.groups import lacks_group
from faircover.inputs.intake import Intake
from faircover.inputs.schema import Schema
from faircover.inputs.unlabelled import Unlabelled
from faircover.predictor.bad_rows import (
    Served,
    referring_bad_rows,
    refers_bad_rows,
    warn_of_bad_rows,
)
from faircover.predictor.calibration import Calibration, calibrate, group_reader
from faircover.predictor.decisions import (
    decisions_of,
    default_score,
    warn_unless_monotone,
)
from faircover.predictor.one_row import QuickRows, one_row
from faircover.predictor.saving import from_document, to_document
from faircover.predictor.settings import Settings
from faircover.predictor.summary import CalibrationSummary, described
from faircover.storage.document import read_document, write_document


class ConformalPredictor:
    """Turns class probabilities into sets that hold the true label ``1 - alpha`` of the time.

    ``score``, ``strategy`` and ``metric`` each take a name, ``"name:option=value"`` or an
    instance; ``metric`` may be a list. The default score is ``lac`` for two classes, and for more
    ``aps``, which keeps the top label unless there is a criterion. Strategies that enforce fairness
    need a ``metric`` and a ``closeness``, the largest gap allowed, and look at ``positive_labels``
    (all by default). ``classes`` names the columns, and ``logits`` says that the inputs are logits.
    A single score is that of ``positive_class``. The other arguments are as for ``audit``.

    >>> predictor = ConformalPredictor(alpha=0.1, score="lac", classes=["cat", "dog"])
    >>> _ = predictor.calibrate([[n / 20, 1 - n / 20] for n in range(10, 20)], ["cat"] * 10)
    >>> predictor.predict([[0.7, 0.3]]).tolist()
    [[True, False]]
    """

    def __init__(
        self,
        alpha: float = 0.1,
        score: str | Score | None = None,
        strategy: str | Strategy = "marginal",
        metric: Any = None,
        closeness: Closeness | None = None,
        positive_labels: Any = None,
        seed: int = 0,
        *,
        classes: Any = None,
        logits: bool = False,
        positive_class: Any = None,
        separately: bool = False,
        reference_group: Any = None,
        bands: Bands | None = None,
        missing_group: str = "error",
    ) -> None:
        self.strategy: Strategy = registry.resolve("strategy", strategy)
        usual = default_score(MAX_CLASSES, self.strategy.uses_criterion)
        self.score: Score = registry.resolve("score", usual if score is None else score)
        self._default_score = self.score if score is None else None
        self.metrics = resolve_metrics(metric)
        self.alpha, self.closeness, self.seed = alpha, closeness, seed
        self.positive_labels, self.positive_class = positive_labels, as_text(positive_class)
        self.classes = None if classes is None else class_names(classes)
        self.logits, self.separately = bool(logits), bool(separately)
        self.reference_group, self.bands = reference_group, check_bands(bands)
        self.missing_group = missing_group
        self._settings()
        self.alpha = float(str(alpha)) if hasattr(alpha, "dtype") else float(alpha)
        self.seed = int(seed)
        self._calibration: Calibration | None = None
        self._quick: QuickRows | None = None

    def _settings(self) -> Settings:
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        settings.check(self.strategy, self.metrics)
        return settings

    @property
    def calibration_(self) -> Calibration:
        if self._calibration is None:
            raise InputError("this predictor is not calibrated yet: call calibrate first")
        return self._calibration

    @property
    def schema_(self) -> Schema:
        """The classes, groups, id column and feature columns seen at calibration."""
        return self.calibration_.schema

    @property
    def classes_(self) -> tuple[str, ...]:
        """The names of the columns of the sets."""
        return self.calibration_.schema.classes

    @property
    def score_(self) -> Score:
        """The calibrated copy of the score."""
        return self.calibration_.score

    @property
    def strategy_(self) -> Strategy:
        """The calibrated copy of the strategy."""
        return self.calibration_.strategy

    def summary(self) -> CalibrationSummary:
        """What is promised, and on how many rows."""
        return CalibrationSummary(self.calibration_.summary)

    def calibrate(
        self,
        probabilities: Any,
        labels: Any,
        groups: Any = None,
        *,
        ids: Any = None,
        features: Any = None,
        edge_index: Any = None,
        nodes: Any = None,
        node_features: Any = None,
        unlabelled: Unlabelled | None = None,
    ) -> Self:
        """Set the thresholds, from rows that the model was not trained or tuned on.

        ``probabilities`` has a column a class, or with two classes only that of the second.
        ``groups`` is one column or several. ``ids`` make a row's random draw depend on its id
        instead of its probabilities; prediction then needs ids too. For a graph, pass every
        node's probabilities, and pick the rows with ``nodes``.
        """
        inputs = {
            "ids": ids,
            "features": features,
            "edge_index": edge_index,
            "nodes": nodes,
            "node_features": node_features,
        }
        require(
            node_features is None or self.score.needs_node_features,
            "this score does not read node_features; leave them out",
        )
        with collecting(withhold=True) as notes:
            intake = self.intake(probabilities, labels, groups, unlabelled, **inputs)
        issue(self.calibrate_intake(intake, notes))
        return self

    def intake(
        self, probabilities: Any, labels: Any, groups: Any, unlabelled: Any = None, **inputs: Any
    ) -> Intake:
        return Intake.of(
            probabilities,
            labels,
            groups,
            unlabelled,
            classes=inputs.pop("classes", self.classes),
            positive_class=self.positive_class,
            logits=self.logits,
            options=GroupOptions(
                separately=self.keeps_partial_rows,
                bands=self.bands,
                missing_group=self.missing_group,
            ),
            **inputs,
        )

    @property
    def groups_at_prediction(self) -> bool:
        """Whether the score or the strategy needs each new row's group."""
        return self.score.groups_at_prediction or self.strategy.groups_at_prediction

    @property
    def needs_graph(self) -> bool:
        return self.score.needs_graph or self.strategy.needs_graph

    @property
    def keeps_partial_rows(self) -> bool:
        # A rule that needs the group refers a row that lacks part of it, so it cannot calibrate.
        return self.separately and not self.groups_at_prediction

    def calibrate_intake(self, intake: Intake, notes: list[str]) -> list[str]:
        with collecting(withhold=True) as screening:
            intake = intake.screened(self.logits)
        fitted = self._fit(intake)
        fitted = described(fitted, intake.rows, self._decides(intake))
        if self.missing_group == "skip" and self.strategy.uses_criterion:
            needed = "that attribute" if self.keeps_partial_rows else "every sensitive column"
            fitted.summary["promise"] += f" A gap is only that among rows with a value of {needed}."
        warnings = list(dict.fromkeys([*notes, *screening, *warnings_in(fitted.summary)]))
        self._calibration = replace(fitted, summary=fitted.summary | warning_fields(warnings))
        return warnings

    def calibrate_rows(
        self,
        rows: Rows,
        id_column: str = "id",
        *,
        unlabelled: Rows | None = None,
        complete: bool = False,
    ) -> list[str]:
        """Calibrate on rows that are checked already. Warnings are returned, not issued."""
        intake = Intake(rows, id_column, unlabelled=unlabelled, complete=complete)
        self._calibration = self._fit(intake)
        return warnings_in(self._calibration.summary)

    def _decides(self, intake: Intake) -> bool:
        """Whether the sets are meant as decisions between two classes."""
        meant = intake.columns.one_score or sees_sets(self.metrics)
        return len(intake.rows.classes) == 2 and (meant or self.score is self._default_score)

    def _fit(self, intake: Intake) -> Calibration:
        score = self.score
        if score is self._default_score:
            usual = default_score(len(intake.rows.classes), self.strategy.uses_criterion)
            score = registry.resolve("score", usual)
        return calibrate(self._settings(), score, self.strategy, self.metrics, intake)

    def predict(
        self,
        probabilities: Any,
        groups: Any = None,
        *,
        ids: Any = None,
        features: Any = None,
        edge_index: Any = None,
        nodes: Any = None,
        node_features: Any = None,
        on_bad_row: str = "error",
    ) -> Any:
        """The sets, boolean ``(rows, classes)``, with columns in the order of ``classes_``.

        A tensor gives a tensor on its device, and anything else a NumPy array. One row given as
        plain values gives one set, ``(classes,)``. Groups, ids and features are read only if the
        calibration depends on them. ``on_bad_row="refer"`` is explained under ``serve``.
        """
        fitted, lenient = self.calibration_, refers_bad_rows(on_bad_row)
        if self._quick is None or self._quick.fitted is not fitted:
            self._quick = QuickRows(fitted)
        if (
            nodes is None
            and edge_index is None
            and (quick := self._quick.read(probabilities, groups, ids))
        ):
            marks = fitted.predict(quick[0]).numpy()
            return marks[0] if quick[1] else marks
        row = one_row(probabilities, fitted.schema, fitted.settings.logits)
        table = probabilities if row is None else row
        inputs = {
            "ids": ids,
            "features": features,
            "edge_index": edge_index,
            "nodes": nodes,
            "node_features": node_features,
        }
        if lenient:
            served = self.serve(table, groups, **inputs)
            warn_of_bad_rows(Counter(filter(None, served.reasons)), len(table))
            sets = as_numbers(served.sets, "sets")
        else:
            sets = fitted.predict(self.rows_to_predict(table, groups, **inputs))
        if isinstance(probabilities, Tensor):
            return (sets if row is None else sets[0]).to(probabilities.device)
        return sets.numpy() if row is None else sets.numpy()[0]

    def decide(
        self,
        probabilities: Any,
        groups: Any = None,
        *,
        ids: Any = None,
        features: Any = None,
        edge_index: Any = None,
        nodes: Any = None,
        node_features: Any = None,
        on_bad_row: str = "error",
    ) -> Any:
        """Each row's class if its set holds just one, and None where it is referred to a person.

        It takes the arguments of ``predict``. One row gives one value, and more an array.
        """
        warn_unless_monotone(self.calibration_)
        inputs = {
            "ids": ids,
            "features": features,
            "edge_index": edge_index,
            "nodes": nodes,
            "node_features": node_features,
        }
        sets = self.predict(probabilities, groups, **inputs, on_bad_row=on_bad_row)
        sets = sets.cpu().numpy() if isinstance(sets, Tensor) else sets
        decisions = decisions_of(np.atleast_2d(sets), self.classes_)
        return decisions if sets.ndim == 2 else decisions[0]

    def serve(
        self,
        probabilities: Any,
        groups: Any = None,
        *,
        ids: Any = None,
        features: Any = None,
        edge_index: Any = None,
        nodes: Any = None,
        node_features: Any = None,
    ) -> Served:
        """The ``sets`` and ``decisions`` of a batch that may hold bad rows.

        A row with a bad score, or a group or id that is missing or unseen, gets the full set and
        so is referred. Its entry in ``reasons`` says why, and the others' are None.
        """
        fitted = self.calibration_
        row = one_row(probabilities, fitted.schema, fitted.settings.logits)

        def predict(table: Any, **own: Any) -> Any:
            return fitted.predict(self.rows_to_predict(table, **own)).cpu().numpy()

        table = probabilities if row is None else row
        if row is not None and groups is None and fitted.schema.grouping:
            groups = {name: [None] for name in fitted.schema.grouping.columns}
        inputs = {
            "ids": ids,
            "features": features,
            "edge_index": edge_index,
            "nodes": nodes,
            "node_features": node_features,
        }
        sets, reasons = referring_bad_rows(
            predict, len(self.classes_), table, groups=groups, **inputs
        )
        return Served(sets, decisions_of(sets, self.classes_), reasons)

    def rows_to_predict(self, probabilities: Any, groups: Any = None, **inputs: Any) -> Rows:
        fitted = self.calibration_
        settings, by_group = fitted.settings, fitted.groups_at_prediction
        if by_group and groups is None:
            reader = group_reader(fitted.score, fitted.strategy)
            raise InputError(f"{reader} needs each new row's group: pass groups=")
        if not fitted.score.needs_node_features:
            inputs["node_features"] = None
        rows = new_rows(
            fitted.schema,
            probabilities,
            banded(groups, settings.bands) if by_group else None,
            named_classes=settings.classes is not None,
            logits=settings.logits,
            seed=settings.seed,
            **inputs,
        )
        if fitted.schema.population and fitted.schema.population.has_strangers(rows):
            warn(
                "outside_population",
                "some of these rows are not of the complete population that the gap was counted "
                "on, or their probabilities have changed. The promise about the gap omits them",
            )
        return rows

    def predict_rows(self, rows: Rows) -> Tensor:
        """Predict rows that are checked already. The plugins are not shown their labels."""
        return self.calibration_.predict(rows)

    def auditor(
        self,
        *,
        metrics: Any = None,
        closeness: Closeness | None = None,
        positive_labels: Any = None,
        confidence: float = 0.95,
        separately: bool | None = None,
        reference_group: Any = None,
        min_coverage: float | None = None,
        max_referral: float | None = None,
        strict: bool = False,
        accept_hollow: bool = False,
        bands: Bands | None = None,
        missing_group: str | None = None,
    ) -> Auditor:
        """An ``Auditor`` with this predictor's classes and groups.

        The arguments are those of ``audit``. One that is None is the predictor's own.
        """
        given, fitted, grouping = Terms.among(locals()), self.calibration_, self.schema_.grouping
        terms = Terms.among(vars(fitted.settings)) | given
        terms["metrics"] = metrics = resolve_metrics(metrics or fitted.metrics)
        if closeness is None and isinstance(saved := terms.get("closeness"), dict):
            terms["closeness"] = {name: saved[name] for name in metrics if name in saved} or None
        return Auditor(
            self.classes_,
            **terms,
            expected_groups=grouping.names if grouping else (),
            expected_columns=grouping.columns if grouping else (),
            calibration=fitted.summary,
        )

    def audit(
        self,
        probabilities: Any,
        labels: Any,
        groups: Any,
        *,
        ids: Any = None,
        features: Any = None,
        edge_index: Any = None,
        nodes: Any = None,
        node_features: Any = None,
        metrics: Any = None,
        closeness: Closeness | None = None,
        positive_labels: Any = None,
        confidence: float = 0.95,
        separately: bool | None = None,
        reference_group: Any = None,
        min_coverage: float | None = None,
        max_referral: float | None = None,
        strict: bool = False,
        accept_hollow: bool = False,
        bands: Bands | None = None,
        missing_group: str | None = None,
    ) -> AuditReport:
        """Predict new rows and audit the sets, under this predictor's own criterion by default.

        The further arguments are those of ``predict`` and of ``auditor``.
        """
        auditor = self.auditor(**Terms.among(locals()))
        inputs = {
            "ids": ids,
            "features": features,
            "edge_index": edge_index,
            "nodes": nodes,
            "node_features": node_features,
        }
        with collecting() as notes:
            check_row_order(probabilities=probabilities, labels=labels, groups=groups)
            sets, rows = self.sets_to_audit(auditor, probabilities, groups, **inputs)
            if nodes is not None:
                picker = RowPicker(as_numbers(probabilities, "probabilities"), nodes)
                labels = None if labels is None else picker.labels(labels)
                ids = picker.nodes if ids is None else picker.pick(as_column(ids, "ids"), "ids")
                groups = picker.group_values(groups)
        auditor.notes += notes
        auditor.count_all(sets, labels, groups, ids, rows)
        return auditor.report()

    def sets_to_audit(
        self, auditor: Auditor, probabilities: Any, groups: Any, **inputs: Any
    ) -> tuple[Tensor, Rows]:
        fitted = self.calibration_
        lacking = None
        if auditor.terms.skips_missing and fitted.groups_at_prediction and groups is not None:
            # Such rows would be referred. Any known group serves to get them past the checks.
            table = group_columns(auditor.as_counted(banded(groups, fitted.settings.bands)))
            lacking = lacks_group(table)
            groups = {name: np.where(lacking, c[lacking.argmin()], c) for name, c in table.items()}
        rows = self.rows_to_predict(probabilities, groups, **inputs)
        if fitted.schema.seen:
            auditor.look_for(fitted.schema.seen, rows)
        sets = fitted.predict(rows)
        if lacking is not None and len(lacking) == len(sets):
            sets[lacking.nonzero()[0].tolist()] = True
        return sets, rows

    def to_dict(self) -> dict[str, Any]:
        """The calibrated predictor as strict JSON values: what ``save`` writes."""
        return to_document(self.calibration_)

    @classmethod
    def from_dict(cls, document: Any, source: str = "the predictor") -> Self:
        """Rebuild a predictor from the result of ``to_dict``."""
        fitted = from_document(document, source)
        # Not through the constructor, which may refuse what an earlier release allowed.
        predictor = cls(score=fitted.score)
        vars(predictor).update(
            vars(fitted.settings), strategy=fitted.strategy, metrics=fitted.metrics
        )
        predictor._calibration = fitted
        return predictor

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibrated predictor as JSON, atomically."""
        write_document(path, self.to_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a predictor that ``save`` wrote, in this release or an earlier one."""
        return cls.from_dict(read_document(path), str(path))

    def __repr__(self) -> str:
        score = registry.describe("score", self.score)
        strategy = registry.describe("strategy", self.strategy)
        text = f"alpha={self.alpha}, score={score!r}, strategy={strategy!r}"
        if self.metrics:
            text += f", metric={list(self.metrics)}, closeness={self.closeness}"
        return f"ConformalPredictor({text})"
