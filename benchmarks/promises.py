"""Measures what certified and tilted promise and cost, and prints Markdown tables.

    FAIRCOVER_DATA=data python benchmarks/promises.py

Each file of the folder predictions/, beside FAIRCOVER_DATA, serves as a population: calibration
rows are drawn from it with replacement, and figures on the whole file are then the true ones.
"""

import argparse
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import polars
import torch

from faircover import Groups, Rows

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from hard_populations import HARD_CASES, METRICS, Case, hard_case, shifted_groups

FIRST_SEED = 100_000
STRATEGIES = ("marginal", "fair", "fair_classwise", "certified", "tilted")
REAL = [
    ("adult_occupation", "sex", "demographic_parity", 0.1, 10_000, ()),
    ("adult_occupation", "sex", "demographic_parity", 0.05, 40_000, ()),
    ("adult_occupation", "sex", "equal_opportunity", 0.1, 20_000, ()),
    ("acs_income", "race", "demographic_parity", 0.1, 40_000, ("tilted:use_groups=true",)),
    ("credit_education", "age", "demographic_parity", 0.1, 10_000, ()),
]
UNEVEN = [((0.8, 0.15, 0.05), "equal_opportunity"), ((0.7, 0.2, 0.07, 0.03), "demographic_parity")]


def read_population(path: Path, group: str) -> Rows:
    table = polars.read_csv(path)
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


def header(*names: str) -> None:
    print()
    line(names)
    line(["---"] * len(names))


def figures(case: Case, strategy: str, calibrations: int) -> list[str]:
    found = case.measure(strategy, calibrations, FIRST_SEED)
    return [
        f"{found.sizes.mean():.3f}",
        f"{found.coverages.mean():.4f}",
        f"{found.exceeded.mean():.1%}",
    ]


def compare(name: str, case: Case, strategies: Iterable[str], calibrations: int) -> None:
    title = f"{name}, {case.metric} {case.closeness:g}, {case.rows:,} rows"
    for strategy in strategies:
        line([title, f"`{strategy}`", *figures(case, strategy, calibrations)])
        title = ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrations", type=int, default=200)
    parser.add_argument("--only", choices=["real", "uneven", "hard"], help="print one table")
    arguments = parser.parse_args()
    calibrations = arguments.calibrations
    torch.set_num_threads(1)
    columns = ("strategy", "mean size", "mean coverage", "true gap above c")
    if arguments.only in (None, "real"):
        folder = Path(os.environ.get("FAIRCOVER_DATA", "data")).parent / "predictions"
        if not folder.is_dir():
            parser.error(f"there is no folder {folder}: set FAIRCOVER_DATA to the one beside it")
        header("data and criterion", *columns)
        for name, group, metric, closeness, rows, further in REAL:
            case = Case(read_population(folder / f"{name}.csv.gz", group), rows, metric, closeness)
            compare(f"`{name}` by {group}", case, STRATEGIES + further, calibrations)
    if arguments.only in (None, "uneven"):
        header("groups and criterion", *columns)
        for shares, metric in UNEVEN:
            case = Case(shifted_groups(shares, signal=0.08), 10_000, metric, 0.1)
            name = "/".join(f"{100 * share:g}" for share in shares) + "%"
            compare(name, case, STRATEGIES, calibrations)
    if arguments.only in (None, "hard"):
        each = "size, coverage, gap above c"
        header("case", "metric", "c", f"`certified`: {each}", f"`tilted`: {each}")
        for name in HARD_CASES:
            for metric in METRICS:
                case = hard_case(name, metric)
                found = [", ".join(figures(case, s, calibrations)) for s in STRATEGIES[-2:]]
                line([name, metric, f"{case.closeness:.3f}", *found])


if __name__ == "__main__":
    main()
