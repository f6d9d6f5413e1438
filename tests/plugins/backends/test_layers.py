from dataclasses import replace

import pytest
import torch
from biased_graph import biased_graph, with_sparse_features
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from faircover.plugins.backends.shared.layers import GATLayer, GCNLayer, SAGELayer
from faircover.plugins.backends.shared.sampling import TrainingGraph


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("outputs", [2, 40])
@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [(GCNLayer, GCNConv, {}), (SAGELayer, SAGEConv, {}), (GATLayer, GATConv, {"heads": 3})],
)
def test_outputs_and_gradients_equal_pygs(ours, theirs, options, outputs, sparse):
    torch.manual_seed(0)
    data = biased_graph(nodes=150).data
    assert len(data.edge_index.unique()) < 150, "some nodes should be isolated"
    data = with_sparse_features(data) if sparse else data
    layer, reference = ours(12, outputs, **options), theirs(12, outputs, **options)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    reference.load_state_dict(layer.state_dict())
    batch = TrainingGraph.of(data).sample(data.train, 1)

    found = layer(batch.x, batch.adjacency, batch.size)
    expected = reference(data.x.to_dense(), data.edge_index)[data.train]
    torch.testing.assert_close(found, expected)
    (found.square().mean() + expected.square().mean()).backward()
    for own, other in zip(layer.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(own.grad, other.grad)


def test_mean_aggregation_weighs_a_node_and_its_neighbours_alike(biased):
    batch = TrainingGraph.of(replace(biased.data, x=torch.ones(600, 1))).whole(1)
    layer = GCNLayer(1, 1, mean=True)
    torch.testing.assert_close(
        layer(batch.x, batch.adjacency, 600), layer.lin.weight.expand(600, 1)
    )
