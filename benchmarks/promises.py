"""Measures what the strategies promise and cost, and prints Markdown tables.

    FAIRCOVER_DATA=data python benchmarks/promises.py

Each file of the folder predictions/, beside FAIRCOVER_DATA, serves as a population: calibration
rows are drawn from it with replacement, and figures on the whole file are then the true ones.
"""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars
import torch

from faircover import Groups, Rows

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from hard_populations import HARD_CASES, Case, hard_case, shifted_groups, tied

FIRST_SEED = 100_000
COLUMNS = (
    "data, criterion and rows",
    "strategy",
    "size",
    "empty",
    "full",
    "coverage",
    "gap above c",
)
STRATEGIES = ("marginal", "fair", "fair_classwise", "certified", "tilted", "matched")
REAL = [
    ("adult_occupation", "sex", "demographic_parity", 0.1, 10_000, ()),
    ("adult_occupation", "sex", "equal_opportunity", 0.1, 20_000, ()),
    ("acs_income", "race", "demographic_parity", 0.1, 40_000, ("tilted:use_groups=true",)),
    ("credit_education", "age", "demographic_parity", 0.1, 10_000, ()),
]
UNEVEN = [((0.8, 0.15, 0.05), "equal_opportunity"), ((0.7, 0.2, 0.07, 0.03), "demographic_parity")]
ADULT, ACS, CREDIT = (
    ("adult_occupation", "sex"),
    ("acs_income", "race"),
    ("credit_education", "age"),
)
PARITY, OPPORTUNITY = "demographic_parity", "equal_opportunity"
# Each: the table, the metric, the labelled and the unlabelled rows, and the strategies.
FEW = [
    (ADULT, PARITY, 2000, 0, ("certified", "matched")),
    (ADULT, PARITY, 2000, 20_000, ("tilted", "matched")),
    (ACS, PARITY, 2000, 0, ("certified", "matched")),
    (ACS, PARITY, 2000, 20_000, ("tilted", "matched")),
    (CREDIT, PARITY, 2000, 0, ("certified", "matched")),
    (CREDIT, PARITY, 2000, 20_000, ("tilted", "matched")),
    *((table, OPPORTUNITY, 5000, 0, ("certified", "matched")) for table in (ADULT, ACS, CREDIT)),
]
DECISIONS = [("referral_parity", None), ("decision_parity", [1])]
# The title of a line, what is asked, and the strategies to measure.
Lines = Iterator[tuple[str, Case, Sequence[str]]]


def read_population(path: Path, group: str) -> Rows:
    table = polars.read_csv(path).drop_nulls(group)
    if "score" in table.columns:
        table = table.with_columns(p_0=1 - polars.col("score"), p_1="score")
    columns = [name for name in table.columns if name.startswith("p_")]
    classes = tuple(name.removeprefix("p_") for name in columns)
    probabilities = torch.tensor(table.select(columns).to_numpy()).contiguous()
    return Rows(
        probabilities / probabilities.sum(dim=1, keepdim=True),
        classes,
        known_labels=torch.tensor([classes.index(str(label)) for label in table["label"]]),
        known_groups=Groups.from_values(table[group].to_numpy()),
    )


def line(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def figures(case: Case, strategy: str, calibrations: int) -> list[str]:
    found = case.measure(strategy, calibrations, FIRST_SEED)
    return [
        f"{found.sizes.mean():.3f}",
        *(f"{shares.mean():.1%}" for shares in (found.empty, found.full)),
        f"{found.coverages.mean():.4f}",
        f"{found.exceeded.mean():.1%}",
    ]


def real(name: str, group: str) -> tuple[str, Rows]:
    folder = Path(os.environ.get("FAIRCOVER_DATA", "data")).parent / "predictions"
    if not folder.is_dir():
        sys.exit(f"there is no folder {folder}: set FAIRCOVER_DATA to the one beside it")
    return f"`{name}` by {group}", read_population(folder / f"{name}.csv.gz", group)


def many_rows() -> Lines:
    for name, group, metric, closeness, rows, further in REAL:
        title, population = real(name, group)
        yield title, Case(population, rows, metric, closeness), STRATEGIES + further


def few_rows() -> Lines:
    for table, metric, rows, more, strategies in FEW:
        title, population = real(*table)
        yield title, Case(population, rows, metric, 0.1, unlabelled=more), strategies
    title, population = real(*ACS)
    complete = Case(population, 1000, PARITY, 0.1, unlabelled=2000, complete=True)
    yield title, complete, ("tilted:use_groups=true", "matched")


def decisions() -> Lines:
    title, population = real("adult_income", "sex")
    for metric, labels in DECISIONS:
        case = Case(population, 10_000, metric, 0.05, labels, "lac", alpha=0.05)
        yield title, case, ("marginal", "certified", "matched")
    title, population = real("hmda_pricing", "race")
    for alpha in (0.07, 0.05):
        case = Case(population, 10_000, "decision_ratio", 0.2, [1], "lac", alpha=alpha)
        yield f"{title}, alpha {alpha}", case, ("marginal", "matched")


def uneven() -> Lines:
    for shares, metric in UNEVEN:
        case = Case(shifted_groups(shares, signal=0.08), 10_000, metric, 0.1)
        title = "/".join(f"{100 * share:g}" for share in shares) + "%"
        yield title, case, ("marginal", *STRATEGIES[-3:])


def hard() -> Lines:
    five = shifted_groups([0.55, 0.25, 0.1, 0.06, 0.04], signal=0.7, classes=3)
    two, above = shifted_groups([0.6, 0.4], signal=0.8, classes=3), "gap just above c"
    cases = [
        (name, hard_case(name, metric)) for name in HARD_CASES for metric in (PARITY, OPPORTUNITY)
    ]
    cases += [
        (above, replace(hard_case(above, PARITY), rows=500, unlabelled=3000)),
        ("five groups, a cell of 20", Case(five, 2000, OPPORTUNITY, 0.1)),
        ("five groups", Case(five, 1000, PARITY, 0.1, unlabelled=5000)),
        ("scores in steps of 0.2, with ids", Case(tied(two, 0.2), 2000, PARITY, 0.1, score="lac")),
        (
            "in steps of 0.05, without ids",
            Case(tied(two, ids=False), 2000, PARITY, 0.1, score="lac"),
        ),
    ]
    for title, case in cases:
        yield title, case, STRATEGIES[-3:]


def main() -> None:
    tables = {
        "real": many_rows,
        "few": few_rows,
        "decisions": decisions,
        "uneven": uneven,
        "hard": hard,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrations", type=int, default=200)
    parser.add_argument("--only", choices=list(tables), help="print one table")
    parser.add_argument("--strategy", action="append", help="print only its lines")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in [arguments.only] if arguments.only else tables:
        print()
        line(COLUMNS)
        line(["---"] * len(COLUMNS))
        for title, case, strategies in tables[name]():
            more = f" + {case.unlabelled:,}{' complete' * case.complete}" * bool(case.unlabelled)
            title = f"{title}, {case.metric} {case.closeness:.3g}, {case.rows:,}{more}"
            for strategy in strategies:
                if strategy in (arguments.strategy or strategies):
                    line([title, f"`{strategy}`", *figures(case, strategy, arguments.calibrations)])
                    title = ""


if __name__ == "__main__":
    main()
