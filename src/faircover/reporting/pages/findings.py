"""An audit's verdict for a reader with no statistics: what was tested, what was not, what next."""

from collections.abc import Iterator, Mapping
from typing import Any

from faircover.auditing.conclusion import rests_on, why_no_pass
from faircover.auditing.report import AuditReport
from faircover.auditing.verdict import FAIL, INCONCLUSIVE, PASS, POWER
from faircover.core.errors import PluginError
from faircover.core.registry import registry
from faircover.core.registry.options import parse_spec
from faircover.core.wording import listed, percent
from faircover.reporting.blocks import Table
from faircover.reporting.pages.parts import Points, Section
from faircover.reporting.pages.people import Outcomes
from faircover.reporting.pages.withholding import is_withheld
from faircover.reporting.views.audit import is_about

_GATES = {
    "coverage": "Enough cases are decided rightly, or referred with their true outcome still open",
    "referral_share": "Few cases are referred",
}
_RESULTS = {PASS: "met", FAIL: "not met", INCONCLUSIVE: "cannot tell", None: "no limit set"}
_BLIND = "This check counts a referral as that decision, and so cannot say who really gets it."


def headline(report: AuditReport, outcomes: Outcomes) -> str:
    if report.verdict == PASS and report.hollow:
        return f"Pass in name only: it rests on {rests_on(report.hollow[-1:])}"
    if report.verdict == INCONCLUSIVE and report.doubts:
        return f"Inconclusive: {why_no_pass(report.doubts[-1:])}"
    if report.verdict == INCONCLUSIVE and report.binding is None:
        return "Inconclusive: no limit was set, so nothing was judged"
    if report.verdict == FAIL and report.binding in report.gates:
        return "Fail: too many cases are " + (
            "wrong" if report.binding == "coverage" else "referred"
        )
    claim = "every limit is met" if report.gates else "the gap between groups is within the limit"
    left_out = len(report.classes) == 2 and True not in _judged_by_label(report)
    caveat = (
        f". How often each group is {outcomes.words[report.positive_labels[-1]]} was not tested"
    )
    return {
        PASS: f"Pass: {claim}" + caveat * left_out,
        FAIL: "Fail: the gap between groups is above the limit",
        INCONCLUSIVE: f"Inconclusive: these rows cannot show that {claim}",
        None: "No verdict: no limit on the gap was set",
    }[report.verdict]


def meaning(metric: str) -> str:
    """What a metric asks, in its plugin's own words; for an unregistered one, its name."""
    try:
        summary = registry.find("metric", parse_spec(metric)[0]).plugin.summary
    except PluginError:
        return metric
    return summary.partition(";")[0].rstrip(".") or metric  # what follows is about its options


def binding(report: AuditReport, outcomes: Outcomes) -> list[str]:
    """The one check that settles the verdict, or that is nearest to its limit."""
    if report.binding is None:
        return []
    asks, measured, limit, _ = _check(report, report.binding, outcomes)
    entry = (report.gates | report.metrics)[report.binding]
    opening = {
        PASS: "Nearest to its limit"
        if len(report.gates | report.metrics) > 1
        else "Tested and met",
        FAIL: "Not met",
        INCONCLUSIVE: "Not settled",
    }[entry["verdict"]]
    text = f"{opening}: “{asks}”. Measured: {measured}. The limit is {limit}."
    return [text + (f" {_BLIND}" if _counts_referrals(report, entry) else "")]


def sections(report: AuditReport, outcomes: Outcomes) -> list[Section]:
    checks = (_check(report, name, outcomes) for name in report.metrics | report.gates)
    rows = [[result, *others] for *others, result in checks]
    table = Table("Checks", ["result", "what was asked", "measured", "limit"], rows, (0, 1, 2, 3))
    chance = (
        f"A result allows for chance: “met” and “not met” each hold with "
        f"{percent(report.confidence)} confidence for cases like these, and not only for these."
    )
    return [
        Section("What was tested", [table, chance] if rows else ["Nothing: no check was named."]),
        Section("What was not tested", [Points(list(_untested(report, outcomes)))]),
        Section("What to do next", [Points(list(_next_steps(report)))]),
    ]


def _counts_referrals(report: AuditReport, entry: Mapping[str, Any]) -> bool:
    inclusion = entry.get("measures") == "inclusion" and entry["comparisons"][0]["label"]
    return bool(inclusion and len(report.classes) == 2 and report.full_share)


def _check(report: AuditReport, name: str, outcomes: Outcomes) -> list[str]:
    """What was asked, what was measured, the limit and the result."""
    if name in report.gates:
        entry = report.gates[name]
        side = "at least" if name == "coverage" else "at most"
        measured = "nothing" if entry["value"] is None else f"{entry['value']:.1%} of cases"
        measured = "withheld" if is_withheld(entry["value"]) else measured
        return [
            _GATES[name],
            measured,
            f"{side} {percent(entry['limit'])}",
            _RESULTS[entry["verdict"]],
        ]
    entry = report.metrics[name]
    limit = "none" if entry["closeness"] is None else _apart(entry, entry["closeness"], limit=True)
    return [meaning(name), _measured(report, entry, outcomes), limit, _RESULTS[entry["verdict"]]]


def _apart(entry: Mapping[str, Any], gap: float, limit: bool = False) -> str:
    if "ratio" in entry:
        return f"a ratio of at least {1 - gap:.10g}" if limit else f"a ratio of {1 - gap:.3f}"
    most, quantity = "at most " * limit, entry["measures"] == "quantity"
    number = f"{gap if quantity else 100 * gap:{'.10g' if limit else '.2f' if quantity else '.1f'}}"
    return f"a difference of {most}{number}{'' if quantity else ' points'}"


def _measured(report: AuditReport, entry: Mapping[str, Any], outcomes: Outcomes) -> str:
    if (pair := entry["failing"] or entry["worst"]) is None:
        if is_withheld(entry["gap"]):
            return "withheld, since it would give away the figure of a few cases"
        return "nothing, since a group has no cases to count"
    comparison = next(c for c in entry["comparisons"] if is_about(c, pair))
    high, low = (comparison["groups"][name]["rate"] or 0.0 for name in pair["groups"])
    form = ".2f" if entry["measures"] == "quantity" else ".1%"
    subject = ""
    if pair["label"] is not None:
        word = outcomes.words[pair["label"]]
        subject = f"{word} or referred, " if _counts_referrals(report, entry) else f"{word}, "
        subject = (
            f"{pair['label']} left open, "
            if entry["measures"] == "inclusion" and len(report.classes) > 2
            else subject
        )
        subject += f"among {pair['cell']}, " * entry["needs_labels"]
    gap = (1 - low / high if high else 0.0) if "ratio" in entry else high - low
    return (
        f"{subject}{low:{form}} for {pair['groups'][1]} and {high:{form}} for {pair['groups'][0]}: "
        + _apart(entry, gap)
    )


def _judged_by_label(report: AuditReport) -> set[bool]:
    """Holds True if the groups' decisions were judged, and False if their referrals were."""
    return {
        entry["comparisons"][0]["label"] is not None
        for entry in report.metrics.values()
        if entry["verdict"] and entry["measures"] != "inclusion" and not entry["needs_labels"]
    }


def _untested(report: AuditReport, outcomes: Outcomes) -> Iterator[str]:
    judged = [entry for entry in report.metrics.values() if entry["verdict"]]
    by_label = _judged_by_label(report)
    if True not in by_label:
        word = (
            outcomes.words[report.positive_labels[-1]]
            if len(report.classes) == 2
            else "given each decision"
        )
        yield f"Whether the groups are {word} equally often."
    if False not in by_label:
        yield "Whether the groups are referred equally often."
    if not any(entry["needs_labels"] for entry in judged):
        yield "Whether wrong decisions fall equally on the groups."
    for gate, text in (("coverage", "are wrong"), ("referral_share", "are referred")):
        if gate not in report.gates:
            yield f"Whether too many cases {text} overall: no limit was set."
    if report.scope():
        yield f"Outcomes other than {listed([outcomes.words[k] for k in report.positive_labels])}."
    columns = " and ".join(report.group_columns) or "the one given"
    yield f"Any grouping other than by {columns}" + (
        ", and combinations of those." if report.separately else "."
    )
    if report.reference_group:
        yield "Differences between two groups of which neither is the reference group."
    if report.skipped:
        yield f"The {report.skipped['rows']:,} cases whose group is not known."
    yield "What people decide about the cases that are referred to them."


def _next_steps(report: AuditReport) -> Iterator[str]:
    if report.hollow:
        yield (
            "Do not cite this as evidence of fair decisions. Test the decisions themselves, and "
            "set a limit on referrals."
        )
    if any(entry["verdict"] == FAIL for entry in report.metrics.values()):
        yield (
            "Set the rule again with this limit as a requirement, or improve the model. Then audit "
            "fresh cases. Cut-offs by group cost the fewest referrals, where the law allows them."
        )
    if (
        report.gates.get("coverage", {}).get("verdict") == FAIL
        or "low_coverage" in report.warning_codes
    ):
        yield "Check that the scores are those of the right outcome. Then set the rule again."
    if report.gates.get("referral_share", {}).get("verdict") == FAIL:
        yield "For fewer referrals, accept more errors or a wider gap, or improve the model."
    if {"reused_rows", "repeated_rows"} & set(report.doubts):
        yield "Audit fresh cases, with one row for each."
    if "skipped_rows" in report.doubts:
        yield "Find the groups of the cases that lack one."
    if report.verdict == INCONCLUSIVE and report.binding and not report.doubts:
        rows = max((entry["rows_to_decide"] or 0 for entry in report.metrics.values()), default=0)
        yield (
            f"Audit more cases: about {rows:,} would settle it in {POWER:.0%} of audits, if the "
            "shares stay as they are."
            if rows
            else "Audit more cases, with their true outcomes, above all of the smallest group. "
            "A figure very near its limit may never be settled."
        )
    if report.binding is None:
        yield "Choose a check and a limit before you look at fresh cases, and audit those."
    if report.verdict == PASS and not report.hollow:
        yield "Decide whether what was not tested matters for this use."
        yield "Keep watching: this result holds only while new cases are like these."
