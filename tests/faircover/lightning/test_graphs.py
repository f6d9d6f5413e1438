import pytest
import torch
from lightning_models import threshold, trainer, two_processes
from pytorch_lightning import LightningModule
from pytorch_lightning.callbacks import EarlyStopping
from simulated import warning_codes
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader, NodeLoader, RandomNodeLoader
from torch_geometric.nn import GraphConv, SAGEConv
from torch_geometric.sampler import BaseSampler, SamplerOutput

from faircover import ConformalPredictor, InputError, Score, Split, TrainingData, resolve
from faircover.core.registry import registry
from faircover.lightning import ConformalCallback, Nodes

NODES = torch.arange(400)
CALIBRATION, TEST = NODES[150:299], NODES[299:]


@pytest.fixture(scope="module")
def data():
    return resolve("dataset", "synthetic:nodes=400").load()


@pytest.fixture
def graph(data):
    return Data(
        data.x,
        data.edge_index,
        y=data.labels,
        group=data.groups.codes,
        train_mask=NODES < 100,
        val_mask=(NODES >= 100) & (NODES < 150),
        calibration_mask=torch.isin(NODES, CALIBRATION),
        test_mask=torch.isin(NODES, TEST),
    )


class Network(LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = SAGEConv(16, 4)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)

    def training_step(self, batch):
        return cross_entropy(self(batch.x, batch.edge_index), batch.y, reduction="none")[
            batch.train_mask
        ].mean()

    def validation_step(self, batch):
        self.log("loss", 1.0, batch_size=1)

    def test_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class OneHop(BaseSampler):
    def __init__(self, edge_index):
        self.edge_index = edge_index

    def sample_from_nodes(self, index):
        edges = torch.isin(self.edge_index[1], index.node).nonzero()[:, 0]
        others = self.edge_index[0, edges].unique()
        nodes = torch.cat([index.node, others[~torch.isin(others, index.node)]])
        local = torch.zeros_like(NODES).index_copy_(0, nodes, torch.arange(len(nodes)))
        ends = local[self.edge_index[:, edges]]
        return SamplerOutput(nodes, *ends, edges, metadata=(index.input_id, index.time))

    def sample_from_edges(self, index, neg_sampling=None):
        raise NotImplementedError


def sampled(graph, nodes):
    return NodeLoader(graph, OneHop(graph.edge_index), input_nodes=nodes, batch_size=32)


def report_by_hand(module, graph, score=None, **further):
    logits = module(graph.x, graph.edge_index).detach()
    inputs = {"ids": NODES, "edge_index": graph.edge_index, **further}
    columns = logits, graph.y, graph.group
    predictor = ConformalPredictor(score=score, logits=True)
    predictor.calibrate(*columns, nodes=CALIBRATION, **inputs)
    return predictor.audit(*columns, nodes=TEST, **inputs).to_dict()


@pytest.mark.parametrize("score", ["aps", "daps"])
@pytest.mark.parametrize("picks", [("calibration_mask", "test_mask"), (CALIBRATION, TEST)])
def test_a_whole_graph(tmp_path, graph, score, picks):
    loader, module = DataLoader([graph]), Network()
    conformal = ConformalCallback(ConformalPredictor(score=score), loader, Nodes(*picks, "group"))
    fitter = trainer(tmp_path, conformal)
    fitter.fit(module, loader, loader)
    fitter.test(module, loader, verbose=False)
    assert conformal.report.to_dict() == report_by_hand(module, graph, score)


class ByFeatureAndGroup(Score):
    needs_node_features = groups_at_prediction = True

    def __call__(self, rows):
        return (rows.graph.x[rows.nodes, 0] + rows.groups.codes)[:, None] / 9 - rows.probabilities


def test_a_score_gets_the_features_and_groups_of_the_batch(tmp_path, graph, monkeypatch):
    monkeypatch.setattr(registry, "_scripted", {})
    registry.add("score", "both", ByFeatureAndGroup)
    loader, module, read = DataLoader([graph]), Network(), Nodes(CALIBRATION, TEST, "group")
    conformal = ConformalCallback(ConformalPredictor(score="both"), loader, read)
    trainer(tmp_path, conformal).test(module, loader, verbose=False)
    expected = report_by_hand(module, graph, "both", node_features=graph.x)
    assert conformal.report.to_dict() == expected


@pytest.mark.parametrize("masks", [False, True])
def test_sampled_batches_give_their_seeds_only(tmp_path, graph, masks):
    read = Nodes("calibration_mask", TEST, "group") if masks else Nodes(groups="group")
    calibration, test = (sampled(graph, NODES if masks else part) for part in (CALIBRATION, TEST))
    conformal, module = ConformalCallback(ConformalPredictor(), calibration, read), Network()
    fitter = trainer(tmp_path, conformal, limit_val_batches=0)
    fitter.fit(module, sampled(graph, NODES[:100]))
    fitter.test(module, test, verbose=False)
    assert conformal.report.to_dict() == report_by_hand(module, graph)


@pytest.mark.parametrize("whole", [True, False])
def test_two_processes_count_each_node_once(tmp_path, graph, whole):
    read, module = Nodes("calibration_mask", "test_mask", "group"), Network()
    conformal = ConformalCallback(ConformalPredictor(), [graph], read)
    test = DataLoader([graph]) if whole else sampled(graph, TEST)
    trainer(tmp_path, conformal, **two_processes()).test(module, test, verbose=False)
    assert conformal.report.to_dict() == report_by_hand(module, graph)


@pytest.mark.parametrize("cut", [False, True], ids=["whole", "in random parts"])
@pytest.mark.parametrize(
    ("mask", "message"), [("val_mask", "50 of the 50 .* validation"), ("train_mask", "training")]
)
def test_masks_that_serve_in_the_fit_are_refused_before_it(tmp_path, graph, mask, message, cut):
    loader = RandomNodeLoader(graph, 3, shuffle=True) if cut else DataLoader([graph])
    conformal = ConformalCallback(ConformalPredictor(), [graph], Nodes(mask))
    fitter = trainer(tmp_path, conformal, EarlyStopping("loss"))
    with pytest.raises(InputError, match=message):
        fitter.fit(Network(), loader, loader)
    assert fitter.global_step == 0


def test_a_graph_in_random_parts_counts_each_node_once(tmp_path, graph):
    loader, module = RandomNodeLoader(graph, 3, shuffle=True), Network()
    read = Nodes("calibration_mask", "test_mask", "group")
    conformal = ConformalCallback(ConformalPredictor(), loader, read)
    fitter = trainer(tmp_path, conformal, EarlyStopping("loss"))
    fitter.fit(module, loader, loader)
    fitter.test(module, loader, verbose=False)
    assert conformal.predictor_for(module).summary().rows == len(CALIBRATION)
    assert (conformal.report.rows, conformal.report.warnings) == (len(TEST), [])
    copied = RandomNodeLoader(graph.clone(), 3, shuffle=True)
    with pytest.raises(InputError, match="100 of the 100 calibration rows are also training"):
        ConformalCallback(ConformalPredictor(), copied, Nodes("train_mask")).predictor_for(module)
    with pytest.raises(InputError, match="numbers the nodes anew"):
        ConformalCallback(ConformalPredictor(), loader, Nodes(NODES[:50])).predictor_for(module)


@pytest.mark.filterwarnings("ignore::faircover.core.errors.FaircoverWarning")
@pytest.mark.parametrize("kinds", [None, 1, 3], ids=["features", "none", "few kinds of node"])
def test_several_graphs_with_one_mask_raise_no_alarm(tmp_path, kinds):
    torch.manual_seed(0)

    def graphs():
        x = [
            torch.eye(16)[torch.randint(kinds, (30,))] if kinds else torch.randn(30, 16)
            for _ in range(6)
        ]
        labels, edges = torch.randint(4, (6, 30)), torch.randint(30, (6, 2, 90))
        marked = {"train_mask": NODES[:30] < 20}
        each = [
            Data(*parts[:2], y=parts[2], **marked) for parts in zip(x, edges, labels, strict=True)
        ]
        return DataLoader(each, 2)

    train, module = graphs(), Network()
    conformal = ConformalCallback(ConformalPredictor(), graphs(), Nodes("train_mask", "train_mask"))
    fitter = trainer(tmp_path, conformal, limit_val_batches=0)
    fitter.fit(module, train)
    fitter.test(module, graphs(), verbose=False)
    assert conformal.report.rows == 120
    with pytest.raises(InputError, match="120 of the 120 test rows are also training rows"):
        fitter.test(module, train, verbose=False)


def test_mistakes(graph):
    def calibrate(loader, read, score="aps"):
        ConformalCallback(ConformalPredictor(score=score), loader, read).predictor_for(Network())

    with pytest.raises(InputError, match="say which nodes of the graph are for calibration"):
        calibrate([graph], Nodes())
    with pytest.raises(InputError, match="no 'cal_mask'"):
        calibrate([graph], Nodes("cal_mask"))
    with pytest.raises(InputError, match="does not fit the graph"):
        calibrate([graph], Nodes(NODES + 1))
    with pytest.raises(InputError, match=r"write \[batch\]"):
        calibrate(graph, Nodes(CALIBRATION))
    with pytest.raises(InputError, match="come more than once"):
        calibrate([graph, graph], Nodes(CALIBRATION))
    with pytest.raises(InputError, match="whole graph in one batch"):
        calibrate(sampled(graph, CALIBRATION), Nodes(), "daps")


def backend(data):
    split = Split(NODES[:100], NODES[100:150], NODES[150:])
    return resolve("backend", "gcn:lr=0.5").prepare(TrainingData.from_split(data, split))


def test_a_backend_is_calibrated_on_the_weights_that_it_keeps(tmp_path, data):
    module = backend(data)
    conformal = ConformalCallback(ConformalPredictor(), module.loader(CALIBRATION, data.labels))
    trainer(tmp_path, conformal, max_epochs=20).fit(module)
    conformal._calibration = None  # so that the fit's own predictor must serve
    expected = ConformalPredictor().calibrate(
        module.probabilities(), data.labels, ids=NODES, nodes=CALIBRATION
    )
    assert threshold(conformal.predictor_for(module)) == pytest.approx(threshold(expected))


@pytest.mark.parametrize(
    ("first", "message"), [(98, "2 of the 302 .* training"), (149, "1 of the 251 .* validation")]
)
def test_a_backends_own_nodes_are_refused(tmp_path, data, first, message):
    module = backend(data)
    conformal = ConformalCallback(ConformalPredictor(), module.loader(NODES[first:], data.labels))
    fitter = trainer(tmp_path, conformal)
    with pytest.raises(InputError, match=message):
        fitter.fit(module)
    assert fitter.global_step == 0


class Weighted(Network):
    """``step`` says how training calls it."""

    def __init__(self, step):
        super().__init__()
        self.layer, self.step = GraphConv(16, 4), step

    def forward(self, x, edge_index, edge_weight=None):
        return self.layer(x, edge_index, edge_weight)

    def training_step(self, batch):
        return cross_entropy(self.step(self, batch)[batch.train_mask], batch.y[batch.train_mask])


class NeedsWeights(Weighted):
    def forward(self, x, edge_index, w):
        return super().forward(x, edge_index, w)


@pytest.fixture
def weighted(graph):
    weights = torch.rand(graph.num_edges, generator=torch.Generator().manual_seed(0))
    return graph.update({"edge_weight": weights, "strength": 1 - weights})


def threshold_of(logits, graph):
    predictor = ConformalPredictor(logits=True)
    predictor.calibrate(logits.detach(), graph.y, ids=NODES, nodes=CALIBRATION)
    return pytest.approx(threshold(predictor), abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        (Weighted, lambda m, b: m(b.x, b.edge_index, b.edge_weight)),
        (Weighted, lambda m, b: m(b.x, b.edge_index, edge_weight=b.strength)),
        (Weighted, lambda m, b: m(b.x, b.edge_index)),
        (Weighted, lambda m, b: m.layer(b.x, b.edge_index, b.edge_weight)),
        (NeedsWeights, lambda m, b: m(b.x, b.edge_index, b.strength)),
    ],
    ids=["given", "another attribute", "not given", "round forward", "required"],
)
def test_the_module_runs_as_it_was_trained(tmp_path, weighted, forget, kind, step):
    def callback():
        return ConformalCallback(ConformalPredictor(), [weighted], Nodes(CALIBRATION))

    conformal, module = callback(), kind(step)
    fitter = trainer(tmp_path, conformal, limit_val_batches=0)
    fitter.fit(module, DataLoader([weighted]))
    expected = threshold_of(step(module, weighted), weighted)
    assert threshold(conformal.predictor_for(module)) == expected
    assert not any(part._forward_pre_hooks for part in module.modules())
    fitter.save_checkpoint(tmp_path / "end.ckpt")
    forget()
    assert threshold(callback().predictor_for(module, tmp_path / "end.ckpt")) == expected


def test_an_input_that_training_was_not_seen_to_give_is_loud(weighted):
    def predictor(module, **options):
        read = Nodes(CALIBRATION, **options)
        return ConformalCallback(ConformalPredictor(), [weighted], read).predictor_for(module)

    module = Weighted(None)
    with pytest.raises(InputError, match="graph has edge_weight, strength: cannot tell"):
        predictor(module)
    for inputs in (("x", "edge_index"), ("x", "edge_index", "edge_weight")):
        expected = threshold_of(module(*(weighted[name] for name in inputs)), weighted)
        assert threshold(predictor(module, inputs=inputs)) == expected
    with pytest.raises(InputError, match="needs w, which the graph lacks"):
        predictor(NeedsWeights(None))


def test_an_input_that_training_computes_is_refused_after_one_step(tmp_path, weighted):
    conformal = ConformalCallback(ConformalPredictor(), [weighted], Nodes(CALIBRATION))
    fitter = trainer(tmp_path, conformal, limit_val_batches=0, max_epochs=5)
    with pytest.raises(InputError, match="edge_weight that is no attribute of the graph"):
        fitter.fit(
            Weighted(lambda m, b: m(b.x, b.edge_index, 2 * b.edge_weight)), DataLoader([weighted])
        )
    assert fitter.global_step == 1


def test_a_compiled_module_is_read_as_the_module(tmp_path, weighted):
    module = Weighted(lambda m, b: m(b.x, b.edge_index, b.strength))
    compiled = torch.compile(module, backend="eager")
    conformal = ConformalCallback(ConformalPredictor(), [weighted], Nodes(CALIBRATION))
    trainer(tmp_path, conformal, limit_val_batches=0).fit(compiled, DataLoader([weighted]))
    conformal._calibration = None  # so that the fit's own predictor must serve
    expected = threshold_of(
        module.layer(weighted.x, weighted.edge_index, weighted.strength), weighted
    )
    assert threshold(conformal.predictor_for(compiled)) == expected


def test_the_users_graph_is_not_moved(graph):
    class Moving(Network):
        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            return batch.apply(Tensor.double, "x")  # in place, as a move to a GPU is

    ConformalCallback(ConformalPredictor(), [graph], Nodes(CALIBRATION)).predictor_for(
        Moving().double()
    )
    assert graph.x.dtype == torch.float32


def test_weights_from_elsewhere_are_checked_against_the_training_mask(tmp_path, graph):
    def tested(*nodes, **options):
        conformal = ConformalCallback(ConformalPredictor(), [graph], Nodes(*nodes, **options))
        trainer(tmp_path, conformal).test(Network(), DataLoader([graph]), verbose=False)
        return conformal.report

    with pytest.raises(InputError, match=r"10 of the 209 calibration .* Nodes\(train=None\)"):
        tested(NODES[90:299], TEST)
    with pytest.raises(InputError, match="20 of the 20 test rows are also training rows, as the"):
        tested(CALIBRATION, NODES[:20])
    with pytest.raises(InputError, match="1 of the 102 test rows are also calibration rows"):
        tested(CALIBRATION, NODES[298:])
    assert tested(NODES[:299], TEST, train=None).rows == len(TEST)


def test_node_numbers_of_another_graph_raise_no_alarm(tmp_path, graph):
    module, other = Network(), graph.clone().update({"x": graph.x.flip(0)})
    conformal = ConformalCallback(ConformalPredictor(), [graph], Nodes(CALIBRATION))
    trainer(tmp_path, conformal, limit_val_batches=0).fit(module, DataLoader([graph]))
    later = ConformalCallback(ConformalPredictor(), [other], Nodes(NODES[:200]))
    assert not later.predictor_for(module).summary().warnings


def test_a_heterogeneous_graph_is_refused_before_training(tmp_path, graph):
    mixed = graph.to_heterogeneous()
    fitter = trainer(tmp_path, ConformalCallback(ConformalPredictor(), [mixed], Nodes(CALIBRATION)))
    with pytest.raises(InputError, match="cannot read a HeteroData"):
        fitter.fit(Network(), DataLoader([mixed]), DataLoader([mixed]))
    assert fitter.global_step == 0


def test_the_test_nodes_can_be_a_complete_population(tmp_path, graph):
    predictor = ConformalPredictor(0.1, "aps", "matched", "demographic_parity", 0.1)
    read = Nodes("calibration_mask", "test_mask", "group", unlabelled="test_mask")
    callback = ConformalCallback(predictor, [graph], read, unlabelled=[graph], complete=True)
    module, run = Network(), trainer(tmp_path, callback, max_epochs=30)
    with warning_codes() as codes:
        run.fit(module, DataLoader([graph]))
        run.test(module, DataLoader([graph]), verbose=False)
    assert "outside_population" not in codes
    summary = callback.predictor_for(module).summary()
    assert (summary.claim["gap"], summary.unlabelled_rows) == ("complete", len(TEST))
    gap = callback.report.metrics["demographic_parity"]["gap"]
    assert gap == pytest.approx(summary.counted_gap)
    assert gap <= 0.1 + 1e-12
    with pytest.raises(InputError, match="serve to bound a gap"):
        ConformalCallback(ConformalPredictor(), [graph], read, unlabelled=[graph])
