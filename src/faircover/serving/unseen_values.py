"""Values in a later table that its model has no feature for."""

import numpy as np
import polars as pl
from scipy.stats import hypergeom

from faircover.core.errors import require
from faircover.core.warnings import warn
from faircover.core.wording import counted
from faircover.plugins.datasets.shared.features import OneHot, TableEncoding

_FALSE_ALARM = 1e-4
_HARMLESS_SHARE = 0.01


def check_values(table: pl.DataFrame, known: TableEncoding, *, refuse: bool) -> None:
    """Rows like the first table's have a few such values, and the promise allows for that."""
    for column in known.features:
        values = table[column.name]
        if isinstance(column, OneHot):
            unseen = ~np.any(column.apply(values), axis=0)
            # Which categories got a flag was itself chance, so their count is a rough one.
            before, expected = min(column.rare_rows * 3 // 2 + 2, known.rows), column.folded
        else:
            unseen = ~np.isfinite(values.cast(pl.Float64).to_numpy()) & (not column.flagged)
            before, expected = 0, False
        if not (count := int(unseen.sum())):
            continue
        rows, value = len(table), values[int(unseen.argmax())]
        text = (
            f"in {counted(count, 'row')} of {rows:,}, {column.name!r} holds what the model was "
            f"not trained on, such as {repr(value) if isinstance(value, str) else 'an empty cell'}"
        )
        chance = hypergeom.sf(count - 1, rows + known.rows, count + before, rows)
        require(
            not refuse
            or count / rows <= before / known.rows + _HARMLESS_SHARE
            or chance > _FALSE_ALARM / len(known.features),
            f"{text}. So these rows are unlike those that calibrated, and the promise does not "
            "hold. Write the values as they were written then, or train again. For sets without "
            "a promise, set thresholds= to 'saved'",
        )
        if not expected:
            warn(
                "unseen_feature_value",
                f"{text}. A new category sets no flag, and a missing number becomes the mean",
            )
