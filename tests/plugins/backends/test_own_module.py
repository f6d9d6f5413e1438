from copy import deepcopy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from biased_graph import CPU, biased_graph, with_sparse_features
from lightning_models import trainer
from torch import nn
from torch_geometric.nn import GCN, MLP, GCNConv, GraphConv, GraphSAGE

from faircover import InputError, TrainingData, resolve
from faircover.plugin_api import ModuleBackend

DATA = biased_graph(nodes=200).data
WEIGHTS = 3 * torch.rand(DATA.edge_index.shape[1], generator=torch.Generator().manual_seed(0))
WEIGHTED = replace(DATA, edge_weight=WEIGHTS)


def sage(**options):
    return GraphSAGE(-1, 16, 2, 3, **options)


def train(module, data=DATA, settings=CPU, **options):
    return ModuleBackend(module, **{"epochs": 4} | options).fit_predict(data, settings)


class Net(nn.Module):
    """One convolution, and any last step."""

    def __init__(self, ending=lambda z: z, outputs=3, cached=False):
        super().__init__()
        self.convolution, self.ending = GCNConv(12, outputs, cached=cached), ending

    def forward(self, x, edge_index, edge_weight=None):
        return self.ending(self.convolution(x, edge_index, edge_weight))


class OfData(Net):
    def forward(self, data):
        return super().forward(data.x, data.edge_index, data.edge_weight)


class NeedsWeights(Net):
    def forward(self, x, edges, weights):
        assert weights is not None
        return super().forward(x, edges, weights)


class NeedsMore(Net):
    def forward(self, x, edge_index, edge_attr):
        raise AssertionError


def test_pygs_graphsage_is_as_accurate_as_the_built_in(biased):
    ours = resolve("backend", "graphsage:epochs=60").fit_predict(biased.data, CPU)
    theirs = train(GraphSAGE(12, 64, 2, 3, dropout=0.5), biased.data, epochs=60)
    # One standard error of the difference on 420 nodes is about 0.015.
    assert biased.accuracy(theirs) == pytest.approx(biased.accuracy(ours), abs=0.03)


@pytest.mark.parametrize(
    "module",
    [sage(), Net(), sage, lambda features, classes: GraphSAGE(features, 16, 2, classes)],
    ids=["lazy", "instance", "factory", "factory of sizes"],
)
def test_the_seed_alone_decides(module):
    first = train(module)
    torch.manual_seed(5)
    state = torch.get_rng_state()
    assert torch.equal(train(module), first)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.allclose(train(module, settings=replace(CPU, seed=1)), first, atol=1e-3)


def test_the_users_module_is_unchanged_and_its_weights_count_only_if_kept_or_frozen():
    module, other = Net(), Net()
    before = deepcopy(module.state_dict())
    for source in (module, lambda: module):
        train(source)
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(train(module), train(other))
    assert not torch.equal(train(module, reset=False), train(other, reset=False))
    module.convolution.lin.requires_grad_(False)
    backend = ModuleBackend(module, epochs=2)
    backend.fit_predict(DATA, CPU)
    assert torch.equal(backend.network.convolution.lin.weight, module.convolution.lin.weight)


@pytest.mark.parametrize("data", [DATA, WEIGHTED], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "module", [Net(partial(torch.log_softmax, dim=1)), Net(cached=True), OfData(), NeedsWeights()]
)
def test_each_form_trains_alike(module, data):
    torch.testing.assert_close(train(module, data), train(Net(), data), atol=1e-5, rtol=0)


def test_a_compiled_module_and_an_output_that_has_logits_train_alike():
    compiled, expected = torch.compile(OfData(), backend="eager"), train(Net(), WEIGHTED)
    assert ModuleBackend(compiled).title == "OfData"
    for module in (compiled, Net(lambda z: SimpleNamespace(logits=z))):
        torch.testing.assert_close(train(module, WEIGHTED), expected, atol=1e-5, rtol=0)
    assert train(lambda: torch.compile(OfData(), backend="eager")).equal(train(OfData))


def test_the_result_is_the_networks_own_with_weighted_one_way_edges():
    forward = DATA.edge_index[0] < DATA.edge_index[1]
    data = replace(DATA, edge_index=DATA.edge_index[:, forward], edge_weight=WEIGHTS[forward])
    backend = ModuleBackend(Net(), epochs=3)
    found = backend.fit_predict(data, CPU)
    expected = backend.network(data.x, data.edge_index, data.edge_weight).softmax(dim=1)
    torch.testing.assert_close(found.float(), expected)


def test_it_says_whether_the_module_gets_the_weights():
    modules = [Net(), lambda features, classes: GCN(features, 8, 2, classes), sage, MLP([12, 3])]
    assert [ModuleBackend(m).uses_edge_weight for m in modules] == [True, True, False, False]


def test_the_best_epoch_is_kept_with_its_batch_statistics():
    backend = ModuleBackend(MLP([12, 64, 3]), epochs=40, lr=0.05)
    table = replace(DATA, edge_index=DATA.edge_index[:, :0])
    found = backend.fit_predict(table, CPU)[DATA.validation]
    loss = nn.functional.nll_loss(found.log(), DATA.labels[DATA.validation])
    assert float(loss) == pytest.approx(backend._kept.selection, abs=1e-5)
    assert backend.network.norms[0].module.num_batches_tracked < 40


@pytest.mark.parametrize("sparse", [False, True])
def test_sparse_features(sparse):
    data = with_sparse_features(DATA)
    expected = train(Net(), replace(data, x=data.x.to_dense()))
    torch.testing.assert_close(train(Net(), data, sparse=sparse), expected, atol=1e-5, rtol=0)


def test_one_logit_serves_two_classes(biased):
    data = replace(biased.data, labels=biased.data.labels.clamp(max=1), num_classes=2)
    found = train(Net(outputs=1), data, epochs=40, lr=0.1)
    assert (found.argmax(1) == biased.labels.clamp(max=1)).float().mean() > 0.75


def test_an_unlimited_sample_trains_as_the_whole_graph_does():
    module, settings = GraphConv(12, 3, "mean"), replace(CPU, batch_size=200, fan_out=-1)
    found = train(module, WEIGHTED, settings, hops=1)
    torch.testing.assert_close(found, train(module, WEIGHTED), atol=1e-5, rtol=0)


def test_a_sample_has_the_graphs_own_edges_and_weights():
    backend = ModuleBackend(Net(), hops=2).prepare(WEIGHTED, replace(CPU, batch_size=8, fan_out=2))
    batch = next(iter(backend.train_dataloader()))
    _, edge_index, weights = backend._sampled(batch)
    dense = torch.zeros(200, 200).index_put_(tuple(DATA.edge_index), WEIGHTS)
    assert edge_index[1].bincount().max() == 2
    torch.testing.assert_close(weights, dense[tuple(batch.nodes[edge_index])])


@pytest.mark.parametrize("module", [sage(norm="batch"), Net(cached=True)])
def test_weights_serve_a_grown_graph(module):
    backend = ModuleBackend(module, epochs=3)
    expected = backend.fit_predict(DATA, CPU)
    edge_index = torch.cat([DATA.edge_index, DATA.edge_index + 200], dim=1)
    grown = TrainingData.unlabelled(DATA.x.repeat(2, 1), edge_index, 3, 2)
    found = ModuleBackend(module).predict(backend.weights(), grown)
    torch.testing.assert_close(found, expected.repeat(2, 1), atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("ignore:::pytorch_lightning")
@pytest.mark.parametrize("precision", ["64-true", "bf16-mixed"])
def test_a_trainer_of_ones_own_and_its_checkpoint(tmp_path, precision):
    model = ModuleBackend(lambda: GCN(-1, 8, 2, 3, cached=True)).prepare(WEIGHTED)
    fitter = trainer(tmp_path, precision=precision)
    fitter.validate(model, verbose=False)
    fitter.fit(model)
    fitter.save_checkpoint(tmp_path / "end.ckpt")
    loaded = ModuleBackend.load_from_checkpoint(
        tmp_path / "end.ckpt", weights_only=True, module=GCN(-1, 8, 2, 3)
    )
    found = loaded.probabilities(WEIGHTED)
    torch.testing.assert_close(found, model.probabilities(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("module", "change", "message"),
    [
        ("gcn", {}, "must be a torch.nn.Module"),
        (GraphSAGE, {}, "needs in_channels, hidden_channels, num_layers"),
        (lambda: 3, {}, "must return a torch.nn.Module"),
        (NeedsMore(), {}, "needs edge_attr"),
        (nn.Identity(), {}, "no parameters"),
        (Net(outputs=5), {}, r"3 classes, not the shape \(200, 5\)"),
        (Net(lambda z: (z, z)), {}, "one tensor of logits, not a tuple"),
        (Net(partial(torch.softmax, dim=1)), {}, "returns probabilities"),
        (GraphSAGE(7, 4, 2, 3), {}, "GraphSAGE failed on a graph of 200 nodes and 12 features"),
        (Net(), {"batch_size": 8}, "hops=2"),
        (Net(), {"devices": 2}, "hops=2"),
    ],
)
def test_mistakes_are_named_before_training(module, change, message):
    settings = replace(CPU, progress=lambda *update: pytest.fail("it trained"), **change)
    with pytest.raises(InputError, match=message):
        train(module, settings=settings)
