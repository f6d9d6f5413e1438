"""A file's rows, checked for calibration."""

import numpy as np

from faircover.core.assemble import labelled_rows
from faircover.core.rows import Rows
from faircover.files.held_out import HeldOut


def to_rows(held_out: HeldOut, logits: bool, seed: int = 0) -> Rows:
    return labelled_rows(
        held_out.probabilities,
        np.array(held_out.classes, object)[held_out.labels],
        held_out.groups,
        classes=held_out.classes,
        logits=logits,
        seed=seed,
        ids=held_out.ids,
        features=held_out.features,
    )
