"""What every loader tells the user about the sensitive columns."""

from collections.abc import Sequence


def sensitive_note(columns: Sequence[str], kept: bool) -> str:
    """Whether the model sees the sensitive columns.

    >>> sensitive_note(["age"], kept=False)
    'The sensitive column age is not a feature.'
    """
    listed = ", ".join(columns)
    if len(columns) == 1:
        return f"The sensitive column {listed} is {'kept as' if kept else 'not'} a feature."
    return f"The sensitive columns {listed} are {'kept as' if kept else 'not'} features."
