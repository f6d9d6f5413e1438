"""What a calibration promises, in plain words."""

from typing import Any

from faircover.core.display import Block, ContentReport, Table, listed


class CalibrationSummary(ContentReport):
    """The promise, the rows behind it, any warnings, and the strategy's own details."""

    def records(self) -> list[dict[str, Any]]:
        """The calibration rows in each group."""
        return [{"group": name, "rows": rows} for name, rows in self._content["groups"].items()]

    def blocks(self) -> list[Block]:
        content = self._content
        blocks: list[Block] = [
            f"Calibrated {content['strategy']} with the score {content['score']} on "
            f"{content['rows']:,} rows, with the classes {listed(content['classes'])}."
        ]
        if content["groups"]:
            rows = [[name, f"{count:,}"] for name, count in content["groups"].items()]
            blocks.append(Table("Calibration rows", ["group", "rows"], rows))
        blocks += [f"Warning: {text}" for text in content["warnings"]]
        need = "is needed" if content["groups_at_prediction"] else "is not needed"
        return [
            *blocks,
            f"Promise: {content['promise']}",
            "It assumes independent calibration rows, new rows drawn like them, and a model that "
            f"was trained and tuned on neither. A row's group {need} at prediction.",
        ]
