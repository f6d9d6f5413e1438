"""A study's cells as tidy rows: one value a column."""

from collections.abc import Sequence
from statistics import stdev
from typing import Any

from faircover.studies.slices import CELL_KEYS, Cell

_COUNTS = ("seeds", "splits", "calibration_rows", "rows")


def seed_spread(values: Sequence[float | None]) -> float | None:
    """The standard deviation over seeds; None with one seed, or an undefined value."""
    defined = [value for value in values if value is not None]
    return stdev(defined) if len(defined) == len(values) > 1 else None


def cell_record(cell: Cell) -> dict[str, Any]:
    record = {key: cell[key] for key in (*CELL_KEYS, *_COUNTS, "train_seconds")}
    for key in ("accuracy", "coverage", "mean_size", "coverage_gap", "size_gap"):
        record |= {key: cell[key], f"{key}_sd": seed_spread([s[key] for s in cell["per_seed"]])}
        if key.endswith("_gap"):
            parts = (cell[f"{key}_{part}"] for part in ("interval", "shuffled", "per_split"))
            record |= _beside_gap(key, *parts)
    change = cell["coverage_gap_change"] or {}
    record["coverage_gap_against"] = change.get("against")
    record["coverage_gap_change"] = change.get("change")
    record |= _ends("coverage_gap_change", change.get("interval"))
    for name, entry in cell["metrics"].items():
        key = f"{name}_gap"
        spread = seed_spread([seed["metrics"][name] for seed in cell["per_seed"]])
        record |= {key: entry["gap"], f"{key}_sd": spread}
        record |= _beside_gap(key, entry["interval"], entry["gap_shuffled"], entry["gap_per_split"])
        record[f"{name}_share_above_closeness"] = entry["share_above_closeness"]
    return record


def group_records(cell: Cell) -> list[dict[str, Any]]:
    return [
        {key: cell[key] for key in CELL_KEYS}
        | {"group": name, "rows": group["rows"], "coverage": group["coverage"]}
        | _ends("coverage", group["coverage_interval"])
        | {"mean_size": group["mean_size"]}
        for name, group in cell["groups"].items()
    ]


def seed_records(cell: Cell) -> list[dict[str, Any]]:
    return [
        {key: cell[key] for key in CELL_KEYS}
        | {key: value for key, value in training.items() if not isinstance(value, dict)}
        | {f"{name}_gap": gap for name, gap in training["metrics"].items()}
        for training in cell["per_seed"]
    ]


def _ends(key: str, interval: Sequence[float] | None) -> dict[str, Any]:
    return dict(zip((f"{key}_low", f"{key}_high"), interval or (None, None), strict=True))


def _beside_gap(key: str, interval: Any, shuffled: Any, per_split: Any) -> dict[str, Any]:
    return _ends(key, interval) | {
        f"{key}_shuffled": shuffled["mean"],
        f"{key}_shuffled_high": shuffled["high"],
        f"{key}_per_split": per_split,
    }
