"""One step from each released format of the saved model to the next."""

from dataclasses import asdict

from faircover.plugins.datasets.shared.features import MAX_CATEGORIES, OneHot, Standardised
from faircover.storage.document import Document


def from_format_1(document: Document) -> Document:
    """Its one archive also held sums of each node's features, which are no longer read."""
    model = dict(document["model"])
    layout, checksum = model["layout"], model.pop("tensors")
    archive = {"file": f"tensors-{checksum[:16]}.npz", "sha256": checksum}
    model |= {"archives": {"weights": archive}, "skill": None}
    if layout["reads_edges"]:
        arrays = {"keys": "seen/keys", "uses": "seen/uses"}
        arrays |= {"labels": "labels", "memberships": "memberships"}
        model["archives"]["seen"] = archive | {"arrays": arrays}
    if encoding := layout["encoding"]:
        rows = model["predictor"]["summary"]["rows"]  # the table had at least these
        features = [asdict(_feature(column, rows)) for column in encoding["features"]]
        model["layout"] = layout | {"encoding": encoding | {"features": features, "rows": rows}}
    return document | {"model": model}


def _feature(column: Document, rows: int) -> Standardised | OneHot:
    if "unit" in column:  # the largest value of any row
        mean, deviation = (column[key] * column["unit"] for key in ("mean", "deviation"))
        return Standardised(
            column["name"], mean if deviation else 0.0, deviation, column["flagged"]
        )
    # The file does not say which categories were rare, so it keeps the name of none.
    digest, cut = OneHot(column["name"], ()).digest, len(column["values"]) >= MAX_CATEGORIES
    values = tuple(None if value is None else digest(value) for value in column["values"])
    return OneHot(column["name"], values, cut, rows if cut else len(values), hashed=True)
