from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from faircover.core.errors import FaircoverWarning, InputError
from faircover.files.columns.edges import Edges
from faircover.files.columns.node_features import gives_away, numbers_the_rows
from faircover.files.graphs import from_tables
from faircover.files.options import ReadOptions
from faircover.files.pyg import from_pyg

NODES = "id,age,pay,job,y\nann,old,1.5,cook,yes\nbo,young,,Cook,no\ncy,old,3.5,smith,\n"
PATH = [[0, 1, 1, 2], [1, 0, 2, 1]]


@pytest.fixture
def load(saved):
    def load(nodes=NODES, edges=None, **arguments):
        arguments = {"label": "y", "groups": ["age"], "id_column": "id"} | arguments
        edges = None if edges is None else saved(edges, "edges.txt")
        return from_tables(saved(nodes), edges=edges, **arguments)

    return load


def labelled(*labels):
    return "id,age,x,y\n" + "".join(f"n{i},old,{i},{label}\n" for i, label in enumerate(labels))


def test_a_table_alone(load):
    data = load()
    assert data.x.tolist() == [[0.75, 0], [0, 1], [1.75, 0]]
    assert (data.classes, data.labels.tolist()) == (("no", "yes"), [1, 0, -1])
    assert data.ids == ["ann", "bo", "cy"]
    assert data.edge_index.shape == (2, 0)
    assert data.notes[0] == "The sensitive column age is not a feature."


def test_features_can_be_kept_and_dropped(load):
    data = load(
        table(job=["cook", "Cook"] * 100), None, id_column=None, keep_sensitive=True, drop=["NOISE"]
    )
    assert data.x[:2].tolist() == [[1, 0, 1], [0, 1, 1]]
    assert "kept as a feature" in data.notes[0]


def test_row_numbers_are_no_features(load):
    data = load(",user_id,age,x,y\n0,7,old,1,a\n1,9,old,3,b\n", id_column=None)
    assert data.x.tolist() == [[0.5], [1.5]]
    assert data.notes[-1] == "Left out as ids: (column 1), user_id."


@pytest.mark.parametrize(
    "edges",
    [
        "source,target\nann,bo\nbo,cy\n",
        "ann,bo\ncy,bo\nbo,ann\nbo,bo\n",
        "Source;Target;weight\nann;bo;0,5\n bo ; cy ;1\n",
        "# Friends, 2024\nann\tbo\nbo\tcy\n",
        "Friends,\n,\nsource,target\nann,bo\nbo,cy\n",
        "ann  bo\nbo cy\n",
        ",source,target\n0,ann,bo\n1,bo,cy\n",
        "edge,to,from\n0,ann,bo\n1,bo,cy\n",
    ],
)
def test_edges_with_or_without_a_header(load, edges):
    assert load(edges=edges).edge_index.tolist() == PATH


@pytest.mark.parametrize("edges", ["0,1\n1,2\n", "src,dst\n0,1\n1,2\n", "0.0e+00 1.0e+00\n1 2\n"])
def test_edges_as_row_numbers(load, edges):
    assert load(edges=edges, id_column=None).edge_index.tolist() == PATH


def test_a_first_row_is_a_header_only_where_it_can_be_no_edge(load):
    with pytest.raises(InputError, match=r"line 1: 'di' and 'ed' are not ids.*source and target"):
        load(edges="di,ed\nann,bo\nbo,cy\n")
    assert load(edges="di,ed\n0,1\n1,2\n", id_column=None).edge_index.tolist() == PATH
    assert load(edges="a,b,w\nann,bo,1\nbo,cy,2\n", weight_column="w").edge_index.tolist() == PATH
    words = NODES.replace("ann", "from").replace("bo", "to")
    with pytest.raises(InputError, match=r"may be a header, or an edge.*source,target"):
        load(words, "from,to\nto,cy\n")
    assert load(words, "source,target\nfrom,to\nto,cy\n").edge_index.tolist() == PATH


def test_long_ids_keep_every_digit(tmp_path):
    ids = [2**62, 2**62 + 1, 2**62 + 2]
    nodes = pl.DataFrame({"id": ids, "g": [0, 1, 0], "x": [1.0, None, 2], "y": [0.0, 1, None]})
    nodes.write_parquet(tmp_path / "n.parquet")
    edges = pl.DataFrame({"a": ids[:2], "b": ids[1:]})
    edges.write_parquet(tmp_path / "e.parquet")
    edges.write_csv(tmp_path / "e.csv", include_header=False)
    for name in ("e.parquet", "e.csv"):
        data = from_tables(
            tmp_path / "n.parquet", label="y", groups=["g"], edges=tmp_path / name, id_column="id"
        )
        assert data.edge_index.tolist() == PATH
        assert (data.classes, data.labels.tolist()) == (("0", "1"), [0, 1, -1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edges": "ann,di\nann,bo\n"}, "line 1: 'di' is not an id"),
        ({"edges": "7,8\nann,bo\n"}, "line 1: '7' is not an id"),
        ({"edges": "ann,\nann,bo\n"}, "line 1: one end of the edge is empty"),
        ({"edges": "from,to\nann,bo\n", "id_column": None}, "line 2: 'ann' .* with --id"),
        ({"edges": "0,1\n1,3\n", "id_column": None}, "line 2: '3' is not a row number from 0 to 2"),
        ({"edges": "from,to\n"}, "no edges"),
        ({"nodes": NODES.replace("cy", "ann")}, "line 4: the id 'ann' is on line 2 too"),
        ({"nodes": NODES.replace("cy", "")}, "line 4: the id 'id' is empty"),
        ({"nodes": NODES.replace("young", "")}, "line 3: the value of 'age' is missing"),
        ({"nodes": labelled("a", "a")}, "needs two classes, but has a"),
        ({"nodes": labelled(*range(60))}, "60 values in 60 rows"),
        ({"groups": ["y"]}, "both the label and a group"),
        ({"drop": ["pay", "job"]}, "no column is left"),
    ],
)
def test_bad_input_is_named(load, arguments, message):
    with pytest.raises(InputError, match=message):
        load(**arguments)


@pytest.mark.parametrize(
    "labels", [(0, "1.0", "NA"), ("no", "yes", "NA"), ("a", "b", "NULL"), ("a", "b", "-1")]
)
def test_a_marker_of_no_label_is_no_class(load, labels):
    assert load(labelled(*labels)).labels.tolist() == [0, 1, -1]


@pytest.mark.parametrize(("labels", "word"), [((0, 1, "-1.0"), "-1"), (("APAC", "EU", "NA"), "NA")])
def test_a_label_that_may_be_a_class_or_missing_is_refused_until_it_is_said(load, labels, word):
    with pytest.raises(InputError, match=f"--missing={word} or --not-missing={word}"):
        load(labelled(*labels))
    assert load(labelled(*labels), options=ReadOptions(missing=word)).labels.tolist() == [0, 1, -1]
    data = load(labelled(*labels), options=ReadOptions(not_missing=word))
    assert (len(data.classes), data.classes[data.labels[2]]) == (3, word)


def test_minus_one_and_one_are_two_classes(load):
    data = load(labelled(-1, 1))
    assert [data.classes[label] for label in data.labels] == ["-1", "1"]


def test_spellings_of_a_class_meet(load):
    with pytest.warns(FaircoverWarning, match="one class 'yes'"):
        assert load(labelled("yes", "yes", "YES", "no")).labels.tolist() == [1, 1, 1, 0]


def graph(**changes):
    parts = {"x": torch.eye(3), "y": torch.tensor([0, 1, -1]), "sex": torch.tensor([0, 1, 1])}
    return parts | {"edge_index": torch.tensor([[0, 2, 2], [1, 1, 2]])} | changes


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_a_pyg_graph():
    from torch_geometric.data import Data

    data = from_pyg(Data(**graph(x=torch.eye(3).to_sparse())), "sex", classes=["no", "yes"])
    assert data.edge_index.tolist() == PATH
    assert data.x.layout == torch.sparse_csr
    assert (data.classes, data.groups.grouping.columns) == (("no", "yes"), ("sex",))
    table = from_pyg(Data(**graph(edge_index=None)), ["f", "m", "f"])
    assert (table.edge_index.shape, table.groups.names) == ((2, 0), ("f", "m"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": None}, "data.x must be a tensor"),
        ({"x": torch.tensor([[0], [torch.nan], [0]])}, "data.x, row 1"),
        ({"y": torch.tensor([0, 1, 0.5])}, "data.y, row 2"),
        ({"y": torch.eye(3)}, "one class a node"),
        ({"edge_index": torch.tensor([[0], [3]])}, "from 0 to 2"),
        ({"sex": torch.tensor([0, 1])}, "groups has 2 rows"),
    ],
)
def test_a_bad_pyg_graph_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        from_pyg(SimpleNamespace(**graph(**changes)), "sex")


def table(**columns):
    """200 nodes, sorted by label, with these columns beside one of noise."""
    noise = np.random.default_rng(0).normal(size=200).round(3)
    base = {"age": ["old", "young"] * 100, "noise": noise, "y": np.arange(200) // 100}
    return pl.DataFrame(base | columns).write_csv()


SHUFFLED = np.random.default_rng(1).permutation(200)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(1, 201),
        np.arange(200)[::-1] * 10 + 5000,
        SHUFFLED,
        np.sort(np.random.default_rng(0).choice(700, 200, replace=False)),
        np.linspace(0, 1, 200).round(5),
        [*range(199), None],
    ],
    ids=["from 1", "falling steps", "shuffled", "filtered", "scaled", "one missing"],
)
def test_row_numbers_are_left_out_whatever_their_name(load, values):
    data = load(table(X=values), id_column=None)
    assert (data.x.shape[1], data.notes[-1]) == (1, "Left out as ids: X.")
    assert load(table(X=values), id_column=None, keep=["x"]).x.shape[1] > 1


def test_measurements_are_not_taken_for_row_numbers():
    rng = np.random.default_rng(0)
    for rows in (20, 50, 1000):
        for spread in (rows, 3 * rows, rows**2 // 10, rows**2, 10**12):
            draws = rng.integers(spread, size=(40, rows))
            assert not any(numbers_the_rows(np.sort(draw)) for draw in draws)
        assert not numbers_the_rows(np.sort(rng.random(rows)))


SERIAL = np.sort(SHUFFLED**3 + 10**6)


@pytest.mark.parametrize("values", [SERIAL, SERIAL[::-1] / 7])
def test_serial_numbers_of_rows_sorted_by_label_are_refused(load, values):
    with pytest.raises(InputError, match=r"sorted by label, and 'serial'.*--drop.*--keep"):
        load(table(serial=values), id_column=None)
    assert load(table(serial=values), id_column=None, keep=["serial"]).x.shape[1] == 2
    assert load(table(serial=values, y=SHUFFLED % 2), id_column=None).x.shape[1] == 2


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize(
    ("values", "order"),
    [((np.arange(200) - 99.5) / 57.7, SHUFFLED), (SERIAL, np.arange(200))],
    ids=["numbered, then shuffled", "with gaps"],
)
def test_a_pyg_feature_that_numbers_sorted_nodes_is_refused(values, order):
    x, y = torch.randn(200, 3), (torch.arange(200) // 50)[order]
    x[:, 2] = torch.from_numpy(values[order])
    for features in (x, x.to_sparse()):
        with pytest.raises(InputError, match=r"column 2 of data.x.*keep=\[2\]"):
            from_pyg(SimpleNamespace(x=features, y=y), y)
    assert from_pyg(SimpleNamespace(x=x, y=y), y, keep=[2]).x.equal(x)
    assert from_pyg(SimpleNamespace(x=x, y=y[SHUFFLED]), y).x.equal(x)


@pytest.mark.parametrize("rows", [30, 100, 1000])
def test_real_features_are_hardly_ever_refused(rows):
    """Sorted by a feature that predicts 85% of the labels; its ranks; and harmless row numbers."""
    rng, refused = np.random.default_rng(0), np.zeros(3)
    for _ in range(1000):
        income = rng.normal(size=rows)
        labels, order = (income + rng.normal(0, 0.5, rows) > 0).astype(int), income.argsort()
        refused += [
            gives_away(income[order], labels[order]),
            gives_away(order.argsort(), labels),
            gives_away(np.arange(rows), labels),
        ]
    assert refused.max() <= 1


@pytest.mark.parametrize(
    ("ids", "drop"), [(SHUFFLED, []), (SHUFFLED, ["new_id"]), (np.arange(1, 201), [])]
)
def test_edges_that_fit_an_id_column_are_refused(load, ids, drop):
    edges = "".join(f"{node},{node + 1}\n" for node in range(1, 150))
    with pytest.raises(InputError, match=r"column new_id.*--id"):
        load(table(new_id=ids), edges, id_column=None, drop=drop)
    load(table(new_id=ids), edges, id_column="new_id")


@pytest.mark.parametrize("ids", [np.arange(200), np.arange(1, 201), SHUFFLED + 1000])
def test_row_numbers_that_fit_no_other_reading_raise_no_alarm(load, ids):
    edges = "".join(f"{node},{node + 1}\n" for node in range(150))
    assert load(table(number=ids), edges, id_column=None).edge_index.shape == (2, 300)


@pytest.mark.parametrize(
    ("edges", "column"),
    [
        ("source,target,Weight\nann,bo,0.5\ncy,bo,2\n", "weight"),
        ("w;to;from\n0,5;ann;bo\n2;cy;bo\n", "w"),
        ("ann bo 0.5\ncy bo 2\n", "3"),
    ],
)
def test_edge_weights_are_read_or_named(load, edges, column):
    assert load(edges=edges, weight_column=column).edge_weight.tolist() == [0.5, 0.5, 2, 2]
    ignored = load(edges=edges)
    assert ignored.edge_weight is None
    assert ignored.notes[-1].startswith("Not used in the edges")


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("source,target,w\nann,bo,1\ncy,bo,\n", "line 3: the edge's weight"),
        ("source,target,w\nann,bo,heavy\n", "line 2: the edge's weight"),
        ("source,target\nann,bo\n", "no column 'w'"),
    ],
)
def test_bad_weights_are_named(load, edges, message):
    with pytest.raises(InputError, match=message):
        load(edges=edges, weight_column="w")


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(1, 3)), min_size=1))
def test_each_edge_has_the_mean_of_its_weights_and_each_change_a_note(listed):
    sources, targets, weights = np.array(listed).T
    edges = Edges.of(sources, targets, 5, weights.astype(float))
    given = {
        (a, b): [w for s, t, w in listed if {s, t} == {a, b}] for a, b in edges.index.T.tolist()
    }
    assert edges.weights.tolist() == pytest.approx([np.mean(own) for own in given.values()])
    pairs, notes = [(s, t) for s, t, _ in listed if s != t], " ".join(edges.notes)
    assert ("one way" in notes) == any((t, s) not in pairs for s, t in pairs)
    assert ("self-loop" in notes) == (len(pairs) < len(listed))
    assert ("repeated" in notes) == (len(set(pairs)) < len(pairs))
    assert ("mean" in notes) == any(len(set(own)) > 1 for own in given.values())


def test_what_a_pyg_graph_holds_is_used_or_named():
    from torch_geometric.data import Data, HeteroData

    plain = from_pyg(Data(**graph(edge_index=torch.tensor(PATH))), "sex")
    assert len(plain.notes) == 1
    extra = {"edge_weight": torch.tensor([2.0, 3, 9]), "edge_attr": torch.eye(3)}
    data = from_pyg(Data(**graph(**extra)), "sex")
    assert data.edge_weight.tolist() == [2, 2, 3, 3]
    assert "2 of 2 were given one way" in data.notes[1]
    assert data.notes[2:] == ("Left out: 1 self-loop.", "Not used: data.edge_attr.")
    with pytest.raises(InputError, match="HeteroData"):
        from_pyg(HeteroData(user=graph()), "sex")


def test_a_split_column_is_no_feature(load):
    parts = ["Train", "valid", "test", None] * 50
    data = load(table(part=parts), id_column=None, split_column="part")
    masks = (data.split.train, data.split.validation, data.split.pool)
    assert (data.x.shape[1], [int(mask.nonzero()[0]) for mask in masks]) == (1, [0, 1, 2])
    assert "part looks like a split" in load(table(part=parts), id_column=None).notes[-1]
    with pytest.raises(InputError, match="line 3: 'tset' in 'part'"):
        load(table(part=["train", "tset"] * 100), id_column=None, split_column="part")
