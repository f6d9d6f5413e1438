"""The report of ``compare``."""

from typing import Any

from faircover.core.audit_report import label_scope
from faircover.core.display import Block, ContentReport, Table, figure


class CompareReport(ContentReport):
    """One result for each strategy and closeness: its promise, its set size and its gap."""

    def records(self) -> list[dict[str, Any]]:
        nested = ("gap_range", "gaps", "warnings")
        return [{k: v for k, v in result.items() if k not in nested} for result in self.results]

    def blocks(self) -> list[Block]:
        return [self.introduction(), self.result_table(), self.caveat(), *self.remarks()]

    def introduction(self) -> str:
        return (
            f"{self.rows:,} rows, of which {self.calibration_rows:,} calibrate; splits "
            f"{self.splits}, score {self.score}, alpha {self.alpha:g}. The gap is that of "
            f"{' or '.join(self.metrics)} on the held-out rows.{self.scope()}"
        )

    def scope(self) -> str:
        """A sentence, after a space, if the metrics leave some labels out."""
        return label_scope(self.positive_labels, self.classes)

    def result_table(self) -> Table:
        rows = [
            [
                result["strategy"],
                "-" if result["closeness"] is None else f"{result['closeness']:g}",
                figure(result["coverage"]),
                figure(result["mean_size"], 2),
                figure(result["gap"]),
                "-" if (share := result["share_above_closeness"]) is None else f"{share:.0%}",
                "yes" if result["groups_at_prediction"] else "no",
                result["guarantee"],
            ]
            for result in self.results
        ]
        header = ["strategy", "c", "coverage", "size", "gap", "gap > c", "needs group", "promise"]
        return Table("Means over the splits", header, rows, text_columns=(0, 6, 7))

    def caveat(self) -> str:
        return (
            "A held-out gap adds the test rows' own noise to the true gap. A certificate is exact "
            "only for a strategy and closeness chosen without its rows: after choosing here, "
            "calibrate or audit on fresh ones. Some laws forbid using the group, or a proxy of it, "
            "at prediction."
        )

    def remarks(self) -> list[str]:
        """The first two warnings of each result, and the strategies that did not apply."""
        texts = []
        for result in self.results:
            at = "" if result["closeness"] is None else f" at {result['closeness']:g}"
            texts += [f"Warning: {result['strategy']}{at}, {w}" for w in result["warnings"][:2]]
        return texts + [f"Left out {item['strategy']}: {item['reason']}" for item in self.skipped]
