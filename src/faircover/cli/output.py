"""Where a command's words go: results to standard output, all else to standard error."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from faircover.core.display import Report, printable, show
from faircover.core.errors import FaircoverWarning, require

BAD_INPUT, CRASHED = 2, 4
VERDICT_STATUS = {None: 0, "pass": 0, "fail": 1, "inconclusive": 3}
# A page outlives the terminal, so it repeats what the command warned of.
_warned: list[str] = []


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if issubclass(category, FaircoverWarning):
        _warned.append(str(message))
    say(f"Warning: {message}")


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None] = ()) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    sources = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        require(path.resolve().parent.is_dir(), f"cannot write {path}: its folder does not exist")
        require(not path.is_dir(), f"cannot write {path}: it is a folder")
        require(path.resolve() not in sources, f"{path} is in use already; choose another name")
        sources.add(path.resolve())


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
    _warned.clear()

    def advance(name: str, done: int, total: int) -> None:
        nonlocal shown
        if name != shown or not done:
            bar.reset(task, description=escape(printable(name)))
        shown = name
        bar.update(task, completed=done, total=total)

    with bar, redirect_stdout(sys.stderr):
        yield advance


def emit(report: Report, as_json: bool) -> None:
    """Print a report. Its tables show its warnings; beside JSON they go to standard error."""
    if as_json:
        content = report.to_dict()
        for text in content.get("warnings", ()):
            say(f"Warning: {text}")
        print(json.dumps(content, indent=2, allow_nan=False))
        return
    if not sys.stdout.isatty():
        print(report)
        return
    from rich.console import Console

    show(report.blocks(), Console(highlight=False))


def write_html(
    report: Report, path: Path | None, inputs: Sequence[Path | None], options: dict[str, Any]
) -> None:
    if path is not None:
        from faircover.reporting.page import write_page

        write_page(
            report, path, inputs=list(filter(None, inputs)), options=options, warnings=_warned
        )
