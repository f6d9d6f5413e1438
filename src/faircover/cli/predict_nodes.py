"""``faircover predict DIR``: sets for a graph's nodes, from a saved model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from faircover.cli.output import check_outputs, emit, working
from faircover.core.errors import InputError, require
from faircover.core.warnings import warning_fields
from faircover.files.options import ReadOptions
from faircover.results import Report

Nodes = Annotated[Path | None, Option(help="For a saved model: the table of all nodes.")]
Edges = Annotated[Path | None, Option(help="Their edges: two columns of ids.")]
WeightColumn = Annotated[str | None, Option(help="The column of weights in --edges.")]
Drop = Annotated[list[str] | None, Option(help="A column of --nodes that is no feature.")]
NewOnly = Annotated[
    bool, Option("--new-only", help="Leave out the nodes that trained, validated or calibrated.")
]
Thresholds = Annotated[
    str | None,
    Option(
        help="rescored (the default); remaining, if calibration nodes left the graph by chance; or "
        "saved, which promise nothing on another graph."
    ),
]

_OF_A_MODEL = ("nodes", "edges", "weight_column", "drop", "new_only", "thresholds")
_OF_A_PREDICTOR = {"probability": None, "prefix": "p_", "logits": False, "on_bad_row": "error"}


def is_for_a_model(given: dict[str, Any]) -> bool:
    """Whether the command names a saved model, whose options are not those of a predictor."""
    source = Path(given["predictor"])
    if source.is_dir():
        unused = [name for name, usual in _OF_A_PREDICTOR.items() if given[name] != usual]
        require(not unused, f"{_flags(unused)}: not for a saved model, which makes its own input")
        require(
            bool(given["nodes"]) != bool(given["file"]),
            f"{source} is a saved model: give it one table of nodes, with --nodes",
        )
        return True
    if unused := [name for name in _OF_A_MODEL if given[name]]:
        raise InputError(
            f"{_flags(unused)}: only for the folder of a saved model, and {source} is no folder"
        )
    return False


def predict_nodes(given: dict[str, Any], options: ReadOptions) -> None:
    nodes, edges, out = given["nodes"] or given["file"], given["edges"], given["out"]
    check_outputs([out], [nodes, edges])

    from faircover.serving.model import RESCORED
    from faircover.serving.saving import load_model
    from faircover.serving.tables import USE_COLUMN, write_sets

    with working():
        model = load_model(given["predictor"])
        graph = model.read_tables(
            nodes,
            edges,
            id_column=given["id_column"],
            groups=given["group"] or (),
            weight_column=given["weight_column"],
            drop=given["drop"] or (),
            options=options,
        )
        done = write_sets(
            model,
            graph,
            out,
            new_only=given["new_only"],
            decisions=given["decisions"],
            thresholds=given["thresholds"] or RESCORED,
        )
    covered = "nodes that played no part in the run"
    if done["recognised"]:
        covered = f"the {done['new_nodes']:,} nodes whose {USE_COLUMN} is empty"
    texts = [
        f"Wrote {done['rows']:,} sets to {out}: {done['mean_size']:.2f} labels on average, "
        f"{done['empty']:,} empty, {done['full']:,} full, {done['referred']:,} to be referred.",
        *done["notes"],
        *([f"Promise, for {covered}: {done['promise']}"] if done["promise"] else []),
        done["assumption"],
    ]
    emit(Report(done | warning_fields([])), given["as_json"], texts)


def _flags(names: list[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)
