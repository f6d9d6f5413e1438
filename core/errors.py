"""What faircover raises and warns."""

import sys
import warnings


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class RowError(InputError):
    """Bad input in one row. A file reader can restate ``problem`` with a line number."""

    def __init__(self, argument: str, row: int, problem: str) -> None:
        super().__init__(argument, row, problem)
        self.argument, self.row, self.problem = argument, row, problem

    def __str__(self) -> str:
        return f"{self.argument}, row {self.row} (counting from 0): {self.problem}"


class PluginError(InputError):
    """A plugin is unknown, ambiguous or broken, or was given a bad option."""


class FaircoverWarning(UserWarning):
    """A result is valid but doubtful, or weaker than what was asked for."""


def require(condition: object, message: str) -> None:
    """Raise ``InputError(message)`` unless ``condition`` holds."""
    if not condition:
        raise InputError(message)


def warn(message: str) -> None:
    """Issue a ``FaircoverWarning`` that points at the caller's own code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("faircover."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FaircoverWarning, stacklevel=level)
