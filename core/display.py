"""Reports that read well in a terminal and in a notebook. Users' names stay plain text."""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas
    import polars
    from rich.console import Console


@dataclass(frozen=True)
class Table:
    """Cells of text. The columns at the positions ``text_columns`` hold words, not figures."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)


Block = Table | str


class Report(ABC):
    """A result that prints as tables and converts to JSON values or a data frame."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Paragraphs and tables, in reading order."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The whole report as strict JSON values: an undefined number is None."""

    @abstractmethod
    def records(self) -> list[dict[str, Any]]:
        """The main table, one flat dictionary a row."""

    def to_frame(self) -> "polars.DataFrame":
        """The main table as a polars data frame."""
        import polars

        return polars.DataFrame(self.records(), infer_schema_length=None)

    def to_pandas(self) -> "pandas.DataFrame":
        """The main table as a pandas data frame. Needs pandas."""
        import pandas

        return pandas.DataFrame(self.records())

    def __str__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        show(self.blocks(), Console(file=text, width=100, color_system=None, force_jupyter=False))
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        # The class names keep Jupyter from reading a name with dollar signs as mathematics.
        body = "".join(map(block_html, self.blocks()))
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class ContentReport(Report):
    """A report that is one dictionary. Each of its keys is also an attribute."""

    def __init__(self, content: dict[str, Any]) -> None:
        self._content = content

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._content:
            raise AttributeError(f"{type(self).__name__} has no {key!r}")
        return self._content[key]

    def to_dict(self) -> dict[str, Any]:
        return deepcopy(self._content)


def show(blocks: Sequence[Block], console: "Console") -> None:
    """Print paragraphs and tables."""
    from rich import box, table
    from rich.text import Text

    for number, block in enumerate(blocks):
        if number:
            console.print()
        if isinstance(block, str):
            console.print(Text(printable(block)))
            continue
        grid = table.Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
        )
        for column, name in enumerate(block.header):
            words = column in block.text_columns
            grid.add_column(
                Text(printable(name)), justify="left" if words else "right", overflow="fold"
            )
        for row in block.rows:
            grid.add_row(*(Text(printable(cell)) for cell in row))
        console.print(Text(printable(block.title), style="bold"), grid, sep="\n")


def block_html(block: Block) -> str:
    """A paragraph or a table as HTML, with all text escaped."""
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"

    def line(tag: str, cells: Sequence[str]) -> str:
        sides = ("left" if c in block.text_columns else "right" for c in range(len(cells)))
        pairs = zip(sides, map(escape, cells), strict=True)
        inner = "".join(f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in pairs)
        return f"<tr>{inner}</tr>"

    head, body = line("th", block.header), "".join(line("td", row) for row in block.rows)
    caption = f"<caption>{escape(block.title)}</caption>"
    return f"<table>{caption}<thead>{head}</thead><tbody>{body}</tbody></table>"


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def listed(names: Sequence[str], most: int = 20) -> str:
    """Names for a message, cut short when there are many or they are long."""
    shown = ", ".join(name if len(name) <= 60 else f"{name[:57]}..." for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: Any) -> float | None:
    """A strict JSON number: None where undefined."""
    return float(value) if value is not None and math.isfinite(value) else None


def figure(value: float | None, digits: int = 3) -> str:
    return "n/a" if value is None else f"{value:.{digits}f}"


def span(interval: Sequence[float | None] | None, digits: int = 3) -> str:
    return "n/a" if interval is None else " to ".join(figure(end, digits) for end in interval)
