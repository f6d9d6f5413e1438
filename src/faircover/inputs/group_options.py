"""The options that say how groups are made from the sensitive columns, and which are compared."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from numpy.typing import ArrayLike

from faircover.core.data.columns import as_text
from faircover.core.data.groups import Groups
from faircover.core.errors import require
from faircover.core.rates.pairing import Pairing
from faircover.inputs.groups import Bands, check_bands, skips_missing

GroupValues = ArrayLike | Mapping[str, ArrayLike] | Groups
"""One sensitive column ``(rows,)``, or several as a table or a mapping by name."""
Reference = str | float | Sequence[str] | Mapping[str, str | float]
"""A value, ``"column=value"``, a list of those, or a mapping from columns to values."""


@dataclass(frozen=True, kw_only=True)
class GroupOptions:
    """The four arguments of ``audit`` and of ``ConformalPredictor`` that are about groups."""

    separately: bool = False
    reference_group: Any = None
    bands: Bands = field(default_factory=dict)
    missing_group: str = "error"

    def __post_init__(self) -> None:
        object.__setattr__(self, "bands", check_bands(self.bands))
        skips_missing(self.missing_group)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a function's ``arguments`` that are fields of this class, and are not None."""
        names = {each.name for each in fields(cls)}
        return {k: value for k, value in arguments.items() if k in names and value is not None}

    @property
    def pairing(self) -> Pairing:
        given = self.reference_group
        if isinstance(given, Mapping):
            pairs = list(given.items())
        else:
            items = given if isinstance(given, list | tuple) else [given]
            pairs = [_column_and_value(item) for item in items if item is not None]
        references = {str(column).strip(): as_text(value) or "" for column, value in pairs}
        require(len(references) == len(pairs), "give one reference group for each column at most")
        return Pairing(bool(self.separately), references)

    @property
    def skips_missing(self) -> bool:
        return skips_missing(self.missing_group)


def _column_and_value(item: Any) -> tuple[str, Any]:
    # The sign in a name such as "<=50K" or "Age >= 62" does not part the two.
    column, *value = re.split(r"(?<![<>!])=", str(item), maxsplit=1)
    return (column, value[0]) if value and column.strip() else ("", item)
