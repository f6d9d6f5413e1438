"""The report of ``study``."""

import os
from typing import Any

from faircover.core.interfaces.backend import Progress, no_progress
from faircover.experiments.studies import records
from faircover.files.out_folder import REPORT, OutFolder
from faircover.results import Report

_TABLES = ("results.csv", "groups.csv", "seeds.csv", "table.md", "table.tex")
_PAPER_TABLES = ("paper_table.csv", "paper_table.tex")


def study_folder(path: str | os.PathLike[str]) -> OutFolder:
    """A folder in which no table of a study would replace a file of the user's."""
    return OutFolder(path, [REPORT, *_TABLES, *_PAPER_TABLES])


class StudyReport(Report):
    """``results`` has an entry for each data set, model and method; ``failures`` has the rest.

    ``reused`` counts the results that came from the cache.
    """

    view = "study"

    def records(self) -> list[dict[str, Any]]:
        """One row a result."""
        return [records.result_record(result) for result in self.results]

    def group_records(self) -> list[dict[str, Any]]:
        """One row for each result and group."""
        return [row for result in self.results for row in records.group_records(result)]

    def seed_records(self) -> list[dict[str, Any]]:
        """One row for each result and seed."""
        return [row for result in self.results for row in records.seed_records(result)]

    def paper_records(self) -> list[dict[str, Any]]:
        """One row a result: the top label's figures and the sets', each with its spread."""
        return [records.paper_record(result) for result in self.results]

    def paper_latex(self) -> str:
        """That table for LaTeX, once for each data set and protocol."""
        return str(self._presented("as_paper_latex"))

    def to_markdown(self) -> str:
        """Every table, in Markdown."""
        return str(self._presented("as_markdown"))

    def to_latex(self) -> str:
        """Every table for LaTeX, with the packages booktabs and adjustbox."""
        return str(self._presented("as_latex"))

    def write(self, folder: str | os.PathLike[str], progress: Progress = no_progress) -> None:
        """Write the tables and the figures into a folder. It replaces only what it wrote."""
        self._presented("as_folder", study_folder(folder), progress)
