"""What happened to the people of each group, for a reader with no statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from faircover.auditing.report import AuditReport
from faircover.core.data.columns import as_text, fold
from faircover.core.errors import require
from faircover.core.wording import listed
from faircover.reporting.blocks import Table
from faircover.reporting.pages.parts import Bars, Part, Section
from faircover.reporting.pages.withholding import is_withheld
from faircover.reporting.views.audit import everyone

_MOST_DECISIONS = 6


@dataclass(frozen=True)
class Outcomes:
    """The reader's word for each decision, such as "approved" for the class 1."""

    words: Mapping[str, str]

    @classmethod
    def of(cls, classes: Sequence[str], given: Mapping[Any, str] | None) -> Self:
        known = {fold(name): name for name in classes}
        words = {name: f"decided {name}" for name in classes}
        for key, word in (given or {}).items():
            name = known.get(fold(as_text(key) or ""))
            require(name, f"outcomes= names {key!r}, and the classes are {listed(classes)}")
            words[str(name)] = str(word)
        return cls(words)


def opening(report: AuditReport, outcomes: Outcomes) -> list[str]:
    """For two classes: who gets the favoured decision, and who is referred, how often."""
    groups = {name: group for name, group in report.groups.items() if _is_shown(group)}
    if len(report.classes) != 2 or len(groups) < 2:
        return []
    label = report.positive_labels[-1]
    word = outcomes.words[label]
    favoured = {name: group["decisions"][label] for name, group in groups.items()}
    referred = {name: group["referral_share"] for name, group in groups.items()}
    return [
        f"{word[:1].upper()}{word[1:]}: {_ends(report, favoured, ratio=True)}",
        f"Referred to a person: {_ends(report, referred, ratio=False)}",
    ]


def _is_shown(group: Mapping[str, Any]) -> bool:
    return bool(group["rows"]) and not is_withheld(group["referral_share"])


def _ends(report: AuditReport, shares: Mapping[str, float], ratio: bool) -> str:
    """The lowest and the highest share. Attributes that are taken separately are not mixed."""
    families: dict[str, list[str]] = {}
    for name in shares:
        families.setdefault(name.partition("=")[0] * report.separately, []).append(name)
    texts = []
    for names in families.values():
        low, high = (pick(names, key=shares.__getitem__) for pick in (min, max))
        if low == high:
            texts.append(
                f"{shares[low]:.1%} {f'of {low}' if len(names) == 1 else 'in every group'}."
            )
            continue
        ends = [f"{shares[name]:.1%} of {name}" for name in (low, high)]
        texts.append(("{} and {}." if len(names) == 2 else "from {} to {}.").format(*ends))
        texts += [f"The lower share is {shares[low] / shares[high]:.2f} of the higher."] * ratio
    return " ".join(text[:1].upper() + text[1:] if n else text for n, text in enumerate(texts))


def people_section(report: AuditReport, outcomes: Outcomes) -> Section:
    two = len(report.classes) == 2
    labels = report.classes[::-1] if two else report.classes
    each = labels if len(labels) <= _MOST_DECISIONS else []
    names = [outcomes.words[label] for label in each] or ["decided"]
    rows, bars = [], []
    for name, group in everyone(report):
        referred = group["referral_share"]
        shares = [group["decisions"][label] for label in each] or [1 - (referred or 0)]
        counts = (_counted(share, group["rows"]) for share in (*shares, referred))
        rows.append([name, f"{group['rows']:,}", *counts])
        bars += [(name, [shares[0], referred, shares[1]])] if two and _is_shown(group) else []
    parts: list[Part] = [
        "A case is decided automatically when one outcome alone is plausible. Otherwise it is "
        "referred to a person.",
        Table("Decisions", ["group", "cases", *names, "referred"], rows),
    ]
    parts += [Bars([names[0], "referred", names[1]], bars)] if two else []
    return Section("What happened to people", parts + _errors(report, outcomes, each))


def _errors(report: AuditReport, outcomes: Outcomes, labels: Sequence[str]) -> list[Part]:
    if not report.labelled_rows:
        return ["The true outcomes are not known here, so wrong decisions could not be counted."]
    rows = []
    for name, group in everyone(report):
        pairs = [
            ((group["decided_error"][label] or 0) * count, count)
            for label, count in group["decided_with_label"].items()
        ]
        by_label = dict(zip(report.classes, pairs, strict=True))
        overall = group["all_decided"]["wrong"], group["all_decided"]["rows"]
        shares = [*map(group["decisions"].__getitem__, labels), any(group["decisions"].values())]
        cells = zip([*map(by_label.__getitem__, labels), overall], shares, strict=True)
        rows.append([name, *(_wrong(wrong, n, bool(share)) for (wrong, n), share in cells)])
    header = ["group", *(f"{outcomes.words[label]} wrongly" for label in labels), "all decisions"]
    note = (
        f"Only the {report.labelled_rows:,} cases whose true outcome is known are counted in this "
        "table. They may not be typical."
    )
    table = Table("Automatic decisions that were wrong", header, rows)
    return [table, note] if report.labelled_rows < report.rows else [table]


def _counted(share: float | None, rows: int) -> str:
    if is_withheld(share):
        return f"{share}"
    return "none" if share is None or not rows else f"{round(share * rows):,} ({share:.1%})"


def _wrong(wrong: float, count: int, decided: bool) -> str:
    if is_withheld(count):
        return f"{count}"
    if count:
        return f"{round(wrong):,} of {count:,} ({wrong / count:.1%})"
    return "outcomes unknown" if decided else "none decided"
