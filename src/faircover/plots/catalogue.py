"""Every figure that a study's results support."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from faircover.plots.calibration_size import KEYS as SIZE_KEYS
from faircover.plots.calibration_size import calibration_size
from faircover.plots.closeness import KEYS as CLOSENESS_KEYS
from faircover.plots.closeness import cells_with_closeness, closeness
from faircover.plots.group_coverage import KEYS as COVERAGE_KEYS
from faircover.plots.group_coverage import group_coverage
from faircover.plots.score_distributions import KEYS as SCORE_KEYS
from faircover.plots.score_distributions import score_distributions
from faircover.studies.report import StudyReport
from faircover.studies.slices import Cell, cell_name, grouped


@dataclass(frozen=True)
class StudyFigure:
    """A figure yet to be drawn. ``number`` and ``kind`` say which of the four it is."""

    number: int
    kind: str
    dataset: str
    subject: str
    draw: Callable[[], Figure]


def study_figures(report: StudyReport) -> list[StudyFigure]:
    kinds: list[tuple[Callable[..., Figure], Sequence[str], list[Cell]]] = [
        (score_distributions, SCORE_KEYS, report.diagnostics),
        (group_coverage, COVERAGE_KEYS, report.results),
        (calibration_size, SIZE_KEYS, [part for part in report.diagnostics if part["by_size"]]),
        (closeness, CLOSENESS_KEYS, cells_with_closeness(report.results)),
    ]
    return [
        StudyFigure(
            number,
            plot.__name__,
            first["dataset"],
            cell_name(first, keys),
            partial(plot, report, **{key: first[key] for key in keys}),
        )
        for number, (plot, keys, cells) in enumerate(kinds, 1)
        for first, *_ in grouped(cells, *keys)
    ]
