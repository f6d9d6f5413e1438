"""Tells the classes' probabilities from other columns with their prefix, such as ``p_pred``."""

from collections.abc import Collection, Sequence

import numpy as np

from faircover.core.data.classes import class_names
from faircover.core.data.columns import as_text, fold
from faircover.files.columns.class_columns import columns_for, in_natural_order, prefixed
from faircover.files.columns.numbers import numbers_in
from faircover.files.formats.reader import TableReader
from faircover.inputs.arrays import SUM_SLACK_PER_CLASS

_MOST_SLACK = 0.05


def probability_columns(
    table: TableReader,
    prefix: str,
    label: str,
    taken: Collection[str],
    classes: Sequence[str] | None = None,
) -> dict[str, str]:
    """Each class's column, in natural order. Without ``classes``, the first rows decide.

    A column that no label names is left out if it holds text, or if the rows sum to 1 only
    without it. Calibration refuses any other that does not fit.
    """
    if classes:
        names = class_names(classes)
        columns = columns_for(table, prefix, names, "--class")
        return in_natural_order(dict(zip(names, columns, strict=True)))
    found = prefixed(table, prefix, taken)
    if len(found) < 2:
        return found
    sample = table.sample()
    labels = {fold(as_text(value) or "") for value in sample.text(label).unique()}
    doubtful = [name for name in found if fold(name) not in labels]
    if not doubtful or len(doubtful) == len(found):
        return in_natural_order(found)
    values = {name: numbers_in(sample, column).to_numpy() for name, column in found.items()}
    text = {name for name in doubtful if np.isnan(values[name]).mean() > 0.5}
    slack = min(SUM_SLACK_PER_CLASS * len(found), _MOST_SLACK)
    room = 1 - sum(column for name, column in values.items() if name not in doubtful)
    too_large = {name for name in doubtful if (values[name] > room + slack).any()}
    for left_out in (text, text | too_large):
        rest = sum(values[name] for name in doubtful if name not in left_out)
        if not (np.abs(room - rest) > slack).any():
            break
    else:
        left_out = text
    return in_natural_order({name: found[name] for name in found if name not in left_out})
