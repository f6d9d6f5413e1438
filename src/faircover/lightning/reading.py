"""Reads the batches of one loader, and gathers their rows."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytorch_lightning import LightningModule, Trainer

from faircover.core.errors import InputError
from faircover.inputs.unlabelled import Unlabelled
from faircover.lightning.loaders import Source
from faircover.lightning.outputs import Outputs, numbered_apart
from faircover.lightning.precision import unrounded
from faircover.lightning.readers import Part, Reader
from faircover.lightning.row_keys import RowKeys, value_keys
from faircover.lightning.shards import Shard, each_row_once, from_every_rank
from faircover.plugins.backends.shared.sampling import Batch

_COLUMNS = ("labels", "groups", "ids", "features")


@dataclass(frozen=True)
class Reading:
    """A loader's labelled rows. ``of_backend`` says that one of faircover's backends made them."""

    rows: Outputs
    source: Source
    of_backend: bool
    unlabelled: Unlabelled | None = None

    @cached_property
    def keys(self) -> RowKeys:
        traits, columns = self.rows.traits, self.rows.columns
        ids = traits.get("number", columns.get(("ids", "")))
        keys = RowKeys.of(ids, columns["labels", ""], traits.get("inputs"), "number" in traits)
        return replace(keys, size=self.source.size)

    def marked(self, part: str) -> NDArray[np.bool_]:
        """Which rows the data itself marks as serving for ``part`` too."""
        return self.rows.traits.get(part, np.zeros(len(self.rows), bool))


@dataclass
class LoaderReader:
    reader: Reader
    part: Part
    keep_graph: bool
    keep_features: bool
    ignore_index: int | None
    _batches: list[Outputs] = field(default_factory=list)
    _of_backend: bool = False

    def read(self, module: LightningModule, trainer: Trainer | None, batch: Any) -> None:
        precision = nullcontext if trainer is None else trainer.precision_plugin.test_step_context
        traits = self._traits(module, batch)  # first, since a module may alter its inputs in place
        with precision():
            given = self.reader.read(module, batch, self.part)
        if isinstance(given, Mapping):
            columns = [name for name in _COLUMNS if name in given]
            given = {**given, **{name: unrounded(given[name], name, trainer) for name in columns}}
        rows = Outputs.of(
            given,
            self.keep_graph,
            keep_features=self.keep_features,
            labelled=self.part != "unlabelled",
        )
        traits = {name: column for name, column in traits.items() if len(column) == len(rows)}
        self._batches.append(replace(rows, traits=traits))
        self._of_backend = isinstance(batch, Batch)

    def _traits(self, module: LightningModule, batch: Any) -> dict[str, NDArray[Any]]:
        with suppress(InputError):  # reading the batch will say what is wrong with it
            if known := self.reader.known(batch, self.part):
                traits = self.reader.traits(module, batch, self.part)
                traits |= {} if known.inputs is None else {"inputs": known.inputs}
                return traits | ({"number": value_keys(known.ids)} if known.nodes else {})
        return {}

    def from_this_rank(self, loader: Any) -> Reading:
        (batches,) = numbered_apart([self._batches])
        labelled = [batch.labelled(self.ignore_index) for batch in batches]
        return self._reading(Outputs.join(labelled, self.part), loader)

    def from_all_ranks(self, loader: Any, world_size: int) -> Reading:
        shards = from_every_rank(Shard.of(self._batches, loader), world_size)
        return self._reading(each_row_once(shards, self.ignore_index), loader)

    def _reading(self, rows: Outputs, loader: Any) -> Reading:
        return Reading(rows, Source.of(loader), self._of_backend)
