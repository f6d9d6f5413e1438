import pytest
import torch
from torch.autograd import gradcheck

from faircover.plugins.backends.shared.layers import unit_norm
from faircover.plugins.backends.shared.sparse import (
    Pattern,
    SparseMatrix,
    as_features,
    dropout_mask,
    standardising,
)


@pytest.fixture
def dense():
    torch.manual_seed(0)
    matrix = torch.randn(7, 5, dtype=torch.float64) * (torch.rand(7, 5) < 0.5)
    matrix[2], matrix[:, 3] = 0, 0
    return matrix


def test_product_and_its_gradients_match_the_dense_ones(dense):
    matrix = as_features(dense.to_sparse_csr())
    other = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(matrix @ other, dense @ other)
    values = matrix.values.clone().requires_grad_()
    assert gradcheck(lambda v, o: SparseMatrix(matrix.pattern, v) @ o, (values, other))


def test_inner_products_and_their_gradients(dense):
    pattern = as_features(dense.to_sparse_csr()).pattern
    left, right = (torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (7, 5))
    torch.testing.assert_close(pattern.inner_products(left, right), (left @ right.T)[dense != 0])
    assert gradcheck(pattern.inner_products, (left, right))


def test_taking_rows(dense):
    rows = torch.tensor([6, 2, 0, 6])
    taken = as_features(dense.to_sparse_csr()).take(rows)
    assert torch.equal(taken @ torch.eye(5, dtype=torch.float64), dense[rows])


def test_unsorted_edges_give_the_same_rows():
    pattern = Pattern.of_edges(torch.tensor([[2, 0, 2, 1], [0, 2, 1, 2]]), 4)
    assert pattern.edge_index.tolist() == [[0, 1, 2, 2], [2, 2, 0, 1]]
    assert pattern.counts.tolist() == [1, 1, 2, 0]


@pytest.mark.parametrize("sparse", [False, True])
def test_standardising_gives_standard_columns_and_zeros_for_constant_ones(dense, sparse):
    x = dense.float()
    x[:, 4] = 0.1
    scale, shift = standardising(as_features(x.to_sparse_csr() if sparse else x))
    deviation, mean = torch.std_mean(x * scale + shift, dim=0, correction=0)
    torch.testing.assert_close(deviation, torch.tensor([1.0, 1, 1, 0, 0]))
    torch.testing.assert_close(mean, torch.zeros(5))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_rate_in_every_column_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    mask = dropout_mask(torch.empty(40_001, 4), rate)
    assert (mask == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert float(mask.mean()) == pytest.approx(1, abs=0.03)


def test_unit_norm_has_the_gradient_of_the_exact_norm(dense):
    weight = dense.T.clone().requires_grad_()
    torch.testing.assert_close(unit_norm(weight), weight / torch.linalg.matrix_norm(weight, 2))
    assert gradcheck(unit_norm, (weight,))
