from dataclasses import replace

import pytest
import torch
from biased_graph import CPU, NOISE, PROXY, biased_graph, with_sparse_features
from torch.nn.functional import mse_loss

from faircover.core.errors import InputError
from faircover.plugins.backends.gear import GEAR, Generator, counterfactual_graphs
from faircover.plugins.backends.shared.sampling import TrainingGraph
from faircover.plugins.backends.shared.sparse import Pattern


class ConstantDecoder:
    def __init__(self, probability):
        self.probability = probability

    def edge_probabilities(self, edges, groups):
        return torch.full(edges.columns.shape, self.probability)


def pairs(graph):
    return set(map(tuple, graph.edges.edge_index.T.tolist()))


def test_views_shift_the_groups_then_fill_each_one():
    graph = TrainingGraph.of(biased_graph(groups=3).data)
    shifted, *filled = counterfactual_graphs(graph, ConstantDecoder(0.5), 0.1)
    assert torch.equal(shifted.groups, (graph.groups + 1) % 3)
    assert [view.groups.unique().tolist() for view in filled] == [[0], [1], [2]]


def test_unlikely_edges_go_and_likely_ones_come(biased):
    torch.manual_seed(0)
    graph = TrainingGraph.of(biased.data)
    none, same, more = (
        counterfactual_graphs(graph, ConstantDecoder(chance), 0.1) for chance in (0.05, 0.5, 0.95)
    )
    assert all(not pairs(view) for view in none)
    assert all(pairs(view) == pairs(graph) for view in same)
    grown = pairs(more[0])
    assert all(pairs(view) == grown for view in more)
    assert grown > pairs(graph)
    assert (
        len(more[0].edges.columns) == len(grown) == pytest.approx(2 * len(pairs(graph)), rel=0.05)
    )
    assert all(u != v and (v, u) in grown for u, v in grown)


def test_the_generator_learns_which_features_follow_the_group(biased):
    decoder, nodes = GEAR().prepare(biased.data, CPU).decoder, torch.arange(600)
    zero, one = (decoder.inputs(nodes, torch.full((600,), g)) @ decoder.weight.T for g in (0, 1))
    effect = (one - zero).mean(0) * biased.data.x.std(0)
    assert (effect[PROXY] > 2).all()
    assert (effect[NOISE].abs() < 1).all()


def test_the_folded_feature_error_is_the_mean_squared_error(biased):
    data = with_sparse_features(biased.data)
    generator, content, x = (
        Generator(TrainingGraph.of(data)),
        torch.randn(600, 32),
        data.x.to_dense(),
    )
    x = (x - x.mean(0)) / x.std(0, correction=0)
    rebuilt = generator.features(torch.cat([content, torch.eye(2)[data.groups]], dim=1))
    found = generator._feature_error(generator.graph.whole(0), content) + x.square().mean()
    torch.testing.assert_close(found, mse_loss(rebuilt, x))


def test_a_view_mixes_in_the_generated_features(biased):
    model = GEAR(mixing=0.3, generator_epochs=2).prepare(biased.data, CPU)
    view = model.counterfactuals[0]
    generated = model.decoder.inputs(torch.arange(600), view.groups) @ model.decoder.weight.T
    generated = generated * view.x.std(0, correction=0) + view.x.mean(0)
    explicit = replace(view, x=0.7 * view.x + 0.3 * generated)
    torch.testing.assert_close(
        model.encode_counterfactual(view.whole(1)), model.encoder(explicit.whole(1))
    )


def test_alignment_halves_the_predictions_that_follow_the_group(without_proxies, flip_rate):
    rates = []
    for similarity in (0.6, 0.0):
        model = GEAR(similarity, mixing=0.0, edit_below=0.0, generator_epochs=1)
        model.fit_predict(without_proxies.data, CPU)
        rates.append(flip_rate(model))
    assert rates[0] < rates[1] / 2


def test_predictions_use_the_edges(biased):
    model = GEAR(generator_epochs=1, epochs=5)
    model.fit_predict(biased.data, CPU)
    bare = replace(model.graph, edges=Pattern.of_edges(torch.empty(2, 0, dtype=torch.long), 600))
    change = (model(model.graph.whole(1)) - model(bare.whole(1))).abs().amax(1)
    assert (change > 0.01).float().mean() > 0.9


def test_too_many_groups_are_refused_before_training(biased):
    data = replace(biased.data, groups=torch.arange(600) % 100, num_groups=100)
    with pytest.raises(InputError, match="at most 64"):
        GEAR().fit_predict(data, CPU)


def test_a_part_that_all_nodes_share_does_not_count_as_agreement(biased):
    model = GEAR(similarity=0.999, generator_epochs=1).prepare(biased.data, CPU)
    batch = next(iter(model.train_dataloader()))
    before = model.loss(batch)
    model.encoder.later[0].bias.data += 10
    assert model.loss(batch) > before / 2 > 0.01
