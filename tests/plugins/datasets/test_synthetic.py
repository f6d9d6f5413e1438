import pytest
import torch
from sklearn.linear_model import LogisticRegression

from faircover.core.errors import InputError
from faircover.core.registry import resolve
from faircover.plugins.datasets.synthetic import Synthetic


def test_it_says_that_it_is_generated():
    data = Synthetic().load()
    assert "generated" in data.name
    assert "no real people" in data.notes[0]


def test_the_seed_settles_the_graph():
    first, again, other = (Synthetic(nodes=200, seed=seed).load() for seed in (0, 0, 1))
    for part in ("x", "edge_index", "labels"):
        assert torch.equal(getattr(first, part), getattr(again, part))
        assert not torch.equal(getattr(first, part), getattr(other, part))


def test_options_shape_it():
    spec = "synthetic:nodes=3000,degree=20,classes=7,features=5,minority=0.1,keep_sensitive=true"
    data = resolve("dataset", spec).load()
    assert data.x.shape == (3000, 6)
    assert torch.equal(data.x[:, -1].long(), data.groups.codes)
    assert data.edge_index.shape[1] / 3000 == pytest.approx(20, rel=0.03)
    assert len(data.labels.unique()) == 7
    assert data.groups.sizes().tolist() == [2700, 300]


@pytest.mark.parametrize(("bias", "low", "high"), [(0.45, 0.15, 0.4), (0, -0.05, 0.05)])
def test_bias_makes_the_minority_harder(bias, low, high):
    data = Synthetic(bias=bias).load()
    guesses = LogisticRegression().fit(data.x, data.labels).predict(data.x)
    right = (torch.from_numpy(guesses) == data.labels).float()
    assert low < right[data.groups.codes == 0].mean() - right[data.groups.codes == 1].mean() < high


@pytest.mark.parametrize("option", ["nodes=3", "degree=-1", "classes=1", "minority=1", "seed=-1"])
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=option.partition("=")[0] + " must"):
        resolve("dataset", f"synthetic:{option}")
