"""``faircover predict``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from faircover.cli import options as o
from faircover.cli import predict_nodes as graph
from faircover.cli.output import check_outputs, emit, working
from faircover.core.errors import InputError, require
from faircover.core.warnings import warning_fields
from faircover.results import Report


def predict(
    context: Context,
    predictor: Annotated[
        Path, Argument(metavar="PREDICTOR", help="A saved predictor, or a saved model's folder.")
    ],
    out: Annotated[Path, Option(help="The table to write; its suffix sets the format.")],
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="The table to predict.")] = None,
    nodes: graph.Nodes = None,
    edges: graph.Edges = None,
    weight_column: graph.WeightColumn = None,
    drop: graph.Drop = None,
    new_only: graph.NewOnly = False,
    thresholds: graph.Thresholds = None,
    group: o.Group = None,
    id_column: o.Id = None,
    decisions: Annotated[
        bool, Option("--decisions", help="Add the column decision, which is empty for a referral.")
    ] = False,
    on_bad_row: Annotated[
        str,
        Option(help="error, or refer: give such a row the full set, and add the column reason."),
    ] = "error",
    probability: o.Probability = None,
    prefix: o.Prefix = "p_",
    logits: Annotated[
        bool, Option("--logits", help="Check that the predictor takes logits.")
    ] = False,
    separator: o.Separator = None,
    encoding: o.Encoding = "utf-8",
    decimal: o.Decimal = None,
    skip_rows: o.SkipRows = None,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
    not_missing: o.NotMissing = None,
    as_json: o.Json = False,
) -> None:
    """Add each row's prediction set to a table.

    Every column is kept as written; in_<class> and set_size are added. Groups and ids are read
    only if the predictor needs them, from the columns that calibration used unless named here.

    \b
    Examples:
      faircover predict predictor.json new.csv --out sets.csv
      faircover predict model --nodes nodes.csv --edges edges.csv --out sets.csv
    """
    options = o.read_options(context.params)
    if graph.is_for_a_model(context.params):
        return graph.predict_nodes(context.params, options)
    if file is None:
        raise InputError("give the FILE of probabilities to predict")
    check_outputs([out], [predictor])

    from dataclasses import asdict

    from faircover.files.predicting import predict_file
    from faircover.predictor.conformal import ConformalPredictor

    with working() as progress:
        loaded = ConformalPredictor.load(predictor)
        require(
            loaded.logits or not logits,
            f"{predictor} was calibrated on probabilities. Give it probabilities, or calibrate "
            "with --logits",
        )
        counts = predict_file(
            loaded,
            file,
            out,
            prefix=prefix,
            groups=group or None,
            id_column=id_column,
            probability=probability,
            decisions=decisions,
            on_bad_row=on_bad_row,
            options=options,
            progress=progress,
        )
    text = (
        f"Wrote {counts.rows:,} sets to {out}: {counts.mean_size:.2f} labels on average, "
        f"{counts.empty:,} empty, {counts.full:,} full, {counts.referred:,} to be referred."
    )
    emit(
        Report({"out": str(out), **asdict(counts), **warning_fields(counts.warnings)}),
        as_json,
        [text],
    )
