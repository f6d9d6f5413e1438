"""Ranks within the rows of a NumPy table, found without sorting whole rows."""

import numpy as np

from faircover.core.rates.bounds import Array

_NETWORK_COLUMNS = 16


def largest(table: Array, count: int) -> Array:
    """Each row's ``count`` largest values in falling order, transposed to one row a rank."""
    columns = table.shape[1]
    if columns <= _NETWORK_COLUMNS:
        # An insertion sort of all rows at once beats one call for each short row.
        ranks, spare = list(table.T.copy()), np.empty(len(table), table.dtype)
        for end in range(1, columns):
            for i in range(end, 0, -1):
                np.minimum(ranks[i - 1], ranks[i], out=spare)
                np.maximum(ranks[i - 1], ranks[i], out=ranks[i - 1])
                ranks[i], spare = spare, ranks[i]
        return np.stack(ranks[:count])
    if 8 * count < columns:
        table = np.partition(table, -count, axis=1)[:, -count:]
    return np.sort(table, axis=1)[:, : -count - 1 : -1].T.copy()


def ahead_of(table: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Each label's own value, then the row and the value of every entry ranked above one."""
    own_cells = np.arange(0, table.size, table.shape[1]) + labels
    own = table.take(own_cells)
    rivals = table >= own[:, None]
    rivals.put(own_cells, False)
    cells = np.flatnonzero(rivals)
    rows, values = cells // table.shape[1], table.take(cells)
    tied = np.flatnonzero(values == own.take(rows))
    behind = tied[cells[tied] > own_cells[rows[tied]]]
    return own, np.delete(rows, behind), np.delete(values, behind)


def top_entries(table: Array, sizes: Array, lowest: Array, tied: Array) -> Array:
    """A mask of each row's ``sizes`` top entries, the last of which has the value ``lowest``.

    In the rows ``tied`` more entries have that value, and the first columns win.
    """
    mask: Array = table >= lowest[:, None]
    if len(tied):
        equal = table[tied] == lowest[tied, None]
        room = sizes[tied] - (mask[tied] & ~equal).sum(axis=1)
        mask[tied] &= ~equal | (equal.cumsum(axis=1) <= room[:, None])
    return mask
