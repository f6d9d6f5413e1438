"""The monitor: takes each period's rows, and any labels that come late."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from faircover.core.audit import checks as audit_checks
from faircover.core.audit.bounds import Array
from faircover.core.audit.figures import set_figures
from faircover.core.audit.pairing import Partition
from faircover.core.audit.tally import Tally
from faircover.core.data.alignment import check_row_order
from faircover.core.data.classes import label_positions
from faircover.core.data.columns import as_text
from faircover.core.data.inputs import as_id_keys
from faircover.core.errors import InputError, require
from faircover.core.predictor import ConformalPredictor
from faircover.core.serving.bad_rows import warn_of_bad_rows
from faircover.core.warnings import (
    WarningText,
    collecting,
    warn,
    warning_fields,
    warnings_in,
)
from faircover.monitoring import alarms
from faircover.monitoring.batch import PeriodRows
from faircover.monitoring.checks import LONGEST_WINDOW, list_checks, look_share
from faircover.monitoring.periods import (
    KnownGroups,
    Period,
    Waiting,
    digest_of,
    ids_recur,
    sample_ids,
)
from faircover.monitoring.report import MonitorReport, labelled_shares, period_figures
from faircover.monitoring.state import read_state, write_state

MAX_PERIODS = 5000
MAX_WAITING = 2_000_000
_MOST_NOTES = 50


class Monitor:
    """Watches a deployed predictor's coverage, referrals and gaps, period by period.

    While all is well, the chance of ever raising an alarm is at most ``1 - confidence``, however
    many periods follow. Without ``min_coverage``, the floor allows for an unlucky calibration.
    ``terms`` are further ones of ``audit``, such as ``max_referral``, ``metrics`` and
    ``closeness``, and default to the predictor's own.
    """

    def __init__(
        self,
        predictor: ConformalPredictor,
        *,
        min_coverage: float | None = None,
        confidence: float = 0.95,
        **terms: Any,
    ) -> None:
        require(
            "strict" not in terms, "a monitor takes no strict=: cap referrals with max_referral="
        )
        self.predictor, self.classes = predictor, predictor.classes_
        self.auditor = predictor.auditor(min_coverage=min_coverage, confidence=confidence, **terms)
        require(
            self.auditor.metrics.keys() <= self.auditor.terms.limits.keys(),
            "a monitor needs a limit for each metric: give closeness=",
        )
        self._checks, self._level = list_checks(predictor.calibration_, self.auditor)
        self.alarms: list[dict[str, Any]] = []
        """Every alarm so far: its ``check``, ``period``, ``since``, ``groups`` and ``text``."""
        self.periods: dict[str, Period] = {}
        self.groups = KnownGroups()
        self._looks: Counter[str] = Counter()
        self._outcomes: dict[str, str] = {}
        self._notes: list[str] = []

    def update(
        self,
        probabilities: Any,
        labels: Any,
        groups: Any = None,
        *,
        period: Any = None,
        ids: Any = None,
        features: Any = None,
    ) -> list[dict[str, Any]]:
        """Count one period, and return the alarms that it raised.

        ``labels`` may be None, or missing in some rows. Later ones come by ``add_labels``, or with
        the same rows again: a period is never counted twice. A row that cannot be predicted counts
        as referred.
        """
        if probabilities is None:
            return self.add_labels(labels, ids, period=period)
        require(groups is not None, "a monitor needs each row's group: pass groups=")
        with collecting() as notes:
            check_row_order(probabilities=probabilities, labels=labels, groups=groups, ids=ids)
            served = self.predictor.serve(probabilities, groups, ids=ids, features=features)
            warn_of_bad_rows(Counter(filter(None, served.reasons)), len(served.sets))
            rows = PeriodRows.of(self.auditor, probabilities, served.sets, labels, groups, ids)
            raised = self._take(rows, None if period is None else as_text(period))
        self.note(notes)
        return raised

    def _take(self, rows: PeriodRows, name: str | None) -> list[dict[str, Any]]:
        if rows.ids is not None and (rows.labels >= 0).any() and self._awaited(rows, name):
            known = rows.labels >= 0
            return self._label(rows.ids[known], rows.labels[known], name, rows.keys[known])
        codes = self.codes(rows)
        tally, waiting = self.count(rows.sets, rows.labels, codes), None
        if rows.ids is not None:
            waiting = Waiting(rows.ids, rows.keys, codes, rows.sets).take(rows.labels < 0)
        digest, sample = digest_of(rows.keys), sample_ids(rows.ids)
        period = Period(name or "", len(rows.keys), digest, tally, waiting, sample)
        period.name = name or self._name_for(period)
        earlier = self.periods.get(period.name)
        return self.record(period, digest_of(rows.keys[: earlier.rows if earlier else 0]))

    def _awaited(self, rows: PeriodRows, name: str | None) -> bool:
        """Whether these very rows were counted before, without their labels."""
        waiting = [p.waiting for p in self.periods.values() if p.waiting and name in (None, p.name)]
        pairs = np.concatenate([np.empty(0, np.int64), *(own.ids ^ own.keys for own in waiting)])
        assert rows.ids is not None
        return bool(np.isin(rows.ids ^ rows.keys, pairs).all())

    def _name_for(self, new: Period) -> str:
        """That of a period with the same rows, unless they had other labels; else a number."""
        for old in self.periods.values():
            if old.digest == new.digest and (
                old.labelled != new.labelled
                or old.tally.label_covered.sum() == new.tally.label_covered.sum()
            ):
                return old.name
        numbers = map(str, range(len(self.periods) + 1, 2 * len(self.periods) + 2))
        return next(name for name in numbers if name not in self.periods)

    def codes(self, rows: PeriodRows) -> Array:
        """Each row's place among the monitor's groups."""
        places = np.array(self.groups.places(rows.groups.grouping), np.int64)
        return np.asarray(places[rows.groups.codes.numpy()])

    def count(self, sets: Array, labels: Array, groups: Array) -> Tally:
        marks, positions, codes = map(torch.tensor, (sets, labels, groups))
        tally = Tally.count(
            marks, positions, codes, len(self.groups.values), self.auditor.comparisons
        )
        return tally.map(torch.Tensor.double)

    def add_labels(self, labels: Any, ids: Any, *, period: Any = None) -> list[dict[str, Any]]:
        """Give labels to rows that were counted with ids and without one. Returns new alarms."""
        require(labels is not None and ids is not None, "late labels need labels= and ids=")
        check_row_order(labels=labels, ids=ids)
        keys, positions = (
            as_id_keys(ids).numpy(),
            label_positions(labels, self.classes, optional=True).numpy(),
        )
        require(
            len(keys) == len(positions),
            f"ids has {len(keys)} rows, but labels has {len(positions)}",
        )
        with collecting() as notes:
            known = positions >= 0
            raised = self._label(
                keys[known], positions[known], None if period is None else as_text(period)
            )
        self.note(notes)
        return raised

    def _label(
        self, ids: Array, labels: Array, name: str | None, keys: Array | None = None
    ) -> list[dict[str, Any]]:
        require(len(np.unique(ids)) == len(ids), "some of these ids come twice; give each once")
        wanted = ids if keys is None else ids ^ keys
        matches = []
        for period in self.periods.values():
            if (own := period.waiting) and name in (None, period.name):
                have = own.ids if keys is None else own.ids ^ own.keys
                matches.append(
                    (period, own, *np.intersect1d(have, wanted, return_indices=True)[1:])
                )
        found = np.bincount(
            np.concatenate([np.empty(0, int), *(m[3] for m in matches)]), minlength=len(ids)
        )
        require(
            (found < 2).all(),
            "an id waits for its label in several periods: say which with period=",
        )
        if unknown := int((found == 0).sum()):
            warn(
                "unknown_ids",
                f"{unknown:,} of {len(ids):,} labels were not counted: their ids have a label "
                "already, or were never given",
            )
        raised = []
        for period, waiting, own_rows, given in matches:
            if len(given):
                rows = waiting.take(own_rows)
                without = self.count(rows.sets, np.full(len(given), -1), rows.groups).map(torch.neg)
                tally = self.groups.total(
                    [period.tally, self.count(rows.sets, labels[given], rows.groups), without]
                )
                left = waiting.take(np.setdiff1d(np.arange(len(waiting.ids)), own_rows))
                raised += self.record(replace(period, tally=tally, waiting=left), period.digest)
        return raised

    def record(self, period: Period, first_digest: int) -> list[dict[str, Any]]:
        """Take a period's counts, in place of any earlier ones of the same or its first rows.

        ``first_digest`` is that of as many of its rows as were counted before.
        """
        earlier = self.periods.get(period.name)
        self.check_same(period, first_digest)
        if earlier and period.rows == earlier.rows and period.labelled <= earlier.labelled:
            return []
        self.periods[period.name] = period
        self._forget_waiting()
        names, raised, grouping = list(self.periods), [], self.groups.grouping
        so_far = list(self.periods.values())[: names.index(period.name) + 1]
        if ids_recur(so_far[-LONGEST_WINDOW:]):
            warn(
                "repeated_rows",
                "many ids come more than once. If they are the same people or cases, false alarms "
                "are likelier than stated: log each one once",
            )
        for check in self._checks:
            before, now = (
                check.rows(self.groups.total([p.tally]), grouping) if p else 0
                for p in (earlier, period)
            )
            if now == before:
                continue
            self._looks[check.name] += 1
            useful = [p for p in so_far if p.labelled or not check.needs_labels]
            level = self._level * look_share(self._looks[check.name])
            outcome = alarms.look(check, useful, self.groups, level)
            if outcome == alarms.ALARM != self._outcomes.get(check.name):
                raised.append(alarms.describe(check, useful, self.groups))
            self._outcomes[check.name] = outcome
        self.alarms += raised
        return raised

    def check_same(self, period: Period, first_digest: int) -> None:
        earlier = self.periods.get(period.name)
        require(
            earlier or len(self.periods) < MAX_PERIODS,
            f"a monitor takes at most {MAX_PERIODS:,} periods. Use days or months, not times",
        )
        if earlier and (period.rows < earlier.rows or first_digest != earlier.digest):
            raise InputError(
                f"the period {period.name!r} was counted with {earlier.rows:,} rows, and these "
                f"{period.rows:,} are not those. Give a period's rows together, with any new ones "
                "after the old, or give these another period's name"
            )

    def _forget_waiting(self) -> None:
        room = MAX_WAITING
        for period in reversed(self.periods.values()):
            room -= len(period.waiting.ids) if period.waiting else 0
            if room < 0 and period.waiting:
                period.waiting = None
                text = f"over {MAX_WAITING:,} rows wait for a label, so the ids of {period.name!r}"
                warn("unknown_ids", f"{text} were dropped. Give that period again with its labels")

    def note(self, texts: list[str]) -> None:
        """Keep warnings for the report."""
        self._notes = list(dict.fromkeys([*self._notes, *texts]))[-_MOST_NOTES:]

    def report(self) -> MonitorReport:
        """The alarms, and the trend of each figure."""
        require(self.periods, "the monitor has no period yet: call update first")
        periods, outcomes = list(self.periods.values()), self._outcomes
        unsure = not outcomes or alarms.WITHHELD in outcomes.values()
        return MonitorReport(
            {
                "status": "alarm" if self.alarms else "inconclusive" if unsure else "quiet",
                "alarms": list(self.alarms),
                "checks": [c.to_dict() | {"outcome": outcomes.get(c.name)} for c in self._checks],
                "periods": [
                    period_figures(p, self.groups, self.classes, self._checks) for p in periods
                ],
                "labelled": labelled_shares(periods, self.groups, self.classes),
                "classes": list(self.classes),
                "group_columns": list(self.groups.columns),
                "confidence": self.auditor.confidence,
                "promise": self.predictor.summary().promise,
                **warning_fields([*self._notes, *self._warnings(periods[-1])]),
            }
        )

    def _warnings(self, latest: Period) -> Iterator[str]:
        if withheld := [
            name for name, outcome in self._outcomes.items() if outcome == alarms.WITHHELD
        ]:
            yield WarningText(
                "selective_labels",
                "having a label clearly depends on the decision or the group, so "
                f"{', '.join(withheld)} cannot be judged. Find the true outcome of a random "
                "sample of all cases",
            )
        partitions = [Partition.crossed(self.groups.grouping.names)]
        figures = set_figures(self.groups.total([latest.tally]), partitions, self.classes, 0.025)
        yield from audit_checks.about_sets(figures, self.classes)

    def _identity(self) -> dict[str, Any]:
        """What the counts and the spent level are tied to."""
        auditor = self.auditor
        return {
            "predictor": self.predictor.to_dict()["identity"],
            "limits": {check.name: round(check.limit, 9) for check in self._checks},
            "confidence": auditor.confidence,
            "positive_labels": list(auditor.positive_labels),
            "pairs": auditor.terms.pairing.to_dict(),
            "bands": auditor.bands,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as JSON, atomically."""
        state = {
            "identity": self._identity(),
            "group_columns": self.groups.columns,
            "groups": self.groups.values,
            "periods": [period.to_dict() for period in self.periods.values()],
            "looks": self._looks,
            "outcomes": self._outcomes,
            "alarms": self.alarms,
        }
        write_state(path, state | warning_fields(self._notes))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], predictor: ConformalPredictor, **terms: Any
    ) -> Self:
        """Go on from a saved state, with the predictor and the terms that it was saved with."""
        monitor, state = cls(predictor, **terms), read_state(path)
        own = json.loads(json.dumps(monitor._identity()))
        other = [key.replace("_", " ") for key in own if own[key] != state["identity"][key]]
        require(
            not other,
            f"{path} was saved with other terms: {', '.join(other)}. Give the same as before, or "
            "start a new state",
        )
        monitor.groups = KnownGroups(
            tuple(state["group_columns"]), list(map(tuple, state["groups"]))
        )
        periods = (Period.from_dict(period, len(monitor.classes)) for period in state["periods"])
        monitor.periods = {period.name: period for period in periods}
        monitor._looks, monitor._outcomes = Counter(state["looks"]), state["outcomes"]
        monitor.alarms, monitor._notes = state["alarms"], warnings_in(state)
        return monitor
