"""What a page is made of. The template draws each kind of part."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from faircover.reporting.blocks import Table
from faircover.reporting.pages.withholding import is_withheld

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Estimate:
    """One group's figure, with its interval. ``value`` is None where there are no rows."""

    group: str
    rows: int
    value: float | None
    interval: Sequence[float]

    @property
    def is_drawn(self) -> bool:
        return self.value is not None and not is_withheld(self.value)


@dataclass(frozen=True)
class Chart:
    """A table of estimates with a picture in each row, on an axis from ``ends[0]`` to ``ends[1]``.

    The browser draws it, so it fits any width and any script. ``band`` is shaded.
    """

    title: str
    header: Sequence[str]
    estimates: Sequence[Estimate]
    ends: tuple[float, float]
    band: tuple[float, float] | None = None
    target: float | None = None

    def place(self, value: float) -> float:
        """Where ``value`` stands on the axis, in per cent."""
        low, high = self.ends
        return round(100 * min(1.0, max(0.0, (value - low) / (high - low))), 2)


@dataclass(frozen=True)
class Picture:
    """A plot as an SVG file in base 64, and perhaps a second for narrow screens."""

    description: str
    svg: str
    narrow_svg: str | None

    @classmethod
    def of(cls, figure: "Figure", narrow: "Figure | None" = None) -> Self:
        from faircover.reporting.plots.canvas import to_svg  # an audit's page needs no matplotlib

        def encoded(plot: "Figure") -> str:
            return b64encode(to_svg(plot)).decode()

        description = " ".join(figure.get_suptitle().split())
        return cls(description, encoded(figure), encoded(narrow) if narrow else None)


@dataclass(frozen=True)
class Facts:
    """Named values, under a title."""

    title: str
    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Bars:
    """For each group, a bar divided into the shares that ``names`` lists."""

    names: Sequence[str]
    groups: Sequence[tuple[str, Sequence[float]]]


@dataclass(frozen=True)
class Points:
    """A list of sentences."""

    items: Sequence[str]


Part = str | Table | Chart | Picture | Facts | Bars | Points


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Page:
    """One report. ``verdict`` is pass, fail, inconclusive or None; ``basis`` is what it assumes.

    ``details`` follow the warnings, for readers who know the method.
    """

    title: str
    verdict: str | None
    headline: str
    summary: Sequence[str]
    sections: Sequence[Section]
    basis: Sequence[Part]
    details: Sequence[Section] = ()
    warnings: Sequence[str] = ()
