"""From a tally to the content of a report: figures, verdicts and warnings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from faircover.auditing import cautions
from faircover.auditing.figures import set_figures
from faircover.auditing.limits import Check, Counted
from faircover.auditing.terms import Terms
from faircover.auditing.verdict import Judgement, judge, overall_verdict
from faircover.core.data.groups import Grouping
from faircover.core.errors import require
from faircover.core.rates.bounds import Array
from faircover.core.rates.contrast import Counts, Difference, MeanDifference
from faircover.core.rates.limit import FAIL, INCONCLUSIVE, PASS
from faircover.core.rates.pairing import Partition
from faircover.core.warnings import WarningText, code_of, warning_fields
from faircover.core.wording import counted
from faircover.tally import Tally

_OF_THE_PREDICTOR = (
    *("strategy", "score", "alpha", "rows", "promise", "groups_at_prediction"),
    *("claim", "cutoffs", "score_column", "splits_ties"),
)
_VOIDING = ("reused_rows", "repeated_rows", "low_coverage")


def assess(
    tally: Tally,
    grouping: Grouping,
    classes: Sequence[str],
    checks: Sequence[Check],
    terms: Terms,
    *,
    notes: Sequence[str],
    calibration: Mapping[str, Any] | None,
    reused: float,
    copies: float,
    skipped: Tally,
) -> dict[str, Any]:
    """``reused`` is the share of the calibration rows among these, and ``copies`` how often each
    row comes. ``skipped`` counts the rows without a group, as one group.
    """
    _check_labels(tally, checks)
    partitions, level = terms.pairing.partitions(grouping), (1 - terms.confidence) / 2
    figures = set_figures(tally, partitions, classes, level)
    everyone = Tally(*map(torch.vstack, zip(tally.parts, skipped.parts, strict=True)))
    judged = judge(
        [(c, c.counted(tally if c.by_group else everyone, grouping)) for c in checks], level
    )
    gaps = [each for each in judged if each.check.limit.compares_groups]
    metrics = {each.check.name: each.entry for each in gaps}
    gates = {each.check.name: each.entry for each in judged if each.check.name not in metrics}

    warnings = [*notes, *_about_cells(metrics, grouping)]
    if copies > 1:
        warnings.append(_about_copies(copies, judged))
    if 0 < figures["labelled_rows"] < figures["rows"]:
        warnings.append(_about_partial_labels(tally, figures, judged))
    warnings += cautions.about_sets(figures, classes)
    warnings += cautions.about_labels(tally, [each.check for each in gaps], classes)
    for each in gaps:
        if each.entry["verdict"] == PASS:
            warnings += cautions.about_pass(tally, each.check, each.counted)
    if calibration:
        typical = "selective_labels" not in map(code_of, warnings)
        warnings += cautions.about_predictor(figures, calibration, reused, typical)
    verdict, left_out = _verdict(metrics, gates), None
    partly = tally.sizes().rows @ np.any(list(map(_outside, partitions)), axis=0)
    if rows := int(partly + skipped.sizes().rows[0]):
        matters = verdict and _could_change(skipped, judged)
        left_out = {"rows": rows, "could_change_verdict": matters}
        warnings.append(_about_skipped(left_out))
    codes = list(dict.fromkeys(map(code_of, warnings)))
    hollow = [code for code in codes if code in cautions.HOLLOW]
    doubts = hollow * (not terms.accept_hollow) + [code for code in codes if code in _VOIDING]
    doubts += ["skipped_rows"] if left_out and left_out["could_change_verdict"] else []
    binding = max((each for each in judged if each.entry["verdict"]), key=_gravity, default=None)
    content = {
        **figures,
        "metrics": metrics,
        "gates": gates,
        "verdict": verdict or (INCONCLUSIVE if terms.strict else None),
        "doubts": [],
        "binding": binding and binding.check.name,
        "hollow": hollow,
        "skipped": left_out,
        "confidence": terms.confidence,
        "classes": list(classes),
        "strict": terms.strict,
        **terms.pairing.to_dict(),
        "predictor": calibration and {key: calibration.get(key) for key in _OF_THE_PREDICTOR},
        **warning_fields(warnings),
    }
    return without_passes(content, doubts)


def _verdict(metrics: Mapping[str, Any], gates: Mapping[str, Any]) -> str | None:
    return overall_verdict(entry["verdict"] for entry in [*metrics.values(), *gates.values()])


def without_passes(content: dict[str, Any], doubts: Sequence[str]) -> dict[str, Any]:
    """An audit's content, in which nothing passes if there are ``doubts``. A failure stands."""

    def doubted(entry: dict[str, Any], counts_everyone: bool) -> dict[str, Any]:
        stands = entry["verdict"] != PASS or (counts_everyone and set(doubts) == {"skipped_rows"})
        return entry if stands else entry | {"verdict": INCONCLUSIVE, "doubted": True}

    if not doubts or not _verdict(content["metrics"], content["gates"]):
        return content
    metrics = {name: doubted(entry, False) for name, entry in content["metrics"].items()}
    gates = {name: doubted(e, not e.get("each_group")) for name, e in content["gates"].items()}
    return content | {
        "metrics": metrics,
        "gates": gates,
        "verdict": _verdict(metrics, gates),
        "doubts": [*content["doubts"], *doubts],
        "binding": content["binding"] if content["verdict"] != PASS else None,
    }


def _gravity(judged: Judgement) -> tuple[int, float]:
    """Orders limits by their verdict, and then by the share of their allowance that is used."""
    limit, (low, high) = judged.check.limit, judged.entry["interval"]
    largest = judged.check.comparisons[0].largest
    used, allowed = (
        (largest - low, largest - limit.bound) if limit.is_floor else (high, limit.bound)
    )
    rank = (PASS, INCONCLUSIVE, FAIL).index(judged.entry["verdict"])
    return rank, used / allowed if allowed else np.inf


def _check_labels(tally: Tally, checks: Sequence[Check]) -> None:
    for check in checks:
        subject = f"a floor on {check.name}" if check.limit.is_floor else check.name
        require(
            not check.needs_labels or tally.label_rows.any(),
            f"{subject} needs true labels, and no row has one. Give them with labels=, or ask "
            "only for what needs none",
        )


def _about_cells(metrics: Mapping[str, Any], grouping: Grouping) -> Iterator[str]:
    if len(grouping.names) == 1:
        text = f"every row is in the group {grouping.names[0]!r}, so no gap can be measured"
        yield WarningText("one_group", text)
    for entry in metrics.values():
        if cells := entry["empty_cells"]:
            more = f" and {len(cells) - 3} more" if len(cells) > 3 else ""
            text = f"no rows to count, so no gap, for {'; '.join(cells[:3])}{more}"
            yield WarningText("empty_cell", text)


def _about_copies(copies: float, judged: Sequence[Judgement]) -> str:
    """Also withdraws each failure that the distinct rows alone do not prove."""
    for each in judged:
        if each.entry["verdict"] == FAIL and each.verdict_with(1 / copies) != FAIL:
            each.entry.update(verdict=INCONCLUSIVE, doubted=True, failing=None)
    return WarningText(
        "repeated_rows",
        f"the rows are copies, about {copies:,.0f} of each, so the intervals are too narrow. Keep "
        "one row for each person or case, or say who is who with ids=",
    )


def _about_partial_labels(
    tally: Tally, figures: Mapping[str, Any], judged: Sequence[Judgement]
) -> str:
    """Also withholds verdicts, if the labelled rows are unlike the others."""
    text = (
        f"{figures['rows'] - figures['labelled_rows']:,} of {figures['rows']:,} rows have no "
        "label. Coverage, errors and any metric that needs labels count only the others"
    )
    if cautions.labels_follow_decisions(tally):
        cause = "the decision, so those figures"
    elif cautions.labels_follow_groups(tally):
        cause = "the group, so figures over several groups"
    else:
        return WarningText("partial_labels", text)
    for each in judged:
        if each.entry["verdict"] and cautions.has_selective_labels(tally, each.check):
            each.entry.update(
                verdict=INCONCLUSIVE, withheld=True, failing=None, rows_to_decide=None
            )
    return WarningText(
        "selective_labels",
        f"{text}. Having a label clearly depends on {cause} do not describe everyone, and get no "
        "verdict",
    )


def _outside(partition: Partition) -> Array:
    """The crossed groups that have no value of the partition's attribute."""
    return np.asarray(partition.parts == len(partition.names))


def _could_change(skipped: Tally, judged: Sequence[Judgement]) -> bool:
    """Whether some way of giving groups to the skipped rows might give another verdict."""
    stand = {
        (each.entry["verdict"], not each.check.by_group or _stands(each, skipped))
        for each in judged
        if each.entry["verdict"]
    }
    return (FAIL, True) not in stand and stand != {(PASS, True)}


def _stands(judged: Judgement, skipped: Tally) -> bool:
    """Whether a verdict stands if any group gains just the skipped hits, or just the misses."""
    check, limit = judged.check, judged.check.limit
    if not isinstance(check.comparisons[0].contrast, Difference | MeanDifference):
        return False  # rows outside the cell move such a rate too, so its range is not known
    extra = dict(zip(map(id, check.comparisons), check.counts(skipped, [""]), strict=True))
    fails, excesses = judged.entry["verdict"] == FAIL, list[float]()
    for item in judged.counted:
        level = judged.failing if fails else judged.passing
        low, high = _widest_bounds(item, extra[id(item.comparison)], level / 2)
        low, high = (high, low) if fails else (low, high)
        figures = (limit.worst(item.contrast, low[f], high[f]) for f in item.partition.families)
        excesses += map(limit.excess, figures)
    return bool(np.max(excesses) > 0 if fails else np.max(excesses) <= 0)


def _widest_bounds(item: Counted, extra: Counts, level: float) -> tuple[Array, Array]:
    """Each group's lower bound with all the skipped misses, and its upper one with the hits."""
    counts, outside, largest = item.pooled, _outside(item.partition), item.counts.largest
    hits = extra.hits[0] + item.counts.hits @ outside
    rows = extra.rows[0] + item.counts.rows @ outside

    def bounds(more_hits: float, more_rows: float) -> tuple[Array, Array]:
        more = replace(
            counts,
            hits=counts.hits + more_hits,
            rows=counts.rows + more_rows,
            group_hits=counts.group_hits + more_hits,
            group_rows=counts.group_rows + more_rows,
            squares=None if counts.squares is None else counts.squares + more_hits * largest,
        )
        return item.contrast.rate_bounds(more, level)

    return bounds(0, rows - hits / largest)[0], bounds(hits, hits / largest)[1]


def _about_skipped(skipped: Mapping[str, Any]) -> str:
    outcome = {
        None: "",
        True: ". Depending on their groups, they could change the verdict",
        False: ". Whichever of these groups they are in, the verdict stands",
    }[skipped["could_change_verdict"]]
    rows = counted(skipped["rows"], "row")
    return WarningText("skipped_rows", f"left out for lack of a group: {rows}{outcome}")
