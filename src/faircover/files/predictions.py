"""The jobs on files of probabilities and sets, under one name."""

from faircover.files.auditing import audit_file
from faircover.files.held_out import HeldOut, calibrate_file, read_held_out, write_held_out
from faircover.files.predicting import SetCounts, predict_file

__all__ = [
    "HeldOut",
    "SetCounts",
    "audit_file",
    "calibrate_file",
    "predict_file",
    "read_held_out",
    "write_held_out",
]
