"""Finds a row's group in SQL as ``predict`` does. A spelling that is in doubt finds none."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from math import isfinite

from faircover.core.data.columns import fold
from faircover.core.data.groups import Grouping
from faircover.core.interfaces.formula import Term
from faircover.inputs.bands import Bands, band_names, cuts_for, float32_edges
from faircover.inputs.groups import spelled
from faircover.serving.sql_text import Query

_CONTROLS = "\t\n\r"
_NUMERAL = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]{1,3})?")
_DOTTED_I = "İ"
_LARGEST = 1e300


def group_number(
    query: Query,
    names: Sequence[str],
    grouping: Grouping,
    combinations: Sequence[tuple[int, ...]],
    bands: Bands,
) -> Term:
    """A row's place among ``combinations``; null for a group that is missing or not among them."""
    codes = []
    for name, known, values in zip(names, grouping.columns, grouping.values, strict=True):
        if cuts := cuts_for(known, bands):
            codes.append(query.read(name, partial(_band, query, values, cuts)))
        else:
            codes.append(query.read(name, partial(_value, query, values)))
    if list(combinations) == [(n,) for n in range(len(grouping.values[0]))]:
        return Term(codes[0])
    key = " || ',' || ".join(f"CAST({code} AS TEXT)" for code in codes)
    keys = {f"'{','.join(map(str, key))}'": n for n, key in enumerate(combinations)}
    return Term(_case(key, keys))


def _case(subject: str, results: Mapping[str, int | None]) -> str:
    cases = (f"\n    WHEN {test} THEN {'NULL' if n is None else n}" for test, n in results.items())
    return f"CASE {subject}{''.join(cases)} END"


def _value(query: Query, values: tuple[str, ...], cell: str) -> str:
    """The cell's place among ``values``: as a number, as it is written, or loosely."""
    text, ways = query.text(cell), []
    others = {form: n for form, n in spelled(values).items() if form != fold(values[n])}
    written = others | {value: n for n, value in enumerate(values)}
    if query.engine.coerces and all(map(_NUMERAL.fullmatch, values)):
        ways.append(_as_number(query, written, cell))
    plain = {query.literal(form): n for form, n in written.items() if form.isprintable()}
    ways += [_case(text, plain) if plain else None, _loosely(query, written, text)]
    found = list(filter(None, ways))
    return f"COALESCE({', '.join(found)})" if len(found) > 1 else found[0]


def _as_number(query: Query, written: Mapping[str, int], cell: str) -> str | None:
    """A literal takes the column's type, so '1' equals the decimal 1.000 but not that text."""
    numbers = {form: Decimal(form) for form in written if _NUMERAL.fullmatch(form)}
    counts, tests = Counter(numbers.values()), {}
    for form, number in numbers.items():
        if counts[number] > 1 or not isfinite(number):  # such as 1.1 and 1.10
            continue
        test = f"{cell} = {query.literal(form)}"
        if number != int(number):  # DuckDB rounds the literal to the column's digits
            low, high = sorted(float(number) * share for share in (1 - 1e-7, 1 + 1e-7))
            test += f" AND {query.number(cell)} BETWEEN {low:.17e} AND {high:.17e}"
        tests[test] = written[form]
    return _case("", tests) if tests else None


def _loosely(query: Query, written: Mapping[str, int], text: str) -> str:
    """Whatever its letter case and the spaces around it."""
    if any(fold(_DOTTED_I) in fold(form) for form in written):
        text = f"REPLACE({text}, {query.literal(_DOTTED_I)}, {query.literal(fold(_DOTTED_I))})"
    # A database in a Western encoding could not even read the full-width space.
    wide = any(letter > "\u2200" for form in written for letter in form)
    spaces, tidy = _CONTROLS + "\xa0" + "\u3000" * wide, text
    for space in spaces:
        sql = query.control(space) if space in _CONTROLS else query.literal(space)
        tidy = f"REPLACE({tidy}, {sql}, ' ')"
    for _ in range(3 * any(" " in fold(form) for form in written)):
        tidy = f"REPLACE({tidy}, '  ', ' ')"
    results = {}
    for form, n in written.items():
        for spelling in _spellings(form):
            spelling = re.sub(f"[ {spaces}]+", " ", spelling).replace(_DOTTED_I, fold(_DOTTED_I))
            # SQLite lowers only A to Z, and each engine the other letters in its own way.
            literal = query.literal(spelling.encode().lower().decode())
            results[literal if spelling.isascii() else f"LOWER({literal})"] = n
    # LOWER turns some letters into others: İ into i.
    lowered = _case(f"LOWER(TRIM({tidy}))", results)
    return f"CASE WHEN UPPER(LOWER({text})) = UPPER({text}) THEN {lowered} END"


def _spellings(value: str) -> list[str]:
    if re.fullmatch(r"[+-]?\d+", value):
        return [value + zeros for zeros in ("", ".0", ".00", ",0", ",00")]
    cases = (value, value.lower(), value.upper(), value.title(), value.capitalize(), fold(value))
    forms = (unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD"))
    return [form for form in (value, *forms) if fold(form) == fold(value)]


def _band(query: Query, values: Sequence[str], cuts: Sequence[float], cell: str) -> str:
    """The place among ``values`` of the cell's band; null for one that calibration did not see."""
    names, number = band_names(cuts), query.number(cell)
    places = [values.index(name) if name in values else None for name in names]
    named = {query.literal(value): n for n, value in enumerate(values)}
    tests = {
        f"{number} = {Term.of(given).sql}": places[sum(cut <= meant for cut in cuts)]
        for given, meant in float32_edges(cuts).items()
    }
    tests |= {f"{number} < {Term.of(cut).sql}": n for cut, n in zip(cuts, places, strict=False)}
    tests[f"{number} <= {_LARGEST:e}"] = places[-1]  # NaN sorts above every number
    return f"COALESCE({_case('', tests)}, {_case(query.text(cell), named)})"
