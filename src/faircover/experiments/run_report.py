"""The report of ``run``."""

from collections import Counter
from typing import Any

from faircover.core.audit_report import AuditReport
from faircover.core.display import Block, Table, counted, figure, span


class RunReport(AuditReport):
    """An audit averaged over calibration splits, with the model's accuracy and a baseline."""

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [self.introduction(), self.group_table(), self.gap_table()]
        blocks.append(
            "A gap no larger than the shuffled one may be noise. Rates are averaged over the "
            "splits before gaps are taken; 'one split' is what a single test set shows on average."
        )
        if self.baseline:
            blocks.append(self.baseline_table())
        blocks.append(f"Promise: {self.promise}")
        if self.verdict:
            blocks.append(self.conclusion())
        return blocks + [f"Warning: {text}" for text in self.warnings]

    def introduction(self) -> str:
        """What was trained, and how it was tested."""
        trainings = "" if self.seeds == 1 else f", mean of {self.seeds} trainings"
        size = (
            f"{self.nodes:,} nodes, {self.edges:,} edges" if self.edges else f"{self.nodes:,} rows"
        )
        return "\n".join(
            [
                f"{self.model} on {self.dataset} ({size}): accuracy {self.accuracy:.3f}, trained "
                f"in {self.train_seconds:.1f} s{trainings}.",
                *self.notes,
                f"Strategy {self.strategy}, score {self.score}, alpha {self.alpha:g}; "
                f"{counted(self.splits, 'split')} with {self.calibration_rows:,} calibration "
                "rows each.",
            ]
        )

    def gap_table(self) -> Table:
        """Every gap, beside what noise alone would give."""
        content = self._content
        parts = ("", "_interval", "_shuffled", "_per_split")
        rows = [
            _gap_row("coverage", *(content[f"coverage_gap{part}"] for part in parts)),
            _gap_row("mean set size", *(content[f"size_gap{part}"] for part in parts)),
        ]
        rows += [
            _gap_row(name, m["gap"], m["interval"], m["gap_shuffled"], m["gap_per_split"])
            for name, m in self.metrics.items()
        ]
        header = ["", "gap", self.interval_name, "shuffled (mean, 95th)", "one split"]
        return Table("Largest gaps between groups", header, rows)

    def baseline_table(self) -> Table:
        """The chosen strategy beside one pooled threshold, on the same splits."""
        before, after = _comparable(self.baseline), _comparable(self._content)
        rows = [[name, figure(before[name]), figure(after[name])] for name in after]
        return Table(
            "Against one pooled threshold", ["", self.baseline["strategy"], self.strategy], rows
        )

    def conclusion(self) -> str:
        if self.verdict is None:
            return super().conclusion()
        shares = [entry["share_above_closeness"] for entry in self.metrics.values()]
        text = super().conclusion()
        if self.seeds > 1:
            counts = Counter(training["verdict"] for training in self.per_seed)
            each = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
            text = f"Verdict: {self.verdict}. Each training was judged alone: {each}.{self.scope()}"
        text += " This judges the average over splits, not one calibration."
        if None in shares:
            return text
        return (
            f"{text} A single split's test gap, which adds the test rows' own noise, exceeded "
            f"{self.closeness:g} in {max(shares):.0%} of them."
        )


def _gap_row(
    name: str, gap: float | None, interval: Any, shuffled: Any, per_split: float | None
) -> list[str]:
    noise = f"{figure(shuffled['mean'])}, {figure(shuffled['high'])}"
    return [name, figure(gap), span(interval), noise, figure(per_split)]


def _comparable(content: dict[str, Any]) -> dict[str, float | None]:
    gaps = content.get("every_metric", {}) | {n: m["gap"] for n, m in content["metrics"].items()}
    return {
        "coverage": content["coverage"],
        **{f"coverage of {name}": group["coverage"] for name, group in content["groups"].items()},
        "coverage gap": content["coverage_gap"],
        "mean set size": content["mean_size"],
        "size gap": content["size_gap"],
        **{f"{name} gap": gap for name, gap in gaps.items()},
    }
