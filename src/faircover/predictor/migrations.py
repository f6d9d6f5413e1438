"""One step from each released format of the saved predictor to the next."""

from faircover.core.warnings import code_of, warning_fields, warnings_in
from faircover.predictor.summary import shareable_summary
from faircover.storage.document import Document, checksum
from faircover.storage.state import plugin_entry, plugin_from_entry

CHECKED = ("settings", "score", "strategy", "metrics", "schema", "summary")

# Never add to this: an option that came later would change the checksum of every such file.
_OPTIONS_NEW_IN_FORMAT_2 = {
    ("score", "aps"): {"crossing": False},
    ("score", "raps"): {"crossing": False},
    ("strategy", "per_group"): {"by_class": False},
}

# Releases before format 3 only warned of these. Format 1 had no codes, so its words count.
_VOIDING_CODES = {
    *("repeated_rows", "unlike_unlabelled", "row_order", "column_order", "not_logits"),
    *("swapped_classes", "graph_input_left_out"),
    *("calibration_rows_trained_on", "calibration_rows_validated_on"),
}
_VOIDING_WORDS = "the coverage guarantee does not hold"


def from_format_1(document: Document) -> Document:
    """Exactly what format 2's release saved of such a file, since monitors kept its checksum."""
    settings = {"positive_class": None, "separately": False, "reference_group": None}
    settings_2 = settings | {"bands": {}, "missing_group": "error"}
    columns = {"names": [], "order": [], "one_score": False}
    schema = {"tied_values": None, "columns": columns, "seen": None, "population": None}
    summary = document["summary"]

    def with_new_options(kind: str, entry: Document) -> Document:
        if entry["package"] != "faircover":  # its options are those of the installed version
            return plugin_entry(kind, plugin_from_entry(kind, entry))
        added = _OPTIONS_NEW_IN_FORMAT_2.get((kind, entry["name"]), {})
        return entry | {"options": added | entry["options"]}

    return document | {
        "settings": settings_2 | document["settings"],
        "schema": schema | document["schema"],
        "summary": summary | warning_fields(warnings_in(summary)),
        "score": with_new_options("score", document["score"]),
        "strategy": with_new_options("strategy", document["strategy"]),
        "metrics": [with_new_options("metric", entry) for entry in document["metrics"]],
    }


def from_format_2(document: Document) -> Document:
    """Keeps the old checksum as the identity, marks a void promise, and drops small groups."""
    summary = shareable_summary(document["summary"])
    void = [w for w in warnings_in(summary) if code_of(w) in _VOIDING_CODES or _VOIDING_WORDS in w]
    return document | {
        "identity": checksum([document[key] for key in CHECKED]),
        "summary": summary | ({"void": list(map(str, void))} if void else {}),
    }
