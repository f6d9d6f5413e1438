import shutil

import pytest
import torch

from faircover.core.errors import InputError
from faircover.core.registry import resolve

pytestmark = pytest.mark.usefixtures("real_data")

# Features, undirected edges, class sizes and the smallest group's size.
PUBLISHED = {
    "cora": (1432, 5278, [351, 217, 418, 818, 426, 298, 180], 279),
    "citeseer": (3702, 4552, [249, 590, 668, 701, 596, 508], 292),
    "pubmed": (499, 44324, [4103, 7739, 7875], 1732),
    "cs": (
        6804,
        81894,
        [708, 462, 2050, 429, 1394, 2193, 371, 924, 775, 118, 1444, 2033, 420, 4136, 876],
        1613,
    ),
    "physics": (8414, 247962, [5750, 5045, 17426, 2753, 3519], 2931),
    "dblp": (1638, 52867, [7920, 5645, 1982, 2169], 1608),
    "german": (26, 21742, [300, 700], 310),
    "bail": (16, 311870, [11772, 7104], 9317),
    "credit": (12, 137377, [6636, 23364], 2685),
    "credit:label=education": (12, 137377, [468, 4917, 14030, 10585], 2685),
    "nba": (95, 10621, [154, 159], 107),
    "adult": (104, 0, [37155, 11687], 16192),
    "acs_income:excerpt=true": (81, 0, [9850, 10173, 9560, 9766], 3005),
    "acs_education:excerpt=true": (81, 0, [3801, 6740, 1252, 10086, 8823, 8647], 3005),
}


def load(spec):
    return resolve("dataset", spec).load()


@pytest.mark.parametrize("spec", PUBLISHED)
def test_sizes_are_the_published_ones(spec):
    data = load(spec)
    assert (
        data.x.shape[1],
        data.edge_index.shape[1] / 2,
        data.labels[data.labels >= 0].bincount().tolist(),
        data.groups.sizes().min(),
    ) == PUBLISHED[spec]
    assert data.x.dtype == torch.float32
    assert any("is not a feature" in note for note in data.notes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("folder", ["Cora", "CiteSeer"])
def test_planetoid_agrees_with_pyg(folder, real_data, tmp_path):
    from torch_geometric.datasets import Planetoid

    shutil.copytree(real_data / folder / "raw", tmp_path / folder / "raw")
    theirs = Planetoid(str(tmp_path), folder)[0]
    ours = load(f"{folder}:keep_sensitive=true")
    labelled = ours.labels >= 0
    assert torch.equal(ours.labels[labelled], theirs.y[labelled])
    assert torch.allclose(ours.x.to_dense(), theirs.x / theirs.x.sum(1, keepdim=True).clamp(min=1))
    assert ours.edge_index.T.tolist() == sorted(theirs.edge_index.T.tolist())


def test_words_stay_sparse_and_their_sums_do_not_give_the_group_away():
    x = load("cora").x
    assert x.layout == torch.sparse_csr
    assert torch.allclose(x.to_dense().sum(dim=1), torch.tensor(1.0))


def test_other_words_can_be_sensitive():
    data = load("cora:sensitive=3+19")
    assert data.x.shape[1] == 1431
    assert data.groups.names[0] == "with word 3 & with word 19"


def test_race_crosses_with_sex():
    data = load("acs_income:excerpt=true,sensitive=race+sex")
    assert data.groups.names[:3] == ("Asian & Female", "Asian & Male", "Black & Female")
    assert len(data.groups.names) == 8
    assert len(load("acs_income:excerpt=true,coarse_race=false").groups.names) == 9


def test_no_feature_of_bail_gives_the_label_away():
    data = load("bail")
    correlations = torch.corrcoef(torch.column_stack([data.labels, data.x]).T)[0, 1:]
    assert correlations.abs().max() < 0.5


def test_any_column_can_be_sensitive_or_kept():
    data = load("german:sensitive=foreignworker,keep_sensitive=true")
    assert data.groups.grouping.columns == ("ForeignWorker",)
    assert data.notes == ("The sensitive column ForeignWorker is kept as a feature.",)
    assert data.x.shape[1] == load("german:sensitive=foreignworker").x.shape[1] + 1


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cora:sensitive=5000", "choose from 0 to 1432"),
        ("german:sensitive=caste", "choose sex"),
        ("german:sensitive=GoodCustomer", "no sensitive column"),
        ("german:sensitive=LoanAmount", "continuous column"),
    ],
)
def test_a_bad_sensitive_column_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        load(spec)
