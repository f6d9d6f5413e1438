from dataclasses import replace

import numpy as np
import pytest

import faircover
from faircover.core.registry import registry

AWKWARD = [
    "<script>document.title='x'</script>",
    "$50k-$100k_^{",
    "東京都",
    "نساء",
    "_first",
    "right\u202eleft",
    "a very long name with spaces & an ampersand, crossed with a second column",
    "x" * 70,
]
MANY = AWKWARD + [f"group {number}" for number in range(30 - len(AWKWARD))]
CLASSES = ["$\\frac$", '"><b>é', "低"]


def _audit(names, rates, rows=6000, **terms):
    generator = np.random.default_rng(0)
    codes, labels = generator.integers(0, len(names), rows), generator.integers(0, 3, rows)
    sets = generator.random((rows, 3)) < np.resize(rates, len(names))[codes, None]
    terms = {"metrics": "demographic_parity", "closeness": 0.1} | terms
    return faircover.audit(sets, labels, np.array(names, object)[codes], classes=CLASSES, **terms)


@pytest.fixture(scope="session")
def audit_of():
    """An audit in which each label enters a group's sets at that group's rate."""
    return _audit


@pytest.fixture(scope="session")
def crowded_audit():
    return _audit(MANY, [0.3, 0.6, 0.9])


@pytest.fixture(scope="session")
def comparison():
    generator = np.random.default_rng(0)
    groups = generator.integers(0, 2, 1500)
    probabilities = np.array([generator.dirichlet([1 + 2 * group, 1, 1]) for group in groups])
    labels = (probabilities.cumsum(axis=1) < generator.random((1500, 1))).sum(axis=1)
    return faircover.compare(
        probabilities,
        labels,
        np.array(AWKWARD[:2])[groups],
        "demographic_parity",
        [0.1, 0.2],
        strategies=["marginal", "per_group", "fair"],
        splits=2,
    )


@pytest.fixture(scope="session")
def run_report():
    terms = {"strategy": "per_group", "metric": "disparate_impact", "splits": 3}
    return faircover.run("synthetic:nodes=600", "mlp:epochs=10", **terms)


@pytest.fixture(scope="session")
def study_report():
    """A study of 30 awkwardly named groups."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_scripted", dict(registry._scripted))

        @faircover.register("dataset", "crowded")
        class Crowded(faircover.Dataset):
            def load(self):
                data = faircover.resolve("dataset", "synthetic:nodes=3000").load()
                return replace(data, groups=faircover.Groups.from_values(MANY * 100))

        return faircover.study(
            datasets=[{"name": "crowded", "title": "$a^$ <i>"}],
            models="mlp:epochs=10",
            strategies=["per_group", "fair"],
            metrics="demographic_parity",
            closeness=[0.3, 0.5],
            splits=4,
        )
