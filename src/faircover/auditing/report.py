"""The result of an audit."""

from typing import Any

from faircover.auditing.conclusion import label_scope, reasons
from faircover.results import Report


class AuditReport(Report):
    """Coverage, set sizes and fairness gaps. Each key of ``to_dict()`` is also an attribute."""

    view = "audit"

    def __bool__(self) -> bool:
        # Otherwise `assert audit(...)` would let a failed audit through.
        raise TypeError('a report is neither true nor false: test report.verdict == "pass"')

    def records(self) -> list[dict[str, Any]]:
        """One row a group."""
        return [
            {
                "group": name,
                "rows": group["rows"],
                "coverage": group["coverage"],
                "coverage_low": group["coverage_interval"][0],
                "coverage_high": group["coverage_interval"][1],
                "mean_size": group["mean_size"],
                **{key: group.get(key) for key in ("empty_share", "referral_share", "full_share")},
            }
            for name, group in self.groups.items()
        ]

    def rate_records(self) -> list[dict[str, Any]]:
        """One row for each metric, label, cell and group."""
        return [
            {
                "metric": metric,
                "label": comparison["label"],
                "cell": comparison["cell"],
                "group": name,
                "rows": cell["rows"],
                "rate": cell["rate"],
                "low": cell["interval"][0],
                "high": cell["interval"][1],
            }
            for metric, entry in self.metrics.items()
            for comparison in entry["comparisons"]
            for name, cell in comparison["groups"].items()
        ]

    @property
    def interval_name(self) -> str:
        return f"{100 * self.confidence:.10g}% interval"

    def conclusion(self) -> str:
        """The verdict in plain words."""
        if self.verdict is None:
            return f"No verdict: give a closeness to get one.{self.scope()}"
        return f"Verdict: {self.verdict}. " + " ".join(reasons(self._content)) + self.scope()

    def scope(self) -> str:
        """A sentence, after a space, if the metrics leave some labels out."""
        by_label = any(
            c["label"] is not None for m in self.metrics.values() for c in m["comparisons"]
        )
        return label_scope(self.positive_labels, self.classes) if by_label else ""
