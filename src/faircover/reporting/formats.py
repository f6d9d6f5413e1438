"""Paragraphs and tables for a terminal, a notebook, Markdown and LaTeX. Every name stays text."""

import io
import re
from collections.abc import Sequence
from html import escape

from rich import box, table
from rich.console import Console
from rich.text import Text

from faircover.reporting.blocks import Block, Table, printable

_HYPHENS = box.Box(str(box.SIMPLE_HEAD).replace("─", "-"), ascii=True)
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Brackets and stars are braced, or a row's \\ would take them for its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "−": "$-$", "α": r"$\alpha$"}
)
# An underscore inside a word marks nothing; at the start of a line, more characters do.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")
_MARKDOWN_START = re.compile(r"^(\d*)([#+=.)-])")


def to_text(blocks: Sequence[Block], encoding: str | None = None) -> str:
    """The text for a file in ``encoding``, which may have no character for a table's rule."""
    text = io.StringIO()
    rules = box.SIMPLE_HEAD if "─".encode(encoding or "utf-8", "ignore") else _HYPHENS
    show(blocks, Console(file=text, width=100, color_system=None, force_jupyter=False), rules)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def show(blocks: Sequence[Block], console: Console, rules: box.Box = box.SIMPLE_HEAD) -> None:
    """Print paragraphs and tables."""
    for number, block in enumerate(blocks):
        if number:
            console.print()
        if isinstance(block, str):
            console.print(Text(printable(block)))
            continue
        grid = table.Table(box=rules, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for column, name in enumerate(block.header):
            words = column in block.text_columns
            grid.add_column(
                Text(printable(name)), justify="left" if words else "right", overflow="fold"
            )
        for row in block.rows:
            grid.add_row(*(Text(printable(cell)) for cell in row))
        console.print(Text(printable(block.title), style="bold"), grid, sep="\n")


def to_html(blocks: Sequence[Block]) -> str:
    # The class names keep Jupyter from reading a name with dollar signs as mathematics.
    body = "".join(map(_block_html, blocks))
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _block_html(block: Block) -> str:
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


def to_markdown(blocks: Sequence[Block]) -> str:
    parts = [
        _MARKDOWN_START.sub(r"\1\\\2", _markdown(b)) if isinstance(b, str) else _markdown_table(b)
        for b in blocks
    ]
    return "\n\n".join(parts) + "\n"


def to_latex(blocks: Sequence[Block]) -> str:
    parts = [_latex(block) if isinstance(block, str) else _latex_table(block) for block in blocks]
    return "\n\n".join([r"% Needs \usepackage{booktabs,adjustbox}", *parts]) + "\n"


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return _one_line(text).translate(_LATEX)


def _markdown_table(table: Table) -> str:
    rule = ["---" if c in table.text_columns else "--:" for c in range(len(table.header))]
    header, *rows = ([_markdown(cell) for cell in row] for row in (table.header, *table.rows))
    lines = (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return "\n".join([f"**{_markdown(table.title)}**", "", *lines])


def _latex_table(table: Table) -> str:
    sides = "".join("l" if c in table.text_columns else "r" for c in range(len(table.header)))
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (table.header, *table.rows))
    # Not a float: LaTeX gives up on a study's many tables if they queue for a place.
    return "\n".join(
        [
            r"\begin{center}",
            rf"\textbf{{{_latex(table.title)}}}\par\nopagebreak\smallskip",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{sides}}}",
            *(r"\toprule", *_latex_spans(table), header, r"\midrule", *rows, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{adjustbox}", r"\end{center}"),
        ]
    )


def _latex_spans(table: Table) -> list[str]:
    start = len(table.header) - sum(width for _, width in table.spans)
    cells, rules = [""] * start, []
    for name, width in table.spans:
        cells.append(rf"\multicolumn{{{width}}}{{c}}{{{_latex(name)}}}")
        rules += [rf"\cmidrule(lr){{{start + 1}-{start + width}}}"] if name else []
        start += width
    return [" & ".join(cells) + r" \\", " ".join(rules)] if rules else []
