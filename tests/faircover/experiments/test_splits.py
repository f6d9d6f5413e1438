from dataclasses import replace

import pytest
import torch
from simulated import most
from torch_geometric.data import Data

from faircover import Backend, InputError, Split, resolve, run
from faircover.experiments.splits import FALSE_ALARM, choose_split, randomness_warnings

NODES = resolve("dataset", "synthetic:nodes=1000").load()
PLACE = torch.randperm(1000, generator=torch.Generator().manual_seed(0))
MASKS = {"train_mask": PLACE < 300, "val_mask": PLACE // 100 == 3, "test_mask": PLACE >= 500}


def graph(**changes):
    parts = {"y": NODES.labels, "s": NODES.groups.codes} | MASKS | changes
    return Data(NODES.x, NODES.edge_index, **parts)


def spied(data, **arguments):
    """The report, and what the model was shown."""
    shown = []

    class Spy(Backend):
        def fit_predict(self, data, settings):
            shown.append(data)
            return data.x[:, :4].double().softmax(dim=1)

    return run(data, Spy(), groups="s", splits=30, **arguments), shown[0]


def test_masks_say_what_trains_and_the_test_mask_is_the_pool():
    report, shown = spied(graph(), split="masks")
    assert shown.train.equal(MASKS["train_mask"].nonzero()[:, 0])
    assert (shown.labels >= 0).equal(MASKS["train_mask"] | MASKS["val_mask"])
    assert (report.rows, report.split) == (500, {"train": 300, "validation": 100, "pool": 500})
    assert "split_not_random" not in report.warning_codes


def test_masks_that_are_not_asked_for_are_named_and_never_checked():
    report, _ = spied(graph(train_mask=torch.ones(1000, 20)))
    assert report.split["pool"] == 700
    assert "Not used: data.train_mask" in report.notes[-1]


def test_without_validation_nodes_some_training_nodes_validate():
    labels = NODES.labels.masked_fill(PLACE >= 990, -1)
    report, shown = spied(graph(val_mask=None, y=labels), split="masks")
    assert report.split == {"train": 240, "validation": 60, "pool": 490}
    assert (shown.labels >= 0).equal(MASKS["train_mask"])
    assert "10 nodes without a label" in " ".join(report.notes)


@pytest.mark.parametrize(
    "split",
    [
        (0.5, 0.25),
        "0.5/0.25/0.25",
        Split(*PLACE.tensor_split([500, 750])),
        Split(PLACE < 500, PLACE // 250 == 2, PLACE >= 750),
    ],
)
def test_shares_and_node_numbers(split):
    sizes = {part: len(nodes) for part, nodes in vars(choose_split(NODES, split, 0).split).items()}
    assert sizes == {"train": 500, "validation": 250, "pool": 250}


@pytest.mark.parametrize(
    ("changes", "split", "message"),
    [
        ({"val_mask": MASKS["test_mask"]}, "masks", "500 nodes in both validation and test"),
        ({"train_mask": PLACE >= 999}, "masks", "1 node in both training and test"),
        ({"train_mask": torch.ones(1000, 20)}, "masks", "choose one column"),
        ({"test_mask": torch.arange(1000)}, "masks", "true or false"),
        ({"test_mask": None}, "masks", "0 to test on"),
        (dict.fromkeys(MASKS), "masks", "has no masks"),
        ({}, "published", "no published split"),
        ({}, "mask", "must be random, masks"),
        ({}, (0.5, 0.25, 0.5), "sum to 1"),
        ({}, Split(*(PLACE + 1).tensor_split(3)), "from 0 to 999"),
    ],
)
def test_a_bad_split_is_refused(changes, split, message):
    with pytest.raises(InputError, match=message):
        spied(graph(**changes), split=split)


@pytest.mark.parametrize(
    ("order", "trait"),
    [
        (torch.arange(1000), "place in the order"),
        (NODES.labels + PLACE / 1000, "classes"),
        (NODES.groups.codes + PLACE / 1000, "groups"),
        (NODES.edge_index[0].bincount() + PLACE / 1000, "degrees"),
        (NODES.x[:, 5], "features"),
    ],
)
def test_a_pool_that_is_not_random_is_warned_of(order, trait):
    report, _ = spied(graph(), split=Split(*order.argsort().tensor_split([500, 700])))
    assert trait in report.warnings[report.warning_codes.index("split_not_random")]


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_random_pools_raise_no_alarm_even_with_rare_features():
    generator = torch.Generator().manual_seed(0)
    rare = (torch.rand(1000, 300, generator=generator) < 0.003).float().to_sparse_csr()
    pools = [torch.randperm(1000, generator=generator)[:100] for _ in range(60)]
    for data in (NODES, replace(NODES, x=rare)):
        assert sum(len(randomness_warnings(data, pool)) for pool in pools) <= most(60, FALSE_ALARM)


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize(
    ("name", "sizes", "first"),
    [
        ("german", [100, 250, 250], [6, 9, 11, 16]),
        ("bail:keep_time=true", [100, 4719, 4719], [76, 207, 531, 967]),
        ("credit", [6000, 7500, 7500], [10, 12, 17, 21]),
        ("nba", [100, 78, 135], [7, 12, 13, 14]),
    ],
)
def test_the_published_splits(name, sizes, first):
    data = resolve("dataset", name).load()
    chosen = choose_split(data, "published", seed=7)
    assert list(map(len, vars(chosen.split).values())) == sizes
    assert chosen.split.train[:4].tolist() == first
    assert not chosen.warnings
    assert ("TIME" in [c.name for c in data.encoding.features]) == ("keep_time" in name)
