"""A saved predictor that was changed gives an InputError or the same sets, and nothing else."""

import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from released import FOLDER, predict

from faircover import ConformalPredictor, InputError
from faircover.storage.state import decode, encode

FILES = sorted(FOLDER.glob("format_*/*.json"))
ROWS = json.loads((FOLDER / "rows.json").read_text())
REMOVED = object()
OTHERS = [REMOVED, None, True, -1, 0.5, 10**30, 10**400, float("nan"), "", "inf", [], [[]], {}]
OTHERS += [{"$tensor": 1}, {"$array": 1}, {"$float": None}, {"$items": [[[], 1]]}, {"$tuple": 1}]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(2, len(value))):
            yield from places(value[key], (*path, key))


def changed(document, place, change):
    parent = document = deepcopy(document)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = change(parent[place[-1]]) if callable(change) else change
    if change is REMOVED:
        del parent[place[-1]]
    return document


def everywhere(value, change):
    if isinstance(value, dict):
        return change({key: everywhere(item, change) for key, item in value.items()})
    if isinstance(value, list):
        return [everywhere(item, change) for item in value]
    return change(value)


def as_float(value):
    return float(value) if type(value) is int else value


def as_integer(value):
    return int(value) if type(value) is float and value.is_integer() else value


def backwards(value):
    return dict(reversed(value.items())) if isinstance(value, dict) else value


def check(file, load):
    try:
        predictor = load()
    except InputError:
        return False
    expected = json.loads(file.with_suffix(".expected").read_text())
    assert predict(predictor, ROWS, expected["inputs"]) == expected["sets"]
    assert "Promise" in str(predictor.summary())
    return True


@settings(max_examples=150)
@given(st.data(), st.sampled_from(FILES), st.sampled_from([*OTHERS, as_float, str, backwards]))
def test_one_value_changed(data, file, change):
    document = json.loads(file.read_bytes())
    place = data.draw(st.sampled_from(list(places(document))[1:]))
    check(file, lambda: ConformalPredictor.from_dict(changed(document, place, change)))


@given(st.data(), st.sampled_from(FILES), st.binary(max_size=2), st.sampled_from([0, 1, 10**6]))
def test_bytes_changed_or_cut(tmp_path_factory, data, file, inserted, removed):
    content, path = file.read_bytes(), tmp_path_factory.getbasetemp() / "damaged.json"
    at = data.draw(st.integers(0, len(content)))
    path.write_bytes(content[:at] + inserted + content[at + removed :])
    check(file, lambda: ConformalPredictor.load(path))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_what_formatting_tools_change_is_harmless(file):
    document = everywhere(everywhere(json.loads(file.read_bytes()), as_integer), backwards)
    assert check(file, lambda: ConformalPredictor.from_dict(document))


@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", "i8", "u1", "u8", "f2", "f4", "f8"]),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
    )
)
def test_arrays_and_tensors_come_back_exactly(array):
    for value in (array, torch.from_numpy(array)):
        back = decode(json.loads(json.dumps(encode(value), allow_nan=False)))
        assert type(back) is type(value)
        np.testing.assert_array_equal(np.asarray(back), array, strict=True)


def test_a_number_too_large_for_its_tensor_is_refused():
    document = json.loads((FOLDER / "format_1" / "per_group.json").read_bytes())
    place = next(place for place in places(document) if place[-2:] == ("values", 0))
    with pytest.raises(InputError, match="damaged"):
        ConformalPredictor.from_dict(changed(document, place, 10**400))
