"""The names of periods: which spellings mean one time, and which time comes first."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from faircover.core.data.columns import fold
from faircover.core.errors import InputError, require
from faircover.core.wording import listed

UNITS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {name[:end]: n for n, name in enumerate(_MONTH_NAMES, 1) for end in (3, 4, None)}
_SHORT = {"week": "w", "wk": "w", "kw": "w", "cw": "w", "quarter": "q", "month": "m"}
_CYCLES = {"w": (52, 53), "m": (12,), "q": (4,), "d": (31,), "day": (31, 365), "": (12, 52, 53)}
_ISO = re.compile(r"(\d{4}-\d\d-\d\d([ T].+?)?|\d{8}(T.+?)?)( UTC)?")
_YEAR = re.compile(r"(19|20|21)\d\d")
_DATED = re.compile(rf"\d[-/. ]\d|(?<![a-z])({'|'.join(_MONTHS)})(?![a-z])", re.IGNORECASE)
_DATE = "<date>"
_REMEDY = (
    "Write the periods as dates with their year, such as 2026-03 or 2026-W07, or give their "
    "format, such as %b-%y or %d/%m/%Y, with period_format="
)


class Time(NamedTuple):
    """Times of one ``kind`` are in the order of their ``numbers``. Several start with the year."""

    words: str
    numbers: tuple[int, ...]

    @property
    def kind(self) -> tuple[str, int]:
        return self.words, len(self.numbers)


def _date(moment: datetime) -> Time:
    return Time(_DATE, (*moment.timetuple()[:6], moment.microsecond))


@lru_cache(maxsize=2**14)
def _read(name: str) -> Time | None:
    """None unless the name has one reading: ``Nov-26`` and ``01/02/2026`` have two."""
    if iso := _ISO.fullmatch(name):
        with suppress(ValueError):
            return _date(datetime.fromisoformat(iso[1]))
    digits, words = re.findall(r"^-\d+$|\d+", name), re.findall(r"[^\W\d_]+", fold(name))
    year_last = len(digits) == 2 and not _YEAR.fullmatch(digits[0])
    digits = digits[::-1] if year_last else digits
    numbers, dated = list(map(int, digits)), bool(digits and _YEAR.fullmatch(digits[0]))
    if len(words) == 1 and words[0] in _MONTHS:
        month, words = _MONTHS[words[0]], []
        if not numbers:
            return Time("m", (month,))
        if not dated:
            return None
        numbers.insert(1, month)
    if re.fullmatch(r"0[1-9]\d\d(\d\d)?", name):
        return None  # a month before its year, as in 0126
    if not (dated or len(numbers) == 1) or not _MONTHS.keys().isdisjoint(words):
        return None
    if not words and len(numbers) == 3:
        try:
            return _date(datetime(*numbers))  # type: ignore[arg-type]
        except ValueError:
            return None
    return Time(" ".join(_SHORT.get(word, word) for word in words), tuple(numbers))


@dataclass(frozen=True)
class Calendar:
    """``format`` is one of ``strptime``, and ``unit`` gathers times by day, week or month."""

    format: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        require(
            self.unit in (None, *UNITS),
            f"period_unit= must be day, week or month, not {self.unit!r}",
        )
        require(
            self.format is None or re.search("%[YyG]", self.format),
            f"period_format= needs a year (%Y or %y), and {self.format!r} has none",
        )

    def _formatted(self, text: str) -> str | None:
        """In the form of ISO 8601, if the text has this format."""
        if (pattern := self.format) is None:
            return None
        weeks = re.search("%[UWV]", pattern) and not re.search("%[aAuwdj]", pattern)
        try:
            # Without a weekday, strptime ignores the week.
            moment = datetime.strptime(text + " 1" * bool(weeks), pattern + " %u" * bool(weeks))
        except (ValueError, re.error):
            return None
        if weeks:
            return moment.strftime(UNITS["week"])
        if re.search("%[aAuwdj]", pattern):
            return moment.replace(tzinfo=None).isoformat()
        return moment.strftime("%Y-%m" if re.search("%[mbB]", pattern) else "%Y")

    def time(self, name: str) -> Time | None:
        return _read(self._formatted(name) or name)

    def key(self, name: str) -> Time | str:
        """Equal for two spellings of one period."""
        return self.time(name) or fold(name)

    def kind(self, name: str) -> tuple[str, int] | None:
        return time.kind if (time := self.time(name)) else None

    def is_whole(self, name: str) -> bool:
        """Whether this names one day, week or month, as the unit is."""
        time = self.time(name)
        if time and time.words == _DATE:
            return self.unit == "day" and not any(time.numbers[3:])
        return bool(time and self.unit == {("", 2): "month", ("w", 2): "week"}.get(time.kind))

    def name(self, text: str) -> str:
        """The period that a user's value lies in. A time zone's offset is not applied."""
        formatted = self._formatted(text)
        time = _read(formatted or text)
        require(
            formatted or not self.format or (time and len(time.numbers) > 1),
            f"the period {text!r} does not have the format {self.format!r}",
        )
        if time and time.words == _DATE:
            moment = datetime(*time.numbers)  # type: ignore[arg-type]
            if self.unit or not any(time.numbers[3:]):
                return moment.strftime(UNITS[self.unit or "day"])
            return moment.isoformat(" ")
        require(
            not self.unit or self.is_whole(text),
            f"the period {text!r} is not a date with one reading, so its {self.unit} is unknown. "
            "Give its format, such as %d/%m/%Y, with period_format=",
        )
        return formatted or text

    def require_readable(self, known: Sequence[str], given: Sequence[str]) -> None:
        """A log's dates must have one reading, unless the monitor has counted such names before."""
        if all(map(self.time, known)):
            doubtful = [name for name in given if not self.time(name) and _DATED.search(name)]
            require(not doubtful, f"cannot tell when {listed(doubtful[:3])} is. {_REMEDY}")

    def ordered(self, known: Sequence[str], given: Sequence[str]) -> list[str]:
        """All names in time order. One new name that tells no time goes last."""
        new = list(dict.fromkeys([*known, *given]))[len(known) :]
        names, kinds = [*known, *new], set(map(self.kind, new or given))
        unclear = InputError(f"cannot tell the order in time of {listed(new)}. {_REMEDY}")
        if len(kinds) != 1 or (kind := kinds.pop()) is None:
            if len(new) > 1:
                raise unclear
            return names
        times = {name: t.numbers for name in names if (t := self.time(name)) and t.kind == kind}
        order: list[str] | None = sorted(times, key=times.__getitem__)
        if kind[1] == 1:
            numbers = {name: number for name, (number,) in times.items()}
            order = _by_number(numbers, new, given, _CYCLES.get(kind[0], ())) if new else [*times]
        if order is None:
            raise unclear
        following = iter(order)
        return [next(following) if name in times else name for name in names]


def _by_number(
    numbers: dict[str, int], new: list[str], given: Sequence[str], cycles: Sequence[int]
) -> list[str] | None:
    """Numbers without a year may start again, as week 1 follows week 52. None if in doubt."""
    old, rising = list(numbers)[: -len(new)], sorted(numbers, key=numbers.__getitem__)
    first, last = numbers[rising[0]], numbers[rising[-1]]
    widest = max((numbers[b] - numbers[a] for a, b in pairwise(rising)), default=0)
    cycles = [cycle for cycle in cycles if last <= cycle and first + cycle - last <= widest]
    if not cycles or (widest == 1 and len(new) == 1 and old == rising[1:]):
        return rising

    def follows(names: Sequence[str]) -> bool:
        steps = [numbers[b] - numbers[a] for a, b in pairwise(names)]
        return any(all(step % cycle in (1, 2) for step in steps) for cycle in cycles)

    for way in (1, -1):
        if len(given) == len(numbers) and follows(given[::way]):
            return list(given[::way])
        if follows([*old[-1:], *new[::way]]):
            return [*old, *new[::way]]
    return rising if widest == 1 or (len(new) == 1 and [*old, *new] == rising) else None
