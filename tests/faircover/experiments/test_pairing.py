"""``separately`` and ``reference_group`` in run, compare and study."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import faircover
from faircover import Backend, Groups, InputError, audit, compare, resolve, run
from faircover.experiments.evaluation import Evaluation
from faircover.experiments.method import Method, Resampling
from faircover.inputs.assemble import labelled_rows
from faircover.reporting.pages.withholding import Withholding

RANDOM = np.random.default_rng(0)
GROUPS = {"sex": RANDOM.choice(["f", "m"], 1200), "area": RANDOM.choice(["n", "s", "w"], 1200)}
# Only the combinations differ, so each column alone has next to no gap.
HIGH = np.where(GROUPS["area"] == "w", RANDOM.random(1200) < 0.5, GROUPS["area"] == "n")
CHANCE = RANDOM.beta(2, 8, 1200)
CHANCE = np.where((GROUPS["sex"] == "f") == HIGH, 1 - CHANCE, CHANCE)
P, LABELS = np.c_[1 - CHANCE, CHANCE], (RANDOM.random(1200) < CHANCE).astype(int)
NAMES = ["sex=f", "sex=m", "area=n", "area=s", "area=w"]
PARITY = "demographic_parity"


@dataclass
class Known(Backend):
    def fit_predict(self, data, settings):
        return torch.tensor(P)


def nodes():
    data = resolve("dataset", "synthetic:nodes=1200").load()
    labels, groups = torch.tensor(LABELS), Groups.from_values(GROUPS)
    return replace(data, labels=labels, classes=("0", "1"), groups=groups)


@pytest.mark.parametrize(
    "terms",
    [
        {"separately": True},
        {"reference_group": ["sex=f", "area=w"]},
        {"separately": True, "reference_group": "area=n"},
    ],
)
def test_one_split_has_the_gaps_of_its_audit(terms):
    rows, method = labelled_rows(P, LABELS, GROUPS), Method("lac", metric=PARITY, **terms)
    calibration, test = torch.from_numpy(np.random.default_rng(0).permutation(1200)).chunk(2)
    predictor, tested = method.predictor(), rows.take(test)
    predictor.calibrate_rows(rows.take(calibration))
    expected = audit(predictor.predict_rows(tested), tested.labels, tested.groups, PARITY, **terms)
    found = Evaluation.of([rows], method, Resampling(1)).to_dict()
    assert found["groups"] == expected.groups
    for key in ("gap", "gap_per_split"):
        assert found["metrics"][PARITY][key] == pytest.approx(expected.metrics[PARITY]["gap"])
    for key in ("coverage_gap", "size_gap"):
        low, high = found[f"{key}_interval"]
        assert low <= found[f"{key}_per_split"] == pytest.approx(getattr(expected, key))
        assert found[key] <= high


def test_a_run_enforces_and_reports_each_column_alone():
    terms = {"strategy": "fair", "metric": PARITY, "closeness": 0.2, "splits": 2}
    crossed, alone = (run(nodes(), Known(), **terms, separately=s) for s in (False, True))
    assert list(alone.groups) == list(alone.baseline["groups"]) == NAMES
    assert alone.mean_size < crossed.mean_size - 0.3
    assert alone.point["parity_gap"] < 0.2 < 0.8 < crossed.point["parity_gap"]
    shuffled = [report.baseline["metrics"][PARITY]["gap_shuffled"] for report in (alone, crossed)]
    assert shuffled[0]["mean"] < shuffled[1]["mean"]
    assert "group_not_tested" not in alone.warning_codes
    assert "within each sensitive column" in str(alone)


def test_an_unknown_reference_group_is_refused_before_training(monkeypatch):
    monkeypatch.setattr(Known, "fit_predict", None)
    with pytest.raises(InputError, match="'x' is not among"):
        run(nodes(), Known(), metric=PARITY, separately=True, reference_group="sex=x")
    with pytest.raises(InputError, match="needs a metric"):
        faircover.study(datasets=nodes(), models=Known(), reference_group="sex=f")


def test_a_study_file_gives_the_figures_of_a_run(tmp_path):
    (tmp_path / "s.toml").write_text('separately = true\nreference_group = { area = "n" }\n')
    keys = {"datasets": nodes(), "models": Known(), "metrics": PARITY, "splits": 2}
    report = faircover.study(tmp_path / "s.toml", **keys)
    alike = run(
        nodes(), Known(), metric=PARITY, splits=2, separately=True, reference_group="area=n"
    )
    for key in ("metrics", "groups", "point", "reference_group"):
        assert report.results[0][key] == alike.to_dict()[key]
    assert "gap in area is between n and each other group" in " ".join(str(report).split())


def test_compare_counts_by_the_groups_that_it_compares():
    terms = {"strategies": ["fair"], "splits": 2, "separately": True, "reference_group": "area=n"}
    report = compare(P, LABELS, GROUPS, PARITY, 0.2, **terms)
    assert list(report.groups) == list(report.results[0]["groups"]) == NAMES
    assert report.results[0]["mean_size"] < 1.5
    assert "gap in area is between n and each other group" in " ".join(str(report).split())


def test_a_page_of_compare_withholds_what_would_give_a_small_group_back():
    groups = GROUPS | {"area": np.where(np.arange(1200) < 3, "tiny", GROUPS["area"])}
    report = compare(P, LABELS, groups, PARITY, strategies=["marginal"], splits=2, separately=True)
    withholding = Withholding()
    withholding.report(report)
    assert "area=tiny" in withholding.groups
    assert [name[:5] for name in withholding.groups] == ["area="] * 2
