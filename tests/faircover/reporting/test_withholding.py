"""A page must not change with the outcomes of a few people: then nothing on it can tell them."""

import base64
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import faircover
from faircover.core.registry import registry
from faircover.reporting.pages import parts

pytestmark = pytest.mark.filterwarnings("ignore::faircover.FaircoverWarning")

ROWS = 600
RNG = np.random.default_rng(0)
LABELS = RNG.integers(0, 2, ROWS)
SCORES = (0.25 + 0.5 * LABELS + RNG.normal(0, 0.25, ROWS)).clip(0.01, 0.99)
SETS = np.stack([SCORES < 0.6, SCORES > 0.4], axis=1)
SEX = np.array(["xenial", *RNG.choice(["female", "male"], ROWS - 1)], object)
TERMS = {"metrics": ["equalized_odds", "decision_ratio"], "closeness": 0.2}


@pytest.fixture
def page(tmp_path, monkeypatch):
    """A report's page, with each plot as the numbers that it draws."""

    def numbers(figure, narrow=None):
        lines = [line.get_xydata().tolist() for axes in figure.axes for line in axes.lines]
        return parts.Picture(repr(lines), base64.b64encode(b"<svg/>").decode(), None)

    monkeypatch.setattr(parts.Picture, "of", numbers)

    def written(report):
        faircover.write_page(report, tmp_path / "page.html")
        text = (tmp_path / "page.html").read_text().partition("<body>")[2]
        assert not re.search(r"\bnan\b", re.sub(r'alt="[^"]*"', "", text))
        return re.sub(r"\d\d:\d\d UTC|in [\d.]+ s\b", "", text)

    return written


def changed(array, rows, value):
    array = array.copy()
    array[rows] = value
    return array


@pytest.mark.parametrize("terms", [{}, {"min_coverage": 0.5, "max_referral": 0.9}])
def test_an_audits_page_is_the_same_whatever_befell_a_group_of_one(page, terms):
    pages = {
        page(faircover.audit(changed(SETS, 0, own), changed(LABELS, 0, y), SEX, **TERMS | terms))
        for own in ([True, False], [False, True], [True, True])
        for y in (0, 1)
    }
    (text,) = pages
    others = faircover.audit(SETS[1:], LABELS[1:], SEX[1:], **TERMS)
    assert "That goes for xenial" in text
    assert "Inconclusive" in text
    for figures in (others.to_dict(), *others.groups.values()):
        assert f"{figures['coverage']:.3f}" in text


def test_another_attributes_groups_do_not_give_the_total_back(page):
    groups = {"sex": SEX, "age": np.where(np.arange(ROWS) % 2, "old", "young")}
    report = faircover.audit(SETS, LABELS, groups, separately=True, **TERMS)
    shown = re.findall(r"<bdi>(sex=\w+)</bdi></td>\s*<td>(\d+)</td>\s*<td>\d", page(report))
    assert len(shown) == 1
    assert ROWS - int(shown[0][1]) >= 5


def test_a_small_cell_of_a_large_group_is_withheld_with_what_adds_up_to_it(page):
    sex, labels = changed(SEX, slice(40), "other"), changed(LABELS, slice(40), [1] * 2 + [0] * 38)
    sets = changed(SETS, slice(40), [True, False])

    sets = changed(changed(sets, [0, 2], [False, True]), [20, 21], True)
    text = page(faircover.audit(sets, labels, sex, metrics="equalized_odds", closeness=0.2))
    cells = re.findall(r"<bdi>other</bdi></th>\s*<td>(\w+)</td>\s*<td>([\w.]+)</td>", text)
    assert cells == [("withheld", "withheld")] * 4 + [("40", "0.950")]
    assert "gap withheld" in text
    assert not re.search(r"\d of [1-4] ", text)


def test_a_few_labels_in_a_large_group_are_withheld(page):
    sex, labels = changed(SEX, slice(8), "other"), LABELS.astype(object)
    labels[1:8] = None
    pages = {page(faircover.audit(SETS, changed(labels, 0, y), sex)) for y in (0, 1)}
    assert len(pages) == 1


def test_a_page_of_large_groups_withholds_nothing(page):
    assert "withheld" not in page(faircover.audit(SETS[1:], LABELS[1:], SEX[1:], **TERMS))


def test_a_monitors_page_is_the_same_whatever_befell_a_group_of_one(page):
    predictor = faircover.ConformalPredictor().calibrate(SCORES[1::2], LABELS[1::2])

    def of(score):
        monitor = faircover.Monitor(predictor, metrics="decision_parity", closeness=0.2)
        scores = changed(SCORES, 0, score)
        monitor.update(scores[:300:2], LABELS[:300:2], SEX[:300:2], period="1")
        monitor.update(scores[300::2], LABELS[300::2], SEX[300::2], period="2")
        return page(monitor.report())

    assert of(0.02) == of(0.98)


def test_a_comparison_shows_no_gap_that_a_group_of_one_sets(page):
    report = faircover.compare(SCORES, LABELS, SEX, "demographic_parity", strategies=["marginal"])
    text = page(report)
    assert re.search(r"<bdi>xenial</bdi></td>(\s*<td>withheld</td>){4}", text)
    assert f"{report.results[0]['gap']:.3f}" not in text
    assert f"{report.results[0]['groups']['male']['coverage']:.3f}" in text


def test_a_run_and_a_study_show_no_figure_of_a_group_of_one(page, monkeypatch):
    monkeypatch.setattr(registry, "_scripted", dict(registry._scripted))

    @faircover.register("backend", "given")
    class Given(faircover.Backend):
        def fit_predict(self, data, settings):
            return torch.from_numpy(np.stack([1 - SCORES, SCORES], axis=1))

    groups, nodes = faircover.Groups.from_values(SEX), torch.arange(ROWS).flip(0)
    data = faircover.resolve("dataset", f"synthetic:nodes={ROWS},classes=2").load()
    data = replace(data, labels=torch.from_numpy(LABELS), groups=groups)
    shared = {"split": faircover.Split(nodes[:50], nodes[50:100], nodes[100:]), "splits": 8}
    run = faircover.run(data, "given", strategy="per_group", metric="equal_opportunity", **shared)
    study = faircover.study(
        datasets=[data], models="given", metrics="equal_opportunity", seeds=2, **shared
    )
    for text in map(page, (run, study)):
        rows = re.findall(r"<tr>(?:(?!</tr>).)*xenial.*?</tr>", text, re.DOTALL)
        cells = {cell for row in rows for cell in re.findall(r"<td>(.*?)</td>", row)}
        assert cells == {"1", "withheld"}
    assert f"{run.coverage_gap:.3f}" not in page(run)
    assert f"{100 * study.results[0]['coverage_gap']:.1f}" not in text
