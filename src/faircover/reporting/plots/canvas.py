"""What the plots share: panels, marks that differ in more than colour, fonts and files."""

import io
import math
import os
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from faircover.core.errors import require
from faircover.reporting.blocks import printable
from faircover.storage.atomic import atomic_path

WIDTH, NARROW = 7.2, 3.8
ROW_HEIGHT = 0.22
SMALL = 8
INK, BLUE, SHADE = "#1a1a1a", "#0072b2", "#d9d9d9"
# From the palette of Okabe and Ito, without its yellow.
_COLOURS = (BLUE, "#d55e00", "#009e73", "#cc79a7", INK, "#e69f00", "#56b4e9")
DASHED: dict[str, Any] = {"color": INK, "linestyle": "--", "linewidth": 1}
_MARKERS = "os^DvPX*<>hp"
_DASHES = ("-", "--", "-.", ":")
_LONGEST_NAME = 30
_LETTERS_AN_INCH = 12.7
ESTIMATE: dict[str, Any] = {"color": BLUE, "marker": "o", "markersize": 4.5, "linewidth": 1.4}
_DEFAULT_FONT = "DejaVu Sans"
_DPI = 130


class NotebookFigure(Figure):
    """A figure that a notebook displays even though pyplot was never started."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def series_style(index: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "linewidth": 1.3,
    }


def per_cent(share: float, _position: float) -> str:
    return f"{100 * share:.6g}%"


def panels(
    titles: Sequence[str],
    height: float,
    *,
    share_x: bool = True,
    share_y: bool = True,
    narrow: bool = False,
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, ``height`` inches high: two to a row, or one if ``narrow``."""
    width, columns = (NARROW, 1) if narrow else (WIDTH, min(2, len(titles)))
    rows = math.ceil(len(titles) / columns)
    figure = NotebookFigure((width, 1.1 + rows * (height + 0.45)), layout="constrained")
    found: list[Axes] = []
    for number, title in enumerate(titles):
        first = found[0] if found else None
        axes = figure.add_subplot(
            rows,
            columns,
            number + 1,
            sharex=first if share_x else None,
            sharey=first if share_y else None,
        )
        axes.set_title(textwrap.fill(legible(title), 76 // columns), fontsize=9, loc="left")
        axes.tick_params(labelsize=SMALL, labelleft=not (share_y and number % columns))
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        found.append(axes)
    return figure, found


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Put ``names[i]`` at height ``i``, from the top down."""
    labels = [_shortened(name) for name in names]
    if len(set(labels)) < len(labels):
        labels = [f"{label} ({number})" for number, label in enumerate(labels, 1)]
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def label_bottom(all_axes: Sequence[Axes], text: str) -> None:
    """Label the horizontal axis of the lowest panel in each column."""
    for axes in all_axes[-2:]:
        axes.set_xlabel(text, fontsize=9)


def finish(figure: Figure, title: str, legend: Mapping[str, Artist], columns: int = 2) -> Figure:
    """Add the title and the legend, and make every text literal."""
    letters = int(_LETTERS_AN_INCH * figure.get_figwidth())
    lines = [part for line in title.splitlines() for part in textwrap.wrap(legible(line), letters)]
    figure.set_figheight(figure.get_figheight() + 0.17 * len(lines))
    figure.suptitle("\n".join(lines), fontsize=9.5, x=0.01, ha="left")
    figure.legend(
        list(legend.values()),
        [textwrap.fill(legible(label), int(1.2 * letters) // columns - 8) for label in legend],
        loc="outside lower center",
        ncols=columns,
        fontsize=SMALL,
        frameon=False,
        handlelength=3,
    )
    for text in figure.findobj(Text):
        text.set_text(legible(text.get_text()))
        text.set(parse_math=False, usetex=False, fontfamily=families_for(text.get_text()))
    return figure


def _shortened(name: str) -> str:
    """Keep both ends, since crossed groups share their first words."""
    name, half = legible(" ".join(name.split())), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def draw_estimates(axes: Axes, estimates: Sequence[tuple[float | None, Sequence[float]]]) -> None:
    """Row ``i`` gets a dot and a line, or a note where the estimate is undefined."""
    known = []
    for row, (value, interval) in enumerate(estimates):
        if value is None or math.isnan(value):
            place, note = axes.get_yaxis_transform(), "no rows" if value is None else "withheld"
            axes.text(0.02, row, note, transform=place, va="center", fontsize=SMALL)
        else:
            known.append((row, value, *interval))
    if known:
        rows, values, lows, highs = zip(*known, strict=True)
        axes.hlines(rows, lows, highs, BLUE, linewidth=ESTIMATE["linewidth"])
        axes.plot(values, rows, linestyle="", **ESTIMATE)


def families_for(text: str) -> list[str]:
    """The default font, and then whichever others it takes to draw ``text``."""
    fallbacks = (_family_with(character) for character in sorted(set(text)))
    return list(dict.fromkeys([_DEFAULT_FONT, *filter(None, fallbacks)]))


def legible(text: str) -> str:
    """Spell out what no installed font can draw, since empty boxes would all look alike."""
    return "".join(c if _family_with(c) else ascii(c)[1:-1] for c in printable(text))


@cache
def _family_with(character: str) -> str | None:
    if character.isascii():
        return _DEFAULT_FONT
    installed = [
        font
        for font in font_manager.fontManager.ttflist
        # Last Resort has a placeholder for every character.
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith("Last Resort")
    ]
    for font in sorted(
        installed, key=lambda f: (f.name != _DEFAULT_FONT, "Sans" not in f.name, f.name)
    ):
        with suppress(OSError, RuntimeError):  # removed since matplotlib listed it, or unreadable
            if font_manager.get_font(font.fname).get_char_index(ord(character)):
                return font.name
    return None


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a .png, .svg or .pdf file, atomically."""
    suffix = Path(path).suffix.lower()
    require(suffix in (".png", ".svg", ".pdf"), f"{path} must end in .png, .svg or .pdf")
    with atomic_path(path) as scratch:
        figure.savefig(scratch, format=suffix[1:], dpi=_DPI)


def to_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
