import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from faircover.core.errors import InputError
from faircover.plugins.datasets.shared.edges import undirected
from faircover.plugins.datasets.shared.features import MAX_CATEGORIES, encode, fit_encoding


def encode_features(table):
    encoding, notes = fit_encoding(table)
    return encode(table, encoding), notes


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6))))
def test_edges_are_symmetric_sorted_and_simple(pairs):
    expected = sorted({edge for a, b in pairs if a != b for edge in ((a, b), (b, a))})
    edges = undirected([a for a, _ in pairs], [b for _, b in pairs], 7)
    assert list(map(tuple, edges.T.tolist())) == expected


@given(st.lists(st.none() | st.floats(), min_size=1, max_size=20))
def test_features_are_finite_whatever_the_numbers(values):
    x, _ = encode_features(pl.DataFrame({"a": [*values, 1.0]}, {"a": pl.Float64}))
    assert x.isfinite().all()


def test_missing_values_are_imputed_and_flagged():
    table = pl.DataFrame({"pay": [1, None, 3] * 9, "job": ["b", None, "a"] * 9})
    x, notes = encode_features(table)
    assert x[:3].tolist() == [[-1, 0, 0, 0, 1], [0, 1, 1, 0, 0], [1, 0, 0, 1, 0]]
    assert notes == ["Missing numbers were replaced by the mean, and flagged: pay."]


def test_categories_of_under_five_rows_are_one():
    table = pl.DataFrame({"job": ["cook"] * 5 + ["vet"] * 4 + ["falconer"]})
    assert fit_encoding(table)[0][0].values == ("cook",)
    assert encode_features(table)[0][:, 0].tolist() == [1] * 5 + [0] * 5


@pytest.mark.parametrize("others", [[None] * 50, [70_000] * 2, [0] * 500, [*range(500)]])
def test_a_columns_mean_and_deviation_do_not_give_one_rows_value(others):
    one, other = (fit_encoding(pl.DataFrame({"pay": [v, *others]}))[0] for v in (98_765, 99_123))
    assert one == other


def test_text_does_not_explode():
    rows = range(2000)
    table = pl.DataFrame({"name": [f"n{i}" for i in rows], "town": [f"t{i % 400}" for i in rows]})
    x, notes = encode_features(table)
    assert (x.shape, x.dtype) == ((2000, MAX_CATEGORIES), torch.float32)
    assert [note.split()[-1] for note in notes] == ["town.", "name."]


def test_a_table_needs_a_feature():
    with pytest.raises(InputError, match="no column is left"):
        encode_features(pl.DataFrame())
