"""What a release saved opens in every later one. Never rewrite a file to make this pass."""

import json

import pytest
from released import FOLDER, predict

from faircover import ConformalPredictor
from faircover.core.registry import registry

FILES = sorted(FOLDER.glob("format_*/*.json"))
ROWS = json.loads((FOLDER / "rows.json").read_text())
# What the release of format 2 gave as each file's checksum, once it had loaded it.
CHECKSUMS = json.loads((FOLDER / "checksums_format_2.json").read_text())


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_predictor_gives_the_same_sets_and_promise(path, tmp_path):
    expected = json.loads(path.with_suffix(".expected").read_text())
    predictor = ConformalPredictor.load(path)
    assert predict(predictor, ROWS, expected["inputs"]) == expected["sets"]
    assert predictor.summary().promise == json.loads(path.read_bytes())["summary"]["promise"]
    predictor.save(tmp_path / "again.json")
    again = ConformalPredictor.load(tmp_path / "again.json")
    assert predict(again, ROWS, expected["inputs"]) == expected["sets"]


@pytest.mark.parametrize("name", CHECKSUMS)
def test_a_predictor_keeps_the_identity_that_monitors_stored(name):
    document = ConformalPredictor.load(FOLDER / f"{name}.json").to_dict()
    assert document["identity"] == CHECKSUMS[name]
    assert ConformalPredictor.from_dict(document).to_dict() == document


@pytest.mark.parametrize("kind", ["score", "strategy", "metric"])
def test_every_built_in_has_a_file(kind):
    documents = [json.loads(path.read_bytes()) for path in FILES]
    saved = {
        entry["name"]
        for document in documents
        for entry in (document["metrics"] if kind == "metric" else [document[kind]])
    }
    built_in = {
        offer.plugin.name for offer in registry.offers(kind) if offer.package == "faircover"
    }
    assert built_in <= saved, "add a case to tests/support/released.py, and run it"
