"""The report of ``run``."""

from collections import Counter

from faircover.auditing.report import AuditReport


class RunReport(AuditReport):
    """An audit averaged over calibration splits, with the model's accuracy and a baseline."""

    view = "run"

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
