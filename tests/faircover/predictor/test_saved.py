import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from simulated import draw

from faircover import ConformalPredictor, FaircoverWarning, InputError, Score
from faircover.core.registry import registry
from faircover.storage.state import decode, encode

P, Y, G = draw(600)


@dataclass
class Prior(Score):
    """Divides by class frequencies that it learns."""

    power: float = 1.0
    learning_share = 0.3

    def fit(self, rows, alpha):
        self.frequencies_ = rows.labels.bincount() / len(rows)

    def __call__(self, rows):
        return -rows.probabilities / self.frequencies_**self.power


@pytest.fixture
def path(tmp_path):
    predictor = ConformalPredictor(0.1, "raps:k_reg=2", "fair", "demographic_parity", 0.2, [1])
    predictor.calibrate(P, Y, G).save(tmp_path / "predictor.json")
    return tmp_path / "predictor.json"


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def test_the_file_states_its_promise_groups_and_versions_and_survives_a_round_trip(path):
    document = json.loads(path.read_text())
    assert document["format_version"] == 3
    assert "90%" in document["summary"]["promise"]
    assert document["summary"]["groups"] == {name: int((name == G).sum()) for name in "ab"}
    assert "faircover" in document["versions"]
    assert len(path.read_text()) < 5000
    assert ConformalPredictor.load(path).to_dict() == document


def test_infinite_thresholds_are_written_as_text(tmp_path):
    with pytest.warns(FaircoverWarning):
        ConformalPredictor().calibrate(P[:3], Y[:3]).save(tmp_path / "full.json")
    text = (tmp_path / "full.json").read_text()
    assert json.loads(text, parse_constant=pytest.fail)["summary"]["threshold"] == "inf"
    assert ConformalPredictor.load(tmp_path / "full.json").predict(P).all()


def test_an_outside_plugin_is_saved_with_what_it_learned(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_scripted", {})
    predictor = ConformalPredictor(score=Prior(power=0.5)).calibrate(P, Y)
    with pytest.raises(InputError, match=r"faircover\.register"):
        predictor.save(tmp_path / "prior.json")
    registry.add("score", "prior", Prior)
    predictor.save(tmp_path / "prior.json")
    loaded = ConformalPredictor.load(tmp_path / "prior.json")
    assert np.array_equal(loaded.predict(P), predictor.predict(P))
    monkeypatch.setattr(registry, "_scripted", {})
    with pytest.raises(InputError, match="needs the score 'prior' from"):
        ConformalPredictor.load(tmp_path / "prior.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format_version=99), "format_version 99.*Upgrade"),
        (lambda d: d.pop("format_version"), "no format_version"),
        (lambda d: d.pop("schema"), "damaged or incomplete"),
        (lambda d: d.update(score=[]), "edited or damaged"),
        (lambda d: d["strategy"].update(state={"__class__": 1}), "edited or damaged"),
        (lambda d: d["strategy"].update(state={}), "edited or damaged"),
        (lambda d: d["settings"].update(closeness=0.01), "edited or damaged"),
    ],
)
def test_a_changed_file_is_refused(path, change, message):
    edit(path, change)
    with pytest.raises(InputError, match=message):
        ConformalPredictor.load(path)


def test_a_reformatted_file_still_loads(path):
    expected = ConformalPredictor.load(path).predict(P)
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True), encoding="utf-8-sig")
    assert np.array_equal(ConformalPredictor.load(path).predict(P), expected)


@pytest.mark.parametrize("kept", [0, 1, 400, -3])
def test_a_truncated_file_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="truncated"):
        ConformalPredictor.load(path)


def test_an_interrupted_save_leaves_the_old_file(path, monkeypatch):
    before, predictor = path.read_bytes(), ConformalPredictor().calibrate(P, Y)

    def interrupted(self, text, encoding):
        self.write_bytes(b"{")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        predictor.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


KEYS = st.sampled_from(["a", "inf", "$tensor", "$float", 3, (1, 2)])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | KEYS,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(VALUES)
def test_state_comes_back_as_it_went(value):
    assert decode(json.loads(json.dumps(encode(value), allow_nan=False))) == value


def test_tensors_and_arrays_keep_their_type_shape_and_infinities():
    for tensor in (torch.tensor([[-math.inf, 0.1]]), torch.tensor(3), torch.zeros(0, 2).bool()):
        back = decode(json.loads(json.dumps(encode(tensor), allow_nan=False)))
        assert back.dtype == tensor.dtype
        assert back.equal(tensor)
    assert decode(encode(np.arange(3)[::-1])).tolist() == [2, 1, 0]
    assert decode(encode(np.array([["a", "inf"]]))).tolist() == [["a", "inf"]]
