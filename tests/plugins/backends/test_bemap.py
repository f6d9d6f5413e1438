from dataclasses import replace

import pytest
import torch
from biased_graph import CPU, biased_graph, hand_made, star

from faircover.plugins.backends.bemap import (
    BeMap,
    balance_scores,
    balanced_sample,
    neighbour_quotas,
)
from faircover.plugins.backends.shared.sampling import TrainingGraph


def heard_by_group(graph, batch):
    """How many nodes of each group each seed hears in one sample, itself included."""
    sample = balanced_sample(batch, neighbour_quotas(graph, 0.25), balance_scores(graph, 2))
    rows, columns = sample.pattern.edge_index[:, sample.weights > 0]
    cells = rows * graph.num_groups + batch.groups[columns]
    heard = cells.bincount(minlength=batch.size * graph.num_groups).view(batch.size, -1)
    assert torch.equal(heard.sum(1).float(), sample.degrees[: batch.size])
    return heard


@pytest.mark.parametrize("groups", [2, 3])
def test_a_mixed_neighbourhood_hears_its_groups_equally(groups):
    graph = TrainingGraph.of(biased_graph(groups=groups).data)
    batch = graph.sample(torch.arange(600).flip(0)[:400], 1)
    available = (graph.neighbour_counts() + torch.eye(groups)[graph.groups])[batch.seeds]
    mixed = (available > 0).sum(1) > 1
    rarest = available.where(available > 0, torch.inf).amin(1, keepdim=True)
    assert mixed.sum() > 200
    for _ in range(3):
        expected = rarest * (available > 0)
        assert torch.equal(heard_by_group(graph, batch)[mixed].float(), expected[mixed])


@pytest.mark.parametrize(
    ("leaves", "expected"),
    [
        ([0] * 9 + [1] * 3, [3, 3]),
        ([0] * 40, [11]),
        ([0] * 6, [5]),
        ([0] * 2, [3]),
        ([1] * 5, [1, 1]),
    ],
)
def test_what_the_centre_of_a_star_hears(leaves, expected):
    graph = TrainingGraph.of(star(leaves))
    assert heard_by_group(graph, graph.whole(1))[0].tolist() == expected


def test_balance_scores_count_walks_to_each_group(biased):
    closed = torch.eye(600)
    closed[tuple(biased.data.edge_index)] = 1
    walks = closed @ closed @ torch.eye(2)[biased.data.groups]
    expected = 1 / (1 + (walks[:, 0] - walks[:, 1]).abs())
    torch.testing.assert_close(balance_scores(TrainingGraph.of(biased.data), 2), expected)


def test_neighbours_are_drawn_in_proportion_to_their_scores():
    torch.manual_seed(0)
    pairs = [(centre, centre + leaf) for centre in range(0, 12_000, 3) for leaf in (1, 2)]
    graph = TrainingGraph.of(hand_made(pairs, [0, 1, 1] * 4000))
    batch, scores = graph.sample(torch.arange(0, 12_000, 3), 1), torch.tensor([1, 0.6, 0.2] * 4000)
    kept = balanced_sample(batch, neighbour_quotas(graph, 0.25), scores).weights.view(4000, 3)
    assert (kept.sum(1) == 2).all()
    assert float(kept[:, 1].mean()) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("batch_size", [None, 600])
def test_training_hears_fresh_subsets_and_evaluation_every_edge(biased, batch_size):
    seen = {True: [], False: []}

    def record(layer, arguments):
        seen[layer.training].append(arguments[1].weights > 0)

    class Watched(BeMap):
        def on_train_start(self):
            self.encoder.layers[0].register_forward_pre_hook(record)

    Watched(epochs=2).fit_predict(biased.data, replace(CPU, batch_size=batch_size))
    first, second = seen[True]
    assert 0.1 < first.float().mean() < 0.6
    assert not torch.equal(first, second)
    assert all(kept.all() for kept in seen[False])
    assert len(seen[False][-1]) == biased.data.edge_index.shape[1] + 600


def test_the_loss_sees_the_mean_logits_of_all_edges(biased, monkeypatch):
    """Or the intercept would suit the samples, and not the graph that is predicted."""
    model = BeMap().prepare(biased.data)
    batch = next(iter(model.train_dataloader()))
    monkeypatch.setattr("faircover.plugins.backends.bemap.cross_entropy", lambda logits, _: logits)
    seen = model.loss(batch)
    assert model.training
    whole = model.eval()(batch)
    torch.testing.assert_close(seen.mean(0), whole.mean(0))
    assert not torch.allclose(seen, whole, atol=0.01)
