"""``faircover predict``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from faircover.cli import options as o
from faircover.cli.output import check_outputs, emit, working
from faircover.core.display import Block, ContentReport, figure
from faircover.core.errors import require
from faircover.files.options import ReadOptions


class Written(ContentReport):
    """What ``predict`` wrote."""

    def records(self) -> list[dict[str, Any]]:
        return [self.to_dict()]

    def blocks(self) -> list[Block]:
        return [
            f"Wrote {self.rows:,} sets to {self.out}: {figure(self.mean_size, 2)} labels on "
            f"average, {self.empty:,} empty, {self.full:,} full."
        ]


def predict(
    predictor: Annotated[Path, Argument(metavar="PREDICTOR", help="A saved predictor.")],
    file: o.TableFile,
    out: Annotated[Path, Option(help="The table to write; its suffix sets the format.")],
    group: o.Group = None,
    id_column: o.Id = None,
    prefix: o.Prefix = "p_",
    logits: Annotated[
        bool, Option("--logits", help="Check that the predictor takes logits.")
    ] = False,
    separator: o.Separator = None,
    encoding: o.Encoding = "utf-8",
    decimal: o.Decimal = None,
    skip_rows: o.SkipRows = None,
    as_json: o.Json = False,
) -> None:
    """Add each row's prediction set to a table.

    Every column is kept as written; in_<class> and set_size are added. Groups and ids are read
    only if the predictor needs them, from the columns that calibration used unless named here.

    \b
    Example:
      faircover predict predictor.json new.csv --out sets.csv
    """
    check_outputs([out], [predictor])

    from dataclasses import asdict

    from faircover.core.predictor import ConformalPredictor
    from faircover.files.predicting import predict_file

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
            options=ReadOptions(separator, encoding, decimal, skip_rows),
            progress=progress,
        )
    emit(Written({"out": str(out), **asdict(counts)}), as_json)
