"""The report of ``compare``."""

from typing import Any, Self

from faircover.auditing.conclusion import label_scope
from faircover.results import Report


class CompareReport(Report):
    """One result for each strategy, closeness and number of rows: its promise, size and gap."""

    view = "compare"

    def records(self) -> list[dict[str, Any]]:
        nested = ("gap_range", "gaps", "groups", "claim", "warnings", "warning_codes")
        return [{k: v for k, v in result.items() if k not in nested} for result in self.results]

    def at_most_rows(self) -> Self:
        """The report with only the results for the largest number of rows."""
        most = max(result.get("rows", 0) for result in self.results)
        kept = [result for result in self.results if result.get("rows", 0) == most]
        return type(self)(self._content | {"results": kept})

    def scope(self) -> str:
        """A sentence, after a space, if the metrics leave some labels out."""
        return label_scope(self.positive_labels, self.classes)
