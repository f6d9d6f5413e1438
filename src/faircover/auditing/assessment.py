"""From a tally to the content of a report: figures, verdicts and warnings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from faircover.auditing import checks
from faircover.auditing.figures import set_figures
from faircover.auditing.terms import Terms
from faircover.auditing.verdict import FAIL, INCONCLUSIVE, PASS, Counted, Judge, overall_verdict
from faircover.core.data.groups import Grouping
from faircover.core.errors import require
from faircover.core.rates.bounds import Array
from faircover.core.rates.comparison import Comparison
from faircover.core.rates.contrast import Counts, Difference, MeanDifference
from faircover.core.rates.pairing import Partition
from faircover.core.rates.tally import Tally
from faircover.core.warnings import WarningText, code_of, warning_fields
from faircover.core.wording import counted as counted_noun

_OF_THE_PREDICTOR = ("strategy", "score", "alpha", "rows", "promise", "groups_at_prediction")
_VOIDING = ("reused_rows", "repeated_rows", "low_coverage")


def assess(
    tally: Tally,
    grouping: Grouping,
    classes: Sequence[str],
    comparisons: Sequence[Comparison],
    terms: Terms,
    limits: Mapping[str, float],
    *,
    notes: Sequence[str],
    calibration: Mapping[str, Any] | None,
    reused: float,
    copies: float,
    skipped: Tally | None,
) -> dict[str, Any]:
    """``reused`` is the share of the calibration rows among these, and ``copies`` how often each
    row comes.
    """
    _check_labels(tally, comparisons, terms)
    partitions = terms.pairing.partitions(grouping)
    counted: dict[str, list[Counted]] = {}
    for comparison, counts in zip(comparisons, tally.counts(comparisons), strict=True):
        own = counted.setdefault(comparison.metric, [])
        own += [Counted(comparison, partition, counts) for partition in partitions]
    pairs = len(comparisons) * sum(partition.ordered_pairs for partition in partitions)
    judged = [limits, terms.min_coverage, terms.max_referral]
    judge = Judge(terms.confidence, max(1, pairs), max(1, sum(map(bool, judged))))
    figures = set_figures(tally, partitions, classes, judge.level)
    metrics = {name: judge.judge(own, limits.get(name)) for name, own in counted.items()}
    everyone = _with_skipped(tally, skipped)  # a gate needs no group
    gates = _gates(everyone, terms, judge)

    warnings = [*notes, *_about_cells(metrics, grouping)]
    if copies > 1:
        warnings.append(
            _about_copies(copies, everyone, counted, metrics, gates, terms, limits, judge)
        )
    if 0 < figures["labelled_rows"] < figures["rows"]:
        needing = [metrics[name] for name in counted if _needs_labels(counted[name])]
        pooled = [gates["coverage"]] if "coverage" in gates else []
        pooled += needing if terms.pairing.separately else []
        warnings.append(_about_partial_labels(tally, figures, needing, pooled))
    warnings += checks.about_sets(figures, classes)
    warnings += checks.about_labels(tally, comparisons, classes)
    for name, own in counted.items():
        warnings += checks.about_pass(tally, own, metrics[name])
    if calibration:
        typical = "selective_labels" not in map(code_of, warnings)
        warnings += checks.about_predictor(figures, calibration, reused, typical)
    left_out = None
    if rows := _rows_without_a_group(tally, skipped, partitions):
        skipped = skipped or tally.map(lambda part: 0 * part[:1])
        judged_any = _verdict(metrics, gates)
        matters = judged_any and _could_change(skipped, counted, metrics, gates, limits, judge)
        left_out = {"rows": rows, "could_change_verdict": matters}
        warnings.append(_about_skipped(left_out))
    codes = list(dict.fromkeys(map(code_of, warnings)))
    hollow = [code for code in codes if code in checks.HOLLOW]
    doubts = hollow * (not terms.accept_hollow) + [code for code in codes if code in _VOIDING]
    doubts += ["skipped_rows"] if left_out and left_out["could_change_verdict"] else []
    content = {
        **figures,
        "metrics": metrics,
        "gates": gates,
        "verdict": _verdict(metrics, gates) or (INCONCLUSIVE if terms.strict else None),
        "doubts": [],
        "binding": _binding(metrics, gates),
        "hollow": hollow,
        "skipped": left_out,
        "confidence": terms.confidence,
        "classes": list(classes),
        "strict": terms.strict,
        **terms.pairing.to_dict(),
        "predictor": calibration and _of_the_predictor(calibration),
        **warning_fields(warnings),
    }
    return without_passes(content, doubts)


def _verdict(metrics: Mapping[str, Any], gates: Mapping[str, Any]) -> str | None:
    return overall_verdict(entry["verdict"] for entry in [*metrics.values(), *gates.values()])


def without_passes(content: dict[str, Any], doubts: Sequence[str]) -> dict[str, Any]:
    """An audit's content, in which nothing passes if there are ``doubts``. A failure stands."""

    def doubted(entry: dict[str, Any]) -> dict[str, Any]:
        return (
            entry | {"verdict": INCONCLUSIVE, "doubted": True}
            if entry["verdict"] == PASS
            else entry
        )

    if not doubts or not _verdict(content["metrics"], content["gates"]):
        return content
    metrics = {name: doubted(entry) for name, entry in content["metrics"].items()}
    gates = content["gates"]
    if set(doubts) != {"skipped_rows"}:  # gates count those rows too
        gates = {name: doubted(entry) for name, entry in gates.items()}
    return content | {
        "metrics": metrics,
        "gates": gates,
        "verdict": _verdict(metrics, gates),
        "doubts": [*content["doubts"], *doubts],
        "binding": content["binding"] if content["verdict"] != PASS else None,
    }


def _about_copies(
    copies: float,
    tally: Tally,
    counted: Mapping[str, Sequence[Counted]],
    metrics: Mapping[str, Any],
    gates: Mapping[str, Any],
    terms: Terms,
    limits: Mapping[str, float],
    judge: Judge,
) -> str:
    """Also withdraws each failure that the distinct rows alone do not prove."""
    proved = {name: e["verdict"] == FAIL for name, e in _gates(tally, terms, judge, copies).items()}
    for name, limit in limits.items():
        comparable = [item for item in counted[name] if len(item.partition.names) > 1]
        proved[name] = judge.interval(comparable, 1 / copies)[0] > limit
    for name, entry in {**metrics, **gates}.items():
        if entry["verdict"] == FAIL and not proved[name]:
            entry.update(verdict=INCONCLUSIVE, doubted=True, failing=None)
    return WarningText(
        "repeated_rows",
        f"the rows are copies, about {copies:,.0f} of each, so the intervals are too narrow. Keep "
        "one row for each person or case, or say who is who with ids=",
    )


def _with_skipped(tally: Tally, skipped: Tally | None) -> Tally:
    return (
        Tally(*map(torch.vstack, zip(tally.parts, skipped.parts, strict=True)))
        if skipped
        else tally
    )


def _outside(partition: Partition) -> Array:
    """The crossed groups that have no value of the partition's attribute."""
    return np.asarray(partition.parts == len(partition.names))


def _rows_without_a_group(
    tally: Tally, skipped: Tally | None, partitions: Sequence[Partition]
) -> int:
    partly = tally.sizes().rows @ np.any(list(map(_outside, partitions)), axis=0)
    return int(partly + (skipped.sizes().rows[0] if skipped else 0))


def _needs_labels(counted: Sequence[Counted]) -> bool:
    return any(item.comparison.needs_labels for item in counted)


def _check_labels(tally: Tally, comparisons: Sequence[Comparison], terms: Terms) -> None:
    needing = [c.metric for c in comparisons if c.needs_labels]
    needing += ["a floor on coverage"] if terms.min_coverage else []
    require(
        not needing or tally.label_rows.any(),
        f"{''.join(needing[:1])} needs true labels, and no row has one. Give them with labels=, "
        "or ask only for what needs none",
    )


def _gates(
    tally: Tally, terms: Terms, judge: Judge, copies: float = 1
) -> dict[str, dict[str, Any]]:
    gates, covered, rows = {}, tally.coverage(), int(tally.sizes().rows.sum())
    if terms.min_coverage:
        counts = float(covered.hits.sum()) / copies, int(covered.rows.sum()) / copies
        gates["coverage"] = judge.gate(*counts, terms.min_coverage, floor=True)
    if terms.max_referral:
        referred = rows - float(tally.decided.sum())
        gates["referral_share"] = judge.gate(
            referred / copies, rows / copies, terms.max_referral, floor=False
        )
    return gates


def _about_cells(metrics: Mapping[str, Any], grouping: Grouping) -> Iterator[str]:
    if len(grouping.names) == 1:
        text = f"every row is in the group {grouping.names[0]!r}, so no gap can be measured"
        yield WarningText("one_group", text)
    for entry in metrics.values():
        if cells := entry["empty_cells"]:
            more = f" and {len(cells) - 3} more" if len(cells) > 3 else ""
            text = f"no rows to count, so no gap, for {'; '.join(cells[:3])}{more}"
            yield WarningText("empty_cell", text)


def _about_partial_labels(
    tally: Tally,
    figures: Mapping[str, Any],
    needing: Sequence[dict[str, Any]],
    pooled: Sequence[dict[str, Any]],
) -> str:
    """Also withholds verdicts, if the labelled rows are unlike the others.

    ``needing`` are the metrics that need labels, and ``pooled`` the entries that mix groups.
    """
    text = (
        f"{figures['rows'] - figures['labelled_rows']:,} of {figures['rows']:,} rows have no "
        "label. Coverage, errors and any metric that needs labels count only the others"
    )
    if checks.labels_follow_decisions(tally):
        withheld, cause = [*needing, *pooled], "the decision, so those figures"
    elif checks.labels_follow_groups(tally):
        withheld, cause = list(pooled), "the group, so figures over several groups"
    else:
        return WarningText("partial_labels", text)
    for entry in withheld:
        if entry["verdict"]:
            entry.update(verdict=INCONCLUSIVE, withheld=True, failing=None, rows_to_decide=None)
    return WarningText(
        "selective_labels",
        f"{text}. Having a label clearly depends on {cause} do not describe everyone, and get no "
        "verdict",
    )


def _could_change(
    skipped: Tally,
    counted: Mapping[str, Sequence[Counted]],
    metrics: Mapping[str, Any],
    gates: Mapping[str, Any],
    limits: Mapping[str, float],
    judge: Judge,
) -> bool:
    """Whether some way of giving groups to the skipped rows might give another verdict."""
    stand = {(entry["verdict"], True) for entry in gates.values()}
    comparisons = [item.comparison for own in counted.values() for item in own]
    distinct = list({id(comparison): comparison for comparison in comparisons}.values())
    extra = dict(zip(map(id, distinct), skipped.counts(distinct), strict=True))
    for name, own in counted.items():
        verdict, limit = metrics[name]["verdict"], limits.get(name)
        if limit is None:
            continue
        if not isinstance(own[0].comparison.contrast, Difference | MeanDifference):
            # Rows outside the cell move such a rate too, so its range is not known.
            stand.add((verdict, False))
        else:
            ends = [_widest_ends(item, extra[id(item.comparison)], judge) for item in own]
            low, high = np.max(ends, axis=0)
            stand.add((verdict, low > limit if verdict == FAIL else high <= limit))
    return (FAIL, True) not in stand and stand != {(PASS, True)}


def _widest_ends(item: Counted, extra: Counts, judge: Judge) -> tuple[float, float]:
    """The gap's interval, if any group may gain just the skipped hits, or just the misses."""
    contrast, counts = item.comparison.contrast, item.counts.map(item.partition.pool)
    outside, largest = _outside(item.partition), counts.largest
    hits = extra.hits[0] + item.counts.hits @ outside
    rows = extra.rows[0] + item.counts.rows @ outside

    def bounds(level: float) -> tuple[np.ndarray, np.ndarray]:
        ends = []
        for more_hits, more_rows in ((0, rows - hits / largest), (hits, hits / largest)):
            squares = None if counts.squares is None else counts.squares + more_hits * largest
            more = Counts(
                counts.hits + more_hits,
                counts.rows + more_rows,
                counts.group_hits + more_hits,
                counts.group_rows + more_rows,
            )
            ends.append(
                contrast.rate_bounds(replace(more, squares=squares, largest=largest), level)
            )
        return ends[0][0], ends[1][1]

    (low, high), (sure_low, sure_high) = bounds(judge.level / 2), bounds(judge.pair_level / 2)
    families = item.partition.families
    return (
        max(float(contrast.widest(sure_high[f], sure_low[f])) for f in families),
        max(float(contrast.widest(low[f], high[f])) for f in families),
    )


def _about_skipped(skipped: Mapping[str, Any]) -> str:
    outcome = {
        None: "",
        True: ". Depending on their groups, they could change the verdict",
        False: ". Whichever of these groups they are in, the verdict stands",
    }[skipped["could_change_verdict"]]
    rows = counted_noun(skipped["rows"], "row")
    return WarningText("skipped_rows", f"left out for lack of a group: {rows}{outcome}")


def _binding(metrics: Mapping[str, Any], gates: Mapping[str, Any]) -> str | None:
    """The metric or gate with the gravest verdict and, among those, most of its limit used up."""
    used = {
        name: (entry["verdict"], entry["interval"][1] / entry["closeness"])
        for name, entry in metrics.items()
        if entry["verdict"]
    }
    for name, entry in gates.items():
        low, high = entry["interval"]
        share = (1 - low) / (1 - entry["limit"]) if name == "coverage" else high / entry["limit"]
        used[name] = entry["verdict"], share
    order = (PASS, INCONCLUSIVE, FAIL)
    return max(used, key=lambda name: (order.index(used[name][0]), used[name][1]), default=None)


def _of_the_predictor(calibration: Mapping[str, Any]) -> dict[str, Any]:
    later = {
        key: calibration.get(key) for key in ("claim", "cutoffs", "score_column", "splits_ties")
    }
    return {key: calibration[key] for key in _OF_THE_PREDICTOR} | later
