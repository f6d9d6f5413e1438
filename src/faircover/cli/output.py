"""Where a command's words go: results to standard output, all else to standard error."""

import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

from faircover.cli.streams import read_together
from faircover.core.errors import FaircoverWarning
from faircover.core.warnings import WarningText, warnings_in
from faircover.files.outputs import check_outputs as check_outputs
from faircover.reporting.blocks import Block, coded, printable, warning_lines
from faircover.results import Report

AnyReport = TypeVar("AnyReport", bound=Report)

BAD_INPUT, CRASHED = 2, 4
VERDICT_STATUS = {None: 0, "pass": 0, "fail": 1, "inconclusive": 3}
# Reports and pages outlive the terminal, so they repeat what the command warned of.
_warned: list[str] = []

_FLAGS = {
    "classes=": "--class",
    "closeness=": "--closeness",
    "complete=True": "--complete",
    "features=": "--feature",
    "groups=": "--group",
    "ids=": "--id",
    "labels=": "--label",
    "bands=": "--group",
    "refer_value=": "--refer-value",
    "logits=True": "--logits",
    "metric=": "--metric",
    "metrics=": "--metric",
    "period_format=": "--period-format",
    "period_unit=": "--period-unit",
    "positive_class=": "--positive-class",
    "positive_labels=": "--positive-label",
    "reference_group=": "--reference-group",
    "missing_group=": "--missing-group",
    "on_bad_row=": "--on-bad-row",
    "rows=": "--rows",
    "unlabelled_rows=": "--unlabelled-rows",
    "calibration_size=": "--calibration-size",
    "outcomes=": "--outcome",
    "probability=": "--probability",
    "min_coverage=": "--min-coverage",
    "save=": "--save",
    "separately=True": "--separately",
    "thresholds=": "--thresholds",
    "unlabelled=": "--unlabelled",
}
# Quoted text is matched only to be passed over. An argument stands alone, as a word of the
# sentence: "groups=true" is a plugin's option, and "data/groups=" part of a path.
_QUOTED_OR_ARGUMENT = re.compile(
    r"""(?<!\w)(['"])(?:\\.|(?!\1)[^\\])*\1(?!\w)"""
    r"|(?<![^\s(])\w+=(?:True)?(?=[.,;:)]*(?:\s|$))"
)


def with_flags(message: str, offered: Mapping[str, str]) -> str:
    """Replace Python's arguments by their flags. ``offered`` says how to write each usable flag.

    >>> with_flags("'ids=' is no group: pass groups=", {"--group": "--group", "--id": "--id"})
    "'ids=' is no group: pass --group"
    """
    return _QUOTED_OR_ARGUMENT.sub(
        lambda found: offered.get(_FLAGS.get(found[0], ""), found[0]), message
    )


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Show each warning of the block when it first comes, and keep it for the report."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        code = message.code if isinstance(message, FaircoverWarning) else "library"
        _say_once(WarningText(code, str(message)))

    _warned.clear()
    # They are part of the result, so PYTHONWARNINGS neither hides them nor makes them errors.
    with warnings.catch_warnings(action="always", category=FaircoverWarning):
        warnings.showwarning = show
        yield


def _say_once(warning: str) -> None:
    if warning not in _warned:
        _warned.append(warning)
        say(f"Warning: {coded(warning)}")


def with_warnings(report: AnyReport) -> AnyReport:
    """The report, with whatever the command has warned of so far."""
    return report.with_warnings(_warned) if _warned else report


@contextmanager
def working() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a progress callback, and keep whatever plugins print off standard output."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("Working", total=None)
    shown = ""

    def advance(name: str, done: int, total: int) -> None:
        nonlocal shown
        if name != shown or not done:
            bar.reset(task, description=escape(printable(name)))
        shown = name
        bar.update(task, completed=done, total=total)

    # Older versions of rich print an empty line for a bar that is disabled.
    with bar if console.is_terminal else nullcontext(), redirect_stdout(sys.stderr):
        yield advance


def emit(report: Report, as_json: bool, blocks: Sequence[Block] | None = None) -> None:
    """Print a report, or ``blocks`` in its place. Its reader sees each warning once."""
    from rich.console import Console

    from faircover.reporting import presenter, terminal

    report = with_warnings(report)
    if as_json or blocks is not None:
        for text in warnings_in(report.to_dict()):
            _say_once(text)
    if as_json:
        print(json.dumps(report.to_dict(), indent=2, allow_nan=False), flush=True)
        return
    blocks = presenter.blocks_of(report) if blocks is None else blocks
    if read_together():
        shown = warning_lines(_warned)
        blocks = [block for block in blocks if block not in shown]
    if sys.stdout.isatty():
        terminal.show(blocks, Console(highlight=False))
    else:
        print(terminal.to_text(blocks, sys.stdout.encoding), flush=True)


def write_html(
    report: Report,
    path: Path | None,
    inputs: Sequence[Path | None],
    options: dict[str, Any],
    **heading: Any,
) -> None:
    if path is not None:
        from faircover.reporting.page import write_page

        write_page(
            report,
            path,
            inputs=list(filter(None, inputs)),
            options=options,
            warnings=_warned,
            **heading,
        )
