"""Class-conditional coverage (Vovk 2012; Sadinle, Lei and Wasserman 2019)."""

from faircover.plugin_api import Claim, Goal, Promise, Rows, Score
from faircover.plugins.strategies.thresholds import LabelThresholds, thresholds_within


class PerClass(LabelThresholds):
    """A threshold for each true class. A class with too few rows is in every set."""

    claim = Claim("class")

    def fit(self, rows: Rows, score: Score, goal: Goal) -> Promise:
        names = [f"the class {name!r}" for name in rows.classes]
        self.thresholds_, warnings = thresholds_within(
            score.true_label(rows), rows.labels, names, goal.alpha
        )
        return self.with_thresholds(Promise(warnings=warnings, coverage_rows=len(rows)), rows)
