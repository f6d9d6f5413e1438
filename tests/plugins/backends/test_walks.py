from dataclasses import replace

import pytest
import torch
from biased_graph import CPU, biased_graph, hand_made, star
from torch.nn.functional import softplus

from faircover.plugins.backends.shared.sampling import TrainingGraph
from faircover.plugins.backends.walks import CrossWalk, FairWalk, proximity


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("fair", "leaves", "expected"),
    [
        (True, [0] * 9 + [1], [1 / 18] * 9 + [1 / 2]),
        (False, [0] * 9 + [1], [0.1] * 10),
        (True, [0] * 6 + [1] * 3 + [2], [1 / 18] * 6 + [1 / 9] * 3 + [1 / 3]),
    ],
)
def test_steps_from_the_centre_of_a_star(fair, leaves, expected):
    model = FairWalk(fair=fair).prepare(star(leaves))
    assert model.transitions(model.graph)[:10].tolist() == pytest.approx(expected)
    landed = model.walker.step(torch.zeros(20_000, dtype=torch.long))
    assert (landed.bincount()[1:] / 20_000).tolist() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("cls", "options", "low", "high"),
    [
        (FairWalk, {}, 0.3, 0.5),
        (FairWalk, {"fair": False}, 0.05, 0.15),
        (CrossWalk, {"crossing": 0.5}, 0.42, 0.52),
        (CrossWalk, {"crossing": 0.9}, 0.82, 0.92),
    ],
)
def test_share_of_trained_steps_that_change_group(biased, cls, options, low, high):
    consumed = []

    class Recording(cls):
        def training_step(self, walks, batch_idx):
            consumed.append(walks)
            return super().training_step(walks, batch_idx)

    Recording(epochs=1, width=8, **options).fit_predict(biased.data, CPU)
    groups = biased.data.groups[torch.cat(consumed)]
    assert groups.shape == (5 * 600, 20)
    assert low < (groups[:, 1:] != groups[:, :-1]).float().mean() < high


def test_one_group_gives_uniform_walks_along_edges():
    data = biased_graph(nodes=150).data
    model = FairWalk().prepare(replace(data, groups=torch.zeros_like(data.groups), num_groups=1))
    edges = model.graph.edges
    torch.testing.assert_close(
        model.transitions(model.graph), 1 / edges.counts[edges.rows].double()
    )
    walks, isolated = model.walker.walk(torch.arange(150), 20), edges.counts == 0
    steps = walks[~isolated, :-1] * 150 + walks[~isolated, 1:]
    assert torch.isin(steps, edges.rows * 150 + edges.columns).all()
    assert isolated.any()
    assert (walks[isolated] == walks[isolated, :1]).all()


def test_loss_is_the_mean_over_windows_and_negatives(biased):
    model = FairWalk(walk_length=5, context=3).prepare(biased.data)
    walk, z = torch.tensor([4, 9, 2, 9, 7]), model.table
    torch.manual_seed(1)
    negatives = torch.randint(600, (1, 2))[0]
    near = [softplus(-z[walk[a]] @ z[walk[a + k]]) for a in range(3) for k in (1, 2)]
    far = [softplus(z[walk[a]] @ z[u]) for a in range(3) for u in negatives]
    torch.manual_seed(1)
    torch.testing.assert_close(model.training_step(walk[None], 0), (sum(near) + sum(far)) / 6)


def test_walks_learn_from_the_edges_alone(biased):
    featureless = replace(biased.data, x=torch.empty(600, 0))
    probabilities = FairWalk(fair=False, width=16).fit_predict(featureless, CPU)
    majority = biased.labels[biased.pool].bincount().max() / len(biased.pool)
    assert biased.accuracy(probabilities) > majority + 0.1


@pytest.mark.parametrize("groups", [2, 3])
def test_crosswalk_rows_sum_to_one_and_cross_with_the_given_chance(groups):
    graph = TrainingGraph.of(biased_graph(groups=groups).data)
    chances, rows = CrossWalk(crossing=0.3).transitions(graph), graph.edges.rows
    crosses = graph.groups[rows] != graph.groups[graph.edges.columns]
    totals = rows.bincount(chances, minlength=600)
    torch.testing.assert_close(totals, (graph.edges.counts > 0).double())
    foreign = rows[crosses].bincount(minlength=600)
    mixed = (foreign > 0) & (foreign < graph.edges.counts)
    crossing = rows.bincount(chances * crosses, minlength=600)[mixed]
    torch.testing.assert_close(crossing, torch.full((int(mixed.sum()),), 0.3).double())


def test_crosswalk_drifts_towards_the_border_inside_a_group():
    graph = TrainingGraph.of(hand_made([(0, 1), (1, 2), (2, 3), (3, 4)], [0, 0, 0, 0, 1, 1]))
    expected = [0.001, 0.001, 0.001, 0.501, 1.001, 0.001]
    assert proximity(graph, 1).tolist() == pytest.approx(expected)
    edge = graph.edges.edge_index.T.tolist().index([2, 3])
    chances = CrossWalk(power=1, proximity_steps=1).transitions(graph)
    assert float(chances[edge]) == pytest.approx(0.501 / 0.502)
    assert (
        FairWalk().transitions(graph)[edge] == FairWalk(fair=False).transitions(graph)[edge] == 0.5
    )


def test_crosswalk_without_proximity_is_fairwalk(biased):
    graph = TrainingGraph.of(biased.data)
    torch.testing.assert_close(CrossWalk(power=0).transitions(graph), FairWalk().transitions(graph))
