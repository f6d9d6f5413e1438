"""A row given as plain values gets the set that it gets in a batch, or the same error."""

import numpy as np
import pytest
from simulated import draw, scores, warning_codes

from faircover import ConformalPredictor, InputError


@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("kind", ["distinct", "tied", "float32", "logits"])
@pytest.mark.parametrize(
    ("score", "strategy"),
    [
        ("aps", "marginal"),
        ("raps:nonempty=true", "per_group"),
        ("saps", "per_class"),
        ("lac", "per_group"),
    ],
)
def test_one_row_equals_its_row_of_a_batch(score, strategy, kind, with_ids):
    p, y, g = draw(600)
    votes = np.random.default_rng(0).multinomial(20, p) / 20
    table = {"distinct": p, "tied": votes, "float32": p.astype(np.float32), "logits": np.log(p)}[
        kind
    ]
    ids = list(range(600)) if with_ids else None
    predictor = ConformalPredictor(0.2, score, strategy, seed=-3, logits=kind == "logits")
    with warning_codes():
        sets = predictor.calibrate(table, y, g, ids=ids).predict(table, g, ids=ids)
    for row in range(100):
        own = {"ids": row} if with_ids else {}
        assert predictor.predict(table[row].tolist(), g[row], **own).tolist() == sets[row].tolist()
        assert predictor.predict(table[[row]], [g[row]], **own).tolist() == [sets[row].tolist()]


def test_the_forms_of_one_score_and_its_group():
    score, y, sex = scores(2000)
    predictor = ConformalPredictor(strategy="per_group", bands={"age": [40]})
    predictor.calibrate(score, y, {"sex": sex, "age": np.arange(2000) % 80})
    for _ in range(2):  # the second time, the groups are remembered
        assert predictor.decide(0.99, {"sex": "f", "age": 31}) == "1"
        assert predictor.decide(np.float64(0.01), {"age": 55.5, "sex": "M"}) == "0"
        assert predictor.decide([0.01, 0.99], {"sex": ["f", "f"], "age": [1, 2]}).tolist() == [
            "0",
            "1",
        ]
        for bad in [(1.5, "f"), (float("nan"), "f"), (0.99, "x"), (0.99, None)]:
            with pytest.raises(InputError):
                predictor.predict(bad[0], {"sex": bad[1], "age": 31})
            with warning_codes() as codes:
                assert (
                    predictor.decide(bad[0], {"sex": bad[1], "age": 31}, on_bad_row="refer") is None
                )
            assert codes == ["bad_rows"]


def test_serve_refers_a_lone_row_without_a_group_and_text_for_a_score():
    predictor = ConformalPredictor(strategy="per_group").calibrate(*scores(2000))
    assert "missing" in predictor.serve(0.99, None).reasons[0]
    served = predictor.serve([0.999, "n/a", "0.001"], ["f", "f", "m"])
    assert served.decisions.tolist() == ["1", None, "0"]
    assert served.reasons.tolist() == [None, "a score is not a number", None]


@pytest.mark.parametrize("nodes", [[250], np.arange(200, 400), np.arange(400) >= 390])
def test_serving_gives_a_set_for_each_of_the_nodes_named(nodes):
    p, y, _ = draw(400)
    edges = np.random.default_rng(0).integers(400, size=(2, 900))
    predictor = ConformalPredictor(score="daps")
    predictor.calibrate(p, y, edge_index=edges, nodes=np.arange(200))
    graph = {"edge_index": edges, "nodes": nodes}
    expected, served = predictor.predict(p, **graph), predictor.serve(p, **graph)
    assert np.array_equal(served.sets, expected)
    assert len(served.reasons) == len(served.decisions) == len(expected)
    assert np.array_equal(predictor.predict(p, **graph, on_bad_row="refer"), expected)
