import pytest
import torch
from biased_graph import CPU, biased_graph, with_sparse_features

from faircover.plugins.backends.nifty import NIFTY
from faircover.plugins.backends.shared.classifier import cross_entropy


@pytest.fixture(scope="module")
def fitted(without_proxies):
    model = NIFTY(edge_drop=0.1)
    model.fit_predict(without_proxies.data, CPU)
    return model


@pytest.mark.parametrize("groups", [2, 3])
def test_views_change_every_group_and_drop_fresh_edges(groups):
    torch.manual_seed(0)
    model = NIFTY(edge_drop=0.3).prepare(biased_graph(groups=groups).data)
    batch = model.graph.whole(1)
    (first, second), (later, _) = model.views(batch), model.views(batch)
    assert torch.equal(first.groups, batch.groups)
    assert (second.groups != batch.groups).all()
    assert len(second.groups[batch.groups == 0].unique()) == groups - 1
    for view in (first, second):
        kept = view.adjacency.weights > 0
        assert float(kept[~batch.adjacency.is_loop].float().mean()) == pytest.approx(0.7, abs=0.03)
        assert kept[batch.adjacency.is_loop].all()
        pairs = batch.adjacency.pattern.edge_index[:, kept]
        assert torch.equal(pairs.unique(dim=1), pairs.flip(0).unique(dim=1))
    assert not torch.equal(first.adjacency.weights, later.adjacency.weights)


def test_noise_is_one_number_on_a_share_of_the_columns(biased):
    torch.manual_seed(0)
    model = NIFTY(feature_noise=0.25).prepare(biased.data)
    batch = model.graph.sample(biased.data.train[:1], 1)
    noise = torch.stack([model.views(batch)[0].noise for _ in range(300)])
    assert float((noise != 0).float().mean()) == pytest.approx(0.25, abs=0.03)
    assert max(len(row[row != 0].unique()) for row in noise) == 1


def test_the_encoder_reads_standardised_sparse_features_and_the_group(biased):
    data = with_sparse_features(biased.data)
    model = NIFTY(layers=1).prepare(data)
    batch, encoder, x = model.graph.whole(1), model.encoder, data.x.to_dense()
    inputs = torch.cat([(x - x.mean(0)) / x.std(0, correction=0), torch.eye(2)[data.groups]], 1)
    expected = batch.adjacency.symmetric @ (inputs @ torch.cat(encoder.weights(), dim=1).T)
    torch.testing.assert_close(encoder(batch), expected)


def test_the_trained_convolution_has_norm_one(fitted):
    encoder = fitted.encoder
    for weight in (torch.cat(encoder.weights(), dim=1), encoder._weight(encoder.later[0])):
        assert float(torch.linalg.matrix_norm(weight.detach(), 2)) == pytest.approx(1, abs=0.05)


def test_predictions_survive_a_change_of_group_unlike_without_views(
    fitted, without_proxies, flip_rate
):
    class WithoutViews(NIFTY):
        def loss(self, batch, views=None):
            return cross_entropy(self(batch), batch.labels)

        def selection(self, validation):  # as long a training as NIFTY's own loss picks
            return torch.tensor(-float(self.current_epoch))

    control = WithoutViews()
    control.fit_predict(without_proxies.data, CPU)
    assert flip_rate(fitted) < 0.05
    assert flip_rate(control) > 2 * flip_rate(fitted)
