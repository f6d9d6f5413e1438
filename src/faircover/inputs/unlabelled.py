"""Rows without a true label, which can still show how groups are treated."""

from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Unlabelled:
    """Further calibration rows, with a group but no label, from the same population.

    ``complete`` says that they are all the rows that will ever be predicted. Their gap is then
    counted, not tested, and no other row gets a promise. They need ``ids`` and ``features`` if
    the labelled rows have them. On a graph, ``nodes`` picks them from every node's probabilities.
    """

    probabilities: Any
    groups: Any
    _: KW_ONLY
    ids: Any = None
    features: Any = None
    nodes: Any = None
    complete: bool = False
