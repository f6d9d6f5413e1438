"""Peak memory of predicting and auditing a file, as the file grows. Prints a Markdown table.

python benchmarks/streaming.py [--rows 1000000 10000000]

Each job runs in a process of its own, and reads its peak from /proc, so this needs Linux.
"""

import argparse
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from faircover.files.auditing import audit_file
from faircover.files.formats.writing import write_table
from faircover.files.held_out import calibrate_file, read_held_out
from faircover.files.predicting import predict_file
from faircover.predictor.conformal import ConformalPredictor

CLASSES = ("a", "b", "c", "d")
FORMATS = ("csv", "csv.gz", "parquet")
ROWS_AT_ONCE = 100_000


def generate(rows: int) -> Iterator[pl.DataFrame]:
    random = np.random.default_rng(0)
    for start in range(0, rows, ROWS_AT_ONCE):
        count = min(ROWS_AT_ONCE, rows - start)
        chances = random.dirichlet(np.ones(len(CLASSES)), count)
        labels = random.multinomial(1, chances).argmax(axis=1)
        yield pl.DataFrame(
            chances.round(6), [f"p_{c}" for c in CLASSES], orient="row"
        ).with_columns(
            id=pl.int_range(start, start + count),
            label=pl.Series(CLASSES).gather(labels),
            group=pl.Series(["north", "south", "east"]).gather(random.integers(3, size=count)),
        )


def predict(folder: Path, suffix: str) -> None:
    predictor = ConformalPredictor.load(folder / "predictor.json")
    predict_file(predictor, folder / f"rows.{suffix}", folder / f"sets.{suffix}")


def audit(folder: Path, suffix: str) -> None:
    path = folder / f"sets.{suffix}"
    audit_file(path, label="label", groups=["group"], metrics="demographic_parity", closeness=0.1)


def measure(job: Callable[[Path, str], None], folder: Path, suffix: str) -> str:
    start = time.perf_counter()
    job(folder, suffix)
    seconds = time.perf_counter() - start
    # Unlike ru_maxrss, this peak is not inherited from the parent process.
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return f"{int(peak) / 1024:.0f} | {seconds:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    sizes = parser.parse_args().rows
    print("| format | rows | predict, MiB | seconds | audit, MiB | seconds |")
    print("|---|--:|--:|--:|--:|--:|")
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / "calibration.csv", generate(10_000))
        held_out = read_held_out(folder / "calibration.csv", label="label", groups=["group"])
        predictor = calibrate_file(ConformalPredictor(0.1, "aps", "per_group"), held_out)
        predictor.save(folder / "predictor.json")
        for suffix in FORMATS:
            for rows in sizes:
                write_table(folder / f"rows.{suffix}", generate(rows))
                cells = [suffix, f"{rows:,}"]
                for job in (predict, audit):
                    with ProcessPoolExecutor(1, get_context("spawn")) as process:
                        cells.append(process.submit(measure, job, folder, suffix).result())
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
