"""Makes calibration rows independent draws from one population, or refuses them."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import chdtrc, kolmogorov
from torch import Tensor

from faircover.core.data.noise import probability_keys
from faircover.core.data.rows import Rows
from faircover.core.errors import InputError, require
from faircover.core.warnings import WarningText, issue, warn
from faircover.inputs.copies import Copies
from faircover.inputs.fingerprint import Fingerprint

_SAMPLE_ROWS, _SAMPLE_ENTRIES = 8192, 2**20
_FALSE_REFUSAL, _CLEAR_DIFFERENCE = 1e-4, 0.03
_SPREAD_ERRORS = 4
_COLUMNS_COMPARED, _NEARLY_ALL, _FEWEST_EXPECTED = 20, 0.9, 20


def _sample_size(rows: Rows) -> int:
    return max(1000, min(_SAMPLE_ROWS, _SAMPLE_ENTRIES // rows.probabilities.shape[1]))


def random_sample(rows: Rows) -> Rows:
    """Some thousands of rows, each as likely as any other."""
    if len(rows) <= (most := _sample_size(rows)):
        return rows
    picked = np.random.default_rng(0).choice(len(rows), most, replace=False)
    return rows.take(torch.from_numpy(picked).to(rows.probabilities.device))


def sample_with_copies(rows: Rows) -> Rows:
    """Some thousands of rows, picked by their values, so that equal rows are picked together."""
    if len(rows) <= (most := _sample_size(rows)):
        return rows
    mixed = _true_chances(rows).astype(np.float32).view(np.uint32) * np.uint32(0x9E3779B1)
    picked = np.flatnonzero(mixed <= np.uint32(2**32 * most // len(rows)))
    # A forest's few values are picked whole or not at all, and say nothing of the others.
    if not most / 2 <= len(picked) <= 2 * most:
        return random_sample(rows)
    return rows.take(torch.from_numpy(picked).to(rows.probabilities.device))


def _true_chances(rows: Rows) -> NDArray[np.floating]:
    """The true class's probability or, where labels are not classes, the first prediction."""
    table = rows.probabilities
    return (table.gather(1, rows.labels[:, None]) if rows.classes else table)[:, 0].cpu().numpy()


def content_keys(probabilities: Tensor) -> NDArray[np.int64]:
    """Equal for rows with equal probabilities."""
    return (probability_keys(probabilities) * 16384 + probabilities.argmax(dim=1)).cpu().numpy()


def _kinds(rows: Rows) -> NDArray[np.int64]:
    labels, groups = rows.with_labels().labels, rows.known_groups
    return (labels + (1 + len(rows.classes)) * (groups.codes if groups else 0)).cpu().numpy()


def one_row_each(id_keys: Tensor, order: NDArray[np.int64] | None = None) -> NDArray[np.bool_]:
    """A mask of one row for each id, picked at random since the order may follow the outcome."""
    keys = id_keys.cpu().numpy()
    order = np.random.default_rng(0).permutation(np.arange(len(keys)) if order is None else order)
    mask = np.zeros(len(keys), bool)
    mask[order[np.unique(keys[order], return_index=True)[1]]] = True
    return mask


def one_row_each_note(kept: NDArray[np.bool_], kind: str = "rows") -> str:
    return WarningText(
        "one_row_each",
        f"the {len(kept):,} {kind} have {kept.sum():,} ids. Rows of one person are not "
        "independent, so one row of each id was picked at random, and only those count",
    )


def independent(rows: Rows) -> Rows:
    """One row of each id or, without ids, of each lot of copies."""
    labelled = rows.known_labels is not None
    if rows.id_keys is not None:
        if np.diff(np.sort(keys := rows.id_keys.cpu().numpy())).all():
            return rows
        # In a fixed order first, so that the pick does not depend on that of the file.
        order = np.lexsort([_kinds(rows), content_keys(rows.probabilities), keys])
        kept = one_row_each(rows.id_keys, order)
        issue([one_row_each_note(kept, "rows" if labelled else "unlabelled rows")])
        return rows.take(torch.from_numpy(kept).to(rows.id_keys.device))
    copies = _count_copies(sample_with_copies(rows)) if labelled else None
    if not (copies and (copies.share_their_labels() or copies.divisor() > 1)):
        return rows
    content = np.column_stack([rows.probabilities.cpu().numpy(), _kinds(rows)])
    _, firsts, counts = np.unique(content, return_index=True, return_counts=True, axis=0)
    if (divisor := np.gcd.reduce(counts)) > 1:
        firsts = firsts.repeat(counts // divisor)
    else:
        # They may be honest ties after all. Counting each once is right even then, but only if
        # they are about equally common, as in a sample drawn with replacement.
        require(
            counts.var() <= counts.mean() * (1 + _SPREAD_ERRORS * (2 / len(counts)) ** 0.5),
            f"{len(rows) - len(firsts):,} of {len(rows):,} rows repeat another, with its label and "
            "group, and a promise needs each person once. Say who is who with ids=, such as row "
            "numbers if each row is another person",
        )
    warn(
        "one_row_each",
        f"{len(rows) - len(firsts):,} of {len(rows):,} rows are copies of another, with its label "
        "and group, and were left out. If each row is another person or case, say so with ids=",
    )
    return rows.take(torch.from_numpy(firsts).to(rows.probabilities.device))


def _count_copies(sample: Rows) -> Copies | None:
    chances, copies = _true_chances(sample), Copies()
    if np.diff(np.sort(chances)).all():
        return None
    copies.add(content_keys(sample.probabilities), _kinds(sample), chances)
    return copies


def apart_from(labelled: Rows, unlabelled: Rows) -> Rows:
    """The unlabelled rows, less any that are labelled too, which would count twice."""
    if labelled.id_keys is not None and unlabelled.id_keys is not None:
        shared = torch.isin(unlabelled.id_keys, labelled.id_keys)
        if count := int(shared.sum()):
            require(
                count < len(shared),
                "every unlabelled row has the id of a labelled one. Give other rows, or their "
                "own ids",
            )
            warn("one_row_each", f"left out: {count:,} unlabelled rows with a labelled row's id")
        return unlabelled.take(~shared) if count else unlabelled
    seen = Fingerprint.of_calibration(sample_with_copies(labelled), labelled)
    require(
        seen.reused_share(seen.found_in(unlabelled), len(unlabelled)) <= _NEARLY_ALL,
        "the labelled rows are among the unlabelled ones too, and would count twice. Leave them "
        "out there, or give both lots ids=",
    )
    return unlabelled


def check_alike(labelled: Rows, unlabelled: Rows) -> None:
    """Compare the groups' shares by chi-square, and the probabilities by Kolmogorov-Smirnov."""
    if found := _other_groups(labelled, unlabelled) or _other_scores(labelled, unlabelled):
        raise InputError(
            f"the labelled and the unlabelled rows clearly differ: {found}. No promise could hold "
            "for both. Label a random sample of all rows, not only those who were approved, say, "
            "or leave out unlabelled= for a promise about rows like the labelled ones"
        )


def _other_groups(labelled: Rows, unlabelled: Rows) -> str | None:
    table = np.stack([rows.groups.sizes().cpu().numpy() for rows in (labelled, unlabelled)])
    shares = table / table.sum(axis=1, keepdims=True)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    # In a small group the approximation is poor this far out in the tail.
    counted = expected.min(axis=0) >= _FEWEST_EXPECTED
    statistic = ((table - expected)[:, counted] ** 2 / expected[:, counted]).sum()
    if not counted.any() or chdtrc(counted.sum(), statistic) >= _FALSE_REFUSAL:
        return None
    group = int(np.abs(shares[0] - shares[1]).argmax())
    return (
        f"the group {labelled.groups.names[group]!r} is {shares[0, group]:.1%} of the "
        f"labelled rows and {shares[1, group]:.1%} of the others"
    )


def _other_scores(labelled: Rows, unlabelled: Rows) -> str | None:
    columns = range(len(labelled.classes))[::-1][:_COLUMNS_COMPARED]
    scale = np.sqrt(1 / (1 / len(labelled) + 1 / len(unlabelled)))
    for column in columns:
        a, b = (np.sort(r.probabilities[:, column].cpu().numpy()) for r in (labelled, unlabelled))
        # Tied scores that were stored with other precision are the same scores.
        both = np.concatenate([a, b]).astype(np.float64) + 1e-6
        below = (part.searchsorted(both, side="right") / len(part) for part in (a, b))
        distance = float(np.abs(np.subtract(*below)).max())
        if distance > _CLEAR_DIFFERENCE and (
            kolmogorov(scale * distance) < _FALSE_REFUSAL / len(columns)
        ):
            return (
                f"the probability of {labelled.classes[column]!r} averages {a.mean():.3f} in the "
                f"labelled rows and {b.mean():.3f} in the others, and is spread differently"
            )
    return None
