import html
from dataclasses import dataclass

import pytest
from simulated import draw

import faircover
from faircover import FaircoverWarning
from faircover.core.warnings import WarningText, warn
from faircover.reporting.page import write_page


class Doubtful(faircover.Strategy):
    """Warns of many things under one code, and of one more under another."""

    claim = faircover.Claim()

    def fit(self, rows, score, goal):
        many = [WarningText("many", f"the group {name!r} is odd") for name in "abcdefgh"]
        return faircover.Promise("nothing", warnings=[*many, WarningText("rare", "look here")])

    def predict(self, rows, score):
        return rows.probabilities > 0.1


def assert_shown_everywhere(report, tmp_path):
    write_page(report, tmp_path / "page.html")
    page = html.unescape((tmp_path / "page.html").read_text("utf-8"))
    screen = " ".join(str(report).split())
    assert screen.count("Warning: ") == len(report.warnings)
    for text, code in zip(report.warnings, report.warning_codes, strict=True):
        assert f"{text} [{code}]" in screen
        assert text in page


def test_no_code_is_lost_among_the_splits_of_a_run(trainings, tmp_path):
    report = faircover.run("synthetic:nodes=600", "centroids", strategy=Doubtful(), splits=2)
    assert report.warning_codes[:7] == ["many"] * 6 + ["rare"]
    assert report.warnings[6] == "in 2 of 2 splits, for example: look here"
    assert_shown_everywhere(report, tmp_path)


def test_compare_lists_each_strategys_warnings(tmp_path):
    report = faircover.compare(
        *draw(300), "demographic_parity", strategies=["marginal", Doubtful()], splits=2
    )
    assert {"many", "rare"} <= set(report.warning_codes) & set(report.results[1]["warning_codes"])
    assert "Doubtful, in 2 of 2 splits, for example: look here" in report.warnings
    assert_shown_everywhere(report, tmp_path)


def test_a_study_lists_its_results_warnings_also_from_the_cache(quick_study, tmp_path, monkeypatch):
    monkeypatch.setattr("faircover.reporting.pages.study.study_figures", lambda report: [])
    faircover.register("strategy", "doubtful")(Doubtful)

    @faircover.register("backend", "uneasy")
    @dataclass
    class Uneasy(type(faircover.resolve("backend", "centroids"))):
        def fit_predict(self, data, settings):
            warn("uneasy", "training went badly")
            return super().fit_predict(data, settings)

    keys = {"models": ["uneasy", "centroids:breaks=true"], "strategies": ["marginal", "doubtful"]}
    first, again = (quick_study(out=tmp_path, **keys) for _ in range(2))
    assert (again.warnings, again.warning_codes) == (first.warnings, first.warning_codes)
    assert {"study_failure", "uneasy", "many", "rare"} <= set(again.warning_codes)
    assert "synthetic:nodes=600, uneasy: training went badly" in again.warnings
    assert again.warning_codes.count("uneasy") == 1
    assert_shown_everywhere(again, tmp_path)


def test_a_warning_from_loading_is_in_the_report(quick_study, editable_data):
    editable_data["notes"] = lambda data: warn("odd_file", "the file is odd") or ()
    for make in (
        lambda: quick_study(datasets="editable"),
        lambda: faircover.run("editable", "centroids", splits=2),
    ):
        with pytest.warns(FaircoverWarning, match="the file is odd") as caught:
            report = make()
        assert (len(caught), report.warning_codes[0]) == (1, "odd_file")
