"""The forms of a report. Reports call these by name, and so import nothing that presents."""

from importlib import import_module
from typing import TYPE_CHECKING

from faircover.reporting import markup, notebook, terminal
from faircover.reporting.blocks import Block
from faircover.results import Report

if TYPE_CHECKING:
    from faircover.core.interfaces.backend import Progress
    from faircover.experiments.studies.report import StudyReport
    from faircover.files.outputs import OutFolder


def blocks_of(report: Report) -> list[Block]:
    """Paragraphs and tables, in reading order."""
    blocks: list[Block] = import_module(f"{__package__}.views.{report.view}").blocks(report)
    return blocks


def as_text(report: Report) -> str:
    return terminal.to_text(blocks_of(report))


def for_notebook(report: Report) -> str:
    return notebook.to_html(blocks_of(report))


def as_markdown(report: "StudyReport") -> str:
    from faircover.reporting.views import study

    return markup.to_markdown(study.blocks(report, wide=True))


def as_latex(report: "StudyReport") -> str:
    from faircover.reporting.views import study

    return markup.to_latex(study.blocks(report, wide=True))


def as_paper_latex(report: "StudyReport") -> str:
    from faircover.reporting.views import study

    return markup.to_latex([*study.paper_tables(report.results), study.PAPER_LEGEND])


def as_folder(report: "StudyReport", folder: "OutFolder", progress: "Progress") -> None:
    from faircover.reporting.study_folder import write_folder

    write_folder(report, folder, progress)
