"""The report of ``study``."""

from typing import Any

from faircover.core.display import Block, ContentReport
from faircover.reporting.markup import to_latex, to_markdown
from faircover.studies import records
from faircover.studies.slices import cell_name
from faircover.studies.tables import LEGEND, study_tables


class StudyReport(ContentReport):
    """``results`` has an entry for each cell that finished, and ``failures`` for each other."""

    def records(self) -> list[dict[str, Any]]:
        """One row a cell."""
        return [records.cell_record(cell) for cell in self.results]

    def group_records(self) -> list[dict[str, Any]]:
        """One row for each cell and group."""
        return [row for cell in self.results for row in records.group_records(cell)]

    def seed_records(self) -> list[dict[str, Any]]:
        """One row for each cell and seed."""
        return [row for cell in self.results for row in records.seed_records(cell)]

    def blocks(self) -> list[Block]:
        return self._blocks(wide=False)

    def to_markdown(self) -> str:
        """The paper's table, and the others, in Markdown."""
        return to_markdown(self._blocks(wide=True))

    def to_latex(self) -> str:
        """The same for LaTeX, with the packages booktabs and adjustbox."""
        return to_latex(self._blocks(wide=True))

    def introduction(self) -> str:
        count = len(self.results)
        failed = f", and {len(self.failures)} failed" if self.failures else ""
        return f"{self.title}: {count} {'cell' if count == 1 else 'cells'} finished{failed}."

    def remarks(self) -> list[str]:
        """What failed, then the commonest warning of each cell that has one."""
        own = [f"{cell_name(c)}: {text}" for c in self.results for text in c["warnings"][:1]]
        return [*self.warnings, *own]

    def _blocks(self, wide: bool) -> list[Block]:
        warnings = [f"Warning: {text}" for text in self.remarks()]
        return [self.introduction(), *study_tables(self.results, wide=wide), LEGEND, *warnings]
