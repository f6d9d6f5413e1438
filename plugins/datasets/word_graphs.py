"""Graphs whose features are words, with the use of a chosen word as the sensitive group."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from faircover.plugin_api import UNLABELLED, Dataset, Groups, NodeData, require, undirected
from faircover.plugins.datasets.shared.notes import sensitive_note
from faircover.plugins.datasets.shared.sources import Source


@dataclass
class WordGraph(Dataset):
    """``sensitive`` lists feature columns, counting from 0: a node has each word or lacks it."""

    name: ClassVar[str]
    source: ClassVar[Source]

    sensitive: tuple[int, ...] | int
    keep_sensitive: bool = False

    @abstractmethod
    def read(self) -> tuple[csr_array, Tensor, NDArray[np.int64]]:
        """The word weights ``(nodes, words)``, the edges and the labels."""

    def load(self) -> NodeData:
        words, edge_index, labels = self.read()
        chosen = [self.sensitive] if isinstance(self.sensitive, int) else list(self.sensitive)
        groups = Groups.from_values({f"word_{c}": self._use_of(words, c) for c in chosen})
        if not self.keep_sensitive:
            # Before scaling: afterwards, a row's sum would give the group away.
            words = words[:, np.setdiff1d(np.arange(words.shape[1]), chosen)]
        notes = [
            "This graph has no sensitive attribute: the use of a word stands in for one.",
            sensitive_note(groups.grouping.columns, self.keep_sensitive),
        ]
        if unlabelled := int((labels == UNLABELLED).sum()):
            notes.append(f"{unlabelled} nodes have no label and only pass messages.")
        return NodeData(
            name=self.name,
            x=_rows_summing_to_one(words),
            edge_index=edge_index,
            labels=torch.from_numpy(labels),
            classes=tuple(str(label) for label in range(labels.max() + 1)),
            groups=groups,
            notes=tuple(notes),
        )

    def _use_of(self, words: csr_array, column: int) -> NDArray[Any]:
        require(
            0 <= column < words.shape[1],
            f"{self.name}: sensitive={column} is not a feature column; "
            f"choose from 0 to {words.shape[1] - 1}",
        )
        used = words[:, [column]].toarray()[:, 0] > 0
        require(used.any(), f"{self.name}: no node has word {column}; choose another")
        return np.where(used, f"with word {column}", f"without word {column}")


class NpzGraph(WordGraph):
    """A graph in the ``.npz`` format of Bojchevski and Günnemann (2018)."""

    def read(self) -> tuple[csr_array, Tensor, NDArray[np.int64]]:
        with self.source.paths() as (path,), np.load(path, allow_pickle=False) as arrays:
            words, links = (
                csr_array(
                    (arrays[f"{part}_data"], arrays[f"{part}_indices"], arrays[f"{part}_indptr"]),
                    shape=tuple(arrays[f"{part}_shape"]),
                )
                for part in ("attr", "adj")
            )
            labels = arrays["labels"].astype(np.int64)
        # Presence instead of counts, as in PyG and the studies that use it.
        return (words > 0).astype(np.float32), undirected(*links.nonzero(), len(labels)), labels


def _rows_summing_to_one(words: csr_array) -> Tensor:
    words.sum_duplicates()
    totals = np.repeat(words.sum(axis=1), np.diff(words.indptr))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            torch.from_numpy(words.indptr).long(),
            torch.from_numpy(words.indices).long(),
            torch.from_numpy(words.data / totals).float(),
            words.shape,
            check_invariants=True,
        )


_COAUTHORS = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"


@dataclass
class CS(NpzGraph):
    """Coauthors in computer science (Shchur et al., 2018)."""

    name = "cs"
    source = Source("CS", _COAUTHORS, ("ms_academic_cs.npz",))

    sensitive: tuple[int, ...] | int = 2862


@dataclass
class Physics(NpzGraph):
    """Coauthors in physics (Shchur et al., 2018)."""

    name = "physics"
    source = Source("Physics", _COAUTHORS, ("ms_academic_phy.npz",))

    sensitive: tuple[int, ...] | int = 4403


@dataclass
class DBLP(NpzGraph):
    """Citations in DBLP (Pan et al., 2016). Word 116 is the one nearest to a tenth of the nodes."""

    name = "dblp"
    source = Source(
        "dblp", "https://github.com/abojchevski/graph2gauss/raw/master/data", ("dblp.npz",)
    )

    sensitive: tuple[int, ...] | int = 116
