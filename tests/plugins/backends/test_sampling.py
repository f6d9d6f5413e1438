from dataclasses import replace

import pytest
import torch
from biased_graph import CPU, NEURAL, briefly, star, with_sparse_features

from faircover.core.registry import resolve
from faircover.plugin_api import NodeClassifier
from faircover.plugins.backends.plain import GCN, GraphSAGE
from faircover.plugins.backends.shared.sampling import TrainingGraph

CLASSIFIERS = [name for name in NEURAL if name not in ("fairwalk", "crosswalk", "uge")]


def test_a_sample_holds_distinct_true_neighbours_up_to_the_fan_out(biased):
    torch.manual_seed(0)
    graph, seeds = TrainingGraph.of(biased.data), biased.data.train
    batch = graph.sample(seeds, 2, fan_out=5)
    pattern, inner = batch.adjacency.pattern, batch.nodes[: batch.within[1]]
    assert torch.equal(batch.seeds, seeds)
    assert len(batch.nodes.unique()) == len(batch.nodes)
    assert torch.equal(pattern.counts, graph.edges.counts[inner].clamp(max=5) + 1)
    pairs = batch.nodes[pattern.edge_index[:, ~batch.adjacency.is_loop]].T.tolist()
    assert len(set(map(tuple, pairs))) == len(pairs)
    assert set(map(tuple, pairs)) <= set(map(tuple, biased.data.edge_index.T.tolist()))
    stood_for = pattern.rows.bincount(batch.adjacency.weights)
    torch.testing.assert_close(stood_for, graph.edges.counts[inner].float() + 1)


def test_every_neighbour_is_equally_likely():
    torch.manual_seed(0)
    graph = TrainingGraph.of(star([0] * 10))
    drawn = torch.cat([graph.sample(torch.tensor([0]), 1, 3).nodes[1:] for _ in range(1500)])
    assert (drawn.bincount()[1:] / 1500).tolist() == pytest.approx([0.3] * 10, abs=0.04)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_unlimited_fan_out_and_batched_inference_equal_the_whole_graph(biased, name):
    data = with_sparse_features(biased.data)
    batched = replace(CPU, batch_size=64, fan_out=-1)
    model = resolve("backend", briefly(name)).prepare(data, batched).eval()
    whole = model(model.graph.whole(model.hops))
    sampled = torch.cat([model(batch) for batch in model.loader(biased.pool)])
    torch.testing.assert_close(sampled, whole[biased.pool])
    torch.testing.assert_close(model.logits(), whole)


def test_one_unlimited_batch_trains_as_the_whole_graph_does(biased):
    model = GCN(layers=3, dropout=0.0, epochs=10)
    whole = model.fit_predict(biased.data, CPU)
    batched = model.fit_predict(biased.data, replace(CPU, batch_size=120, fan_out=-1))
    torch.testing.assert_close(batched, whole, atol=1e-5, rtol=0)


@pytest.mark.parametrize("spec", ["uge:epochs=40", "gcn:epochs=20", "bemap:epochs=20,lr=0.01"])
def test_sampled_training_learns(biased, spec):
    settings = replace(CPU, batch_size=64, fan_out=5)
    assert biased.accuracy(resolve("backend", spec).fit_predict(biased.data, settings)) > 0.65


def test_sampled_training_stops_once_validation_stalls(biased):
    steps = []
    settings = replace(CPU, batch_size=16, progress=lambda *update: steps.append(update[1]))
    probabilities = GraphSAGE(epochs=1000).fit_predict(biased.data, settings)
    assert len(steps) < 500
    assert steps[-1] == 8000
    assert biased.accuracy(probabilities) > 0.7


def test_a_forward_of_two_hops_predicts_with_both(biased):
    class Whole(GCN):
        stages = NodeClassifier.stages

    settings = replace(CPU, batch_size=64)
    found, expected = (kind(epochs=1).fit_predict(biased.data, settings) for kind in (Whole, GCN))
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)
