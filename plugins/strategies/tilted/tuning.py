"""Everything that ``tilted`` learns and chooses, from the tuning rows alone."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from faircover.core.rates.bounds import Array
from faircover.plugin_api import Goal, Rows, Score
from faircover.plugins.strategies.certification.fixed_sequence import FixedSequence
from faircover.plugins.strategies.tilted.normal_approximation import NormalApproximation
from faircover.plugins.strategies.tilted.objective import Objective, label_scarcity
from faircover.plugins.strategies.tilted.power_simulation import PlannedTests, PowerSimulation
from faircover.plugins.strategies.tilted.proxy import Proxy
from faircover.plugins.strategies.tilted.score import (
    Tilt,
    break_ties_at_random,
    list_cells,
    margin_terms,
)

# In standard errors above the coverage threshold: where the tilt is fitted, and a safe start.
_CENTRE, _ANCHOR = 1.0, 2.5
# Leaning on a proxy of the group is not worth a gain smaller than this.
_FAIR_ALREADY = 1.02
# A tilt's size on the rows that fitted it is biased low, by about this over the root of their
# number.
_OPTIMISM = 0.6


@dataclass(frozen=True)
class Choice:
    """The score to certify, None for the plain one, and its sequences."""

    tilt: Tilt | None
    sequences: list[FixedSequence]


@dataclass(frozen=True)
class Tuning:
    """``ratio`` is the number of labelled certifying rows for each of ``rows``, and ``more`` that
    of unlabelled ones. There is a sequence for each of ``sequence_labels``, and they share
    ``delta``. With ``known_floor``, other rows will set the coverage threshold before the tests
    are planned.
    """

    rows: Rows
    score: Score
    goal: Goal
    ratio: float
    sequence_labels: list[int | None]
    delta: float
    use_groups: bool
    more: float = 0.0
    known_floor: bool = False

    def choose(self) -> Choice:
        """The tilt, unless the plain score is expected to cost next to nothing, or no more."""
        simulation, plain = self._simulation(self._plain, blind=True), self._plain
        plans = self._plan_plain(simulation)
        plain_size = _size(simulation, plain, plans)
        if plain_size > _FAIR_ALREADY * simulation.coverage_size(plain):
            tilt = self._fit(self._proxy, plain, self._simulation(None, not self.use_groups))
            tilt, tilted_plans, size = self._plan(tilt)
            if size * (1 + _OPTIMISM / math.sqrt(len(self.rows))) < plain_size:
                return Choice(tilt, [plan.sequence for plan in tilted_plans])
        return Choice(None, [plan.sequence for plan in plans])

    def above(self, tilt: Tilt | None, floor: float) -> Choice:
        """Plan the tests again for the chosen score, now that its coverage threshold is known."""
        if tilt is None:
            plans = self._plan_plain(replace(self._simulation(None, blind=True), floor=floor))
        else:
            tilt, plans, _ = self._plan(tilt, floor)
        return Choice(tilt, [plan.sequence for plan in plans])

    @property
    def _labels(self) -> Array:
        return self.rows.labels.cpu().numpy()

    @cached_property
    def _proxy(self) -> Proxy:
        return Proxy.fit(self.rows)

    @cached_property
    def _plain(self) -> Array:
        return self.score.table(self.rows).cpu().numpy().T

    def _plan_plain(self, simulation: PowerSimulation) -> list[PlannedTests]:
        starts = [simulation.near_coverage(self._plain, errors) for errors in (_ANCHOR, _CENTRE)]
        return [simulation.plan(self._plain, label, *starts) for label in self.sequence_labels]

    def _simulation(self, scores: Array | None, blind: bool) -> PowerSimulation:
        """Only sets that are ``blind`` to the group can be judged through a guess at it."""
        criterion, rows = self.goal.criterion, self.rows
        guess = self._proxy.read(rows)[1][:, self._labels, np.arange(len(rows))] if blind else None
        approximations = [
            NormalApproximation.of(
                comparison,
                criterion.limit(comparison),
                rows,
                guess,
                self.ratio + self.more * (not comparison.needs_labels),
                None
                if len(family) == len(partition.parts) and not partition.attribute
                else 1.0 * (family[:, None] == partition.parts),
            )
            for partition in criterion.pairing.partitions(rows.groups.grouping)
            for family in partition.families
            for comparison in criterion.comparisons
        ]
        level, alpha = self.delta / len(self.sequence_labels), self.goal.alpha
        if not self.known_floor:
            inflation = math.sqrt(1 + 1 / self.ratio)
            return PowerSimulation(self._labels, approximations, alpha, level, inflation)
        simulation = PowerSimulation(self._labels, approximations, alpha, level, 0.0)
        floor = None if scores is None else simulation.near_coverage(scores, 0)
        return replace(simulation, floor=floor)

    def _fit(self, proxy: Proxy, plain: Array, simulation: PowerSimulation) -> Tilt:
        alpha, criterion = self.goal.alpha, self.goal.criterion
        cells = list_cells(criterion.comparisons, len(plain))
        joint = proxy.joint(self.rows, self.use_groups)
        terms = margin_terms(joint, cells, plain if self.score.needs_graph else None)
        # Each cell's term becomes a ratio to its mean, which makes its weight a price in size.
        units = np.maximum(np.abs(terms).mean(axis=2), 1 / len(self.rows))
        units[:, :2] = 1.0
        error = simulation.inflation * math.sqrt(alpha * (1 - alpha) / len(self.rows))
        weights = Objective(
            terms / units[:, :, None],
            plain == -np.inf,
            self._labels,
            simulation.approximations,
            criterion.closeness,
            coverage=min(1 - alpha + _CENTRE * error, 1 - alpha / 2),
            errors=-float(ndtri(0.8 * simulation.level)),
        ).minimise()
        return Tilt(proxy, self.use_groups, cells, weights / units, 0.0, np.zeros(len(plain), bool))

    def _plan(
        self, tilt: Tilt, floor: float | None = None
    ) -> tuple[Tilt, list[PlannedTests], float]:
        """Decide for each label whether ties past the anchor are broken at random, or in order."""
        tilt = tilt.in_order()
        scores = tilt.table(self.rows, self.score).numpy().T
        simulation = self._simulation(scores, not self.use_groups)
        simulation = simulation if floor is None else replace(simulation, floor=floor)
        # Every class's weights flatter the coverage of these rows a little, and a start that
        # turns out to lie below the coverage threshold is lost.
        classes, count = scores.shape
        safe = _ANCHOR + 1.5 * label_scarcity(count, classes) * classes / math.sqrt(count)
        lowest = -math.inf if self.known_floor else 0.0
        anchor, centre = (max(lowest, simulation.near_coverage(scores, e)) for e in (safe, _CENTRE))
        drawn = break_ties_at_random(scores, anchor, self.rows)
        by_lot, plans = tilt.by_lot.copy(), []
        for label in self.sequence_labels:
            in_order, at_random = (
                simulation.plan(s, label, anchor, centre) for s in (scores, drawn)
            )
            by_lot[slice(None) if label is None else label] = at_random.size < in_order.size
            plans.append(min(in_order, at_random, key=lambda plan: plan.size))
        return replace(tilt, anchor=anchor, by_lot=by_lot), plans, _size(simulation, scores, plans)


def _size(simulation: PowerSimulation, scores: Array, plans: list[PlannedTests]) -> float:
    """The expected mean size: the planned labels, and the others at the coverage threshold."""
    planned = sum(simulation.coverage_size(scores, plan.sequence.label) for plan in plans)
    return simulation.coverage_size(scores) - planned + sum(plan.size for plan in plans)
