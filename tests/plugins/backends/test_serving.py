"""Trained weights on another graph, and the weights of edges."""

import io
from dataclasses import replace
from functools import cache

import pytest
import torch
from biased_graph import CPU, NEURAL, biased_graph, briefly, with_sparse_features
from torch_geometric.nn import GCNConv
from torch_geometric.utils import subgraph

from faircover import Backend, InputError, TrainingData, resolve
from faircover.plugins.backends.shared.layers import GCNLayer
from faircover.plugins.backends.shared.sampling import TrainingGraph

pytestmark = pytest.mark.usefixtures("brief_head")
ALL = [*NEURAL, "boosted_trees"]
SERVED = [name for name in ALL if "walk" not in name]
DATA = biased_graph(nodes=200).data
WEIGHTS = 3 * torch.rand(DATA.edge_index.shape[1], generator=torch.Generator().manual_seed(0))


def fresh(name):
    return resolve("backend", briefly(name))


@cache
def trained(name):
    """The probabilities, and the weights after a trip through a file that holds no objects."""
    backend, file = fresh(name), io.BytesIO()
    probabilities = backend.fit_predict(DATA, CPU)
    torch.save(backend.weights(), file)
    file.seek(0)
    return probabilities, torch.load(file, weights_only=True)


def unlabelled(x, edge_index, groups=None):
    return TrainingData.unlabelled(x, edge_index, 3, 2, groups=groups)


@pytest.mark.parametrize("name", SERVED)
def test_old_nodes_keep_their_probabilities_beside_very_different_new_ones(name):
    """So statistics of the features are those of training, and groups are read only if declared."""
    expected, weights = trained(name)
    backend = fresh(name)
    x = torch.cat([DATA.x, 5 * DATA.x + 3])
    edge_index = torch.cat([DATA.edge_index, DATA.edge_index + 200], dim=1)
    groups = DATA.groups.repeat(2) if backend.groups_at_prediction else None
    assert backend.places_new_nodes
    assert all(type(value) is torch.Tensor for value in weights.values())
    for settings in (None, replace(CPU, batch_size=150)):
        found = backend.predict(weights, unlabelled(x, edge_index, groups), settings)
        torch.testing.assert_close(found[:200], expected, atol=1e-5, rtol=0)
        assert not torch.allclose(found[200:], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["gcn", "boosted_trees"])
def test_nodes_that_came_later_are_classified(biased, name):
    data, old = biased.data, torch.arange(360)
    train, validation = old[:200], old[200:260]
    edges = subgraph(old, data.edge_index)[0]
    early = TrainingData(
        data.x[old], edges, biased.labels[old], data.groups[old], train, validation, 3, 2
    )
    backend = resolve("backend", "gcn:epochs=60" if name == "gcn" else name)
    backend.fit_predict(early, CPU)
    found = backend.predict(backend.weights(), unlabelled(data.x, data.edge_index))
    assert (found.argmax(1) == biased.labels)[360:].float().mean() > 0.65


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("sparse", [False, True])
def test_trees_as_arrays_equal_scikit_learns(biased, classes, sparse):
    """With missing values, a class absent from training, and a choice of sparse columns."""
    data = replace(biased.data, labels=biased.data.labels.clamp(max=classes - 1), num_classes=4)
    data = replace(data, x=data.x.masked_fill(data.x.roll(1) > 1, torch.nan))
    data = with_sparse_features(data) if sparse else data
    backend = resolve("backend", "boosted_trees:rounds=8,min_leaf_rows=3,max_columns=9")
    expected = backend.fit_predict(data, CPU)
    torch.testing.assert_close(backend.predict(backend.weights(), data), expected)


class Released(Backend):
    def fit_predict(self, data, settings):
        return torch.full((len(data.labels), 3), 1 / 3, dtype=torch.float64)


@pytest.mark.parametrize("backend", [fresh("fairwalk"), fresh("crosswalk"), Released()])
def test_a_model_that_cannot_place_new_nodes_says_so(backend):
    assert not backend.places_new_nodes
    for call in (backend.weights, lambda: backend.predict({}, DATA)):
        with pytest.raises(InputError, match="cannot place new nodes"):
            call()


@pytest.mark.parametrize("name", ["gcn", "uge", "boosted_trees"])
def test_mistakes(name):
    weights = trained(name)[1]
    with pytest.raises(InputError, match="not trained"):
        fresh(name).weights()
    with pytest.raises(InputError, match=r"trained with 12 features.* has 11"):
        fresh(name).predict(weights, unlabelled(DATA.x[:, 1:], DATA.edge_index))
    with pytest.raises(InputError, match="weights are not those of"):
        fresh(name).predict(trained("gat")[1], DATA)


@pytest.mark.parametrize("name", ["nifty", "gear"])
def test_a_model_that_reads_the_groups_needs_them(name):
    with pytest.raises(InputError, match="needs every node's group in order to predict"):
        fresh(name).predict(trained(name)[1], unlabelled(DATA.x, DATA.edge_index))


@pytest.mark.parametrize("name", ["gcn", "fairwalk"])
def test_fresh_weights_do_not_predict(name):
    model, other = fresh(name), biased_graph(1, nodes=200).data
    expected = model.fit_predict(DATA, CPU)
    state = {key: value.clone() for key, value in model.state_dict().items()}
    with pytest.raises(InputError, match=r"not trained.*probabilities\(other_graph\)"):
        model.prepare(other).probabilities()
    model.prepare(DATA).load_state_dict(state)
    torch.testing.assert_close(model.probabilities(), expected)


def test_predicting_another_graph_leaves_the_model_as_it_was():
    model, other = fresh("gcn"), biased_graph(1, nodes=150).data
    expected = model.fit_predict(DATA, CPU)
    assert model.probabilities(other).shape == (150, 3)
    assert torch.equal(model.probabilities(), expected)


@pytest.mark.parametrize("name", SERVED)
def test_edge_weights_count_exactly_where_the_backend_says_so(name):
    backend, data = fresh(name), replace(DATA, edge_weight=WEIGHTS)
    found = backend.fit_predict(data, CPU)
    assert backend.uses_edge_weight != torch.equal(found, trained(name)[0])
    if backend.uses_edge_weight:
        torch.testing.assert_close(backend.predict(backend.weights(), data), found)
        with pytest.raises(InputError, match="none may be negative"):
            backend.fit_predict(replace(DATA, edge_weight=-WEIGHTS), CPU)


def test_a_weighted_layer_equals_pygs_though_the_two_directions_differ():
    layer, reference = GCNLayer(12, 5), GCNConv(12, 5)
    reference.load_state_dict(layer.state_dict())
    batch = TrainingGraph.of(replace(DATA, edge_weight=WEIGHTS)).sample(DATA.train, 1)
    expected = reference(DATA.x, DATA.edge_index, WEIGHTS)[DATA.train]
    torch.testing.assert_close(layer(batch.x, batch.adjacency, batch.size), expected)
