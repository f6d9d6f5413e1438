"""A program that was written against a release keeps working. Never rewrite tests/released/."""

import inspect
import json
import runpy
from pathlib import Path

import pytest
import typer.main
from simulated import draw, scores, write_table

from faircover import Claim, ConformalPredictor, Monitor, PluginError, register
from faircover.cli import app
from faircover.core.registry import registry
from faircover.files.auditing import audit_file
from faircover.testing import check_strategy

FOLDER = Path(__file__).parent / "released"
RENAMED = {"--positive-labels"}
# The audit's terms, which some calls hand on without naming them.
TERMS = {
    "metrics": "equal_opportunity",
    "closeness": 0.3,
    "positive_labels": ["x"],
    "confidence": 0.9,
}


def test_no_flag_or_option_of_a_plugin_is_lost():
    released = json.loads((FOLDER / "surface_0_1.json").read_text("utf-8"))
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert set(released.get(f"faircover {name}", ())) - flags <= RENAMED, name
    for kind in ("score", "strategy", "metric", "backend", "dataset"):
        for name in (key.split()[1] for key in released if key.startswith(f"{kind} ")):
            options = inspect.signature(type(registry.resolve(kind, name))).parameters
            assert set(released[f"{kind} {name}"]) <= set(options), name


def test_terms_that_are_handed_on_take_effect(tmp_path):
    predictor, rows = ConformalPredictor(score="lac", classes=list("wxyz")), draw(500, seed=1)
    predictor.calibrate(*draw(500)).save(tmp_path / "p.json")
    auditor, table = predictor.auditor(**TERMS), write_table(tmp_path / "new.csv", *rows)
    auditor.update(predictor.predict(rows[0]), *rows[1:])
    from_file = audit_file(table, label="label", groups=["sex"], predictor=predictor, **TERMS)
    for report in (predictor.audit(*rows, **TERMS), auditor.report(), from_file):
        content = report.to_dict()
        assert {key: content[key] for key in TERMS} == TERMS | {"metrics": content["metrics"]}
        assert list(content["metrics"]) == ["equal_opportunity"]


def test_a_strategy_without_a_claim_is_shown_the_line_to_add_and_its_predictors_load(monkeypatch):
    monkeypatch.setattr(registry, "_scripted", dict(registry._scripted))
    strategy = runpy.run_path(str(FOLDER / "worst_group_0_1.py"))["WorstGroup"]
    register("strategy", "released_worst_group")(strategy)
    with pytest.raises(PluginError, match=r'claim = faircover.Claim\(coverage="marginal"\)'):
        ConformalPredictor(strategy="released_worst_group")

    with monkeypatch.context() as mended:
        mended.setattr(strategy, "claim", Claim("group"))
        check_strategy("released_worst_group", trials=30)
        predictor = ConformalPredictor(strategy=strategy()).calibrate(*draw(500))
    loaded, new = ConformalPredictor.from_dict(predictor.to_dict()), draw(100, seed=1)
    assert loaded.strategy_.claim is None
    assert (loaded.predict(new[0]) == predictor.predict(new[0])).all()
    assert loaded.audit(*new).to_dict() == predictor.audit(*new).to_dict()


def test_a_monitor_goes_on_from_a_released_state():
    predictor = ConformalPredictor.load(FOLDER / "monitored_predictor.json")
    monitor = Monitor.load(FOLDER / "monitor_1.json", predictor)
    before = monitor.report().to_dict()
    assert [period["rows"] for period in before["periods"]] == [300, 300, 40]
    assert [alarm["period"] for alarm in monitor.alarms] == ["2026-02"]
    monitor.add_labels(scores(40, seed=3)[1], range(40))
    assert [period.labelled for period in monitor.periods.values()] == [300, 300, 40]
