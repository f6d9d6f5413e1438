from dataclasses import replace

import pytest
import torch
from biased_graph import CPU, biased_graph

from faircover.plugins.backends.shared.sampling import TrainingGraph
from faircover.plugins.backends.shared.sparse import shuffled_products
from faircover.plugins.backends.uge import UGE, pair_weights, score_disparity


@pytest.mark.parametrize("groups", [2, 3])
def test_weights_make_every_pair_of_groups_equally_dense(groups):
    data = biased_graph(groups=groups).data
    first, second = data.groups[data.edge_index]
    weights = pair_weights(TrainingGraph.of(data))[first, second]
    sizes, density = data.groups.bincount(), len(weights) / (600 * 599)
    for a in range(groups):
        for b in range(groups):
            pairs = sizes[a] * (sizes[b] - int(a == b))
            found = weights[(first == a) & (second == b)].sum() / pairs
            assert float(found) == pytest.approx(density, rel=1e-4)
    assert float(weights.mean()) == pytest.approx(1)
    assert (weights[first != second] > 1).all()
    assert (weights[first == second] < 1).all()


def test_penalty_equals_brute_force_and_vanishes_for_equal_means():
    torch.manual_seed(0)
    z, groups = torch.randn(30, 4), torch.tensor([0] * 15 + [1] * 10 + [3] * 5)
    scores = z @ z.T
    gaps = [
        scores[groups == a][:, groups == b].mean() - scores.mean()
        for a in (0, 1, 3)
        for b in (0, 1, 3)
    ]
    torch.testing.assert_close(score_disparity(z, groups), torch.stack(gaps).square().mean())
    assert score_disparity(z.repeat(2, 1), torch.arange(60) // 30) < 1e-12


def test_negatives_are_uniform_over_the_nodes():
    torch.manual_seed(0)
    edges, z = TrainingGraph.of(biased_graph(nodes=60).data).edges, torch.randn(60, 3)
    scores, strangers = shuffled_products(edges, z)
    torch.testing.assert_close(scores, (z[edges.rows] * z[strangers]).sum(1))
    drawn = torch.cat([shuffled_products(edges, z)[1] for _ in range(1000)])
    assert (drawn.bincount() / len(drawn)).tolist() == pytest.approx([1 / 60] * 60, rel=0.2)


def distance_between_groups(data, settings=CPU, **options):
    model = UGE(epochs=100, **options)
    model.fit_predict(data, settings)
    z = model.eval().embedding()
    return float((z[data.groups == 0].mean(0) - z[data.groups == 1].mean(0)).square().sum())


def test_each_variant_draws_the_groups_together_and_both_most(biased):
    control = distance_between_groups(biased.data, variant="R", penalty=0.0)
    w, r, c = (distance_between_groups(biased.data, variant=variant) for variant in "WRC")
    assert max(w, r) < 0.6 * control
    assert c < min(w, r)


def test_sampled_batches_draw_the_groups_together_too(biased):
    settings = replace(CPU, batch_size=256)
    control = distance_between_groups(biased.data, settings, variant="R", penalty=0.0)
    assert distance_between_groups(biased.data, settings) < 0.3 * control
