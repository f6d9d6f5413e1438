"""The options that say how groups are made from the sensitive columns, and which are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from faircover.core.rates.pairing import Pairing
from faircover.inputs.bands import Bands, check_bands
from faircover.inputs.groups import skips_missing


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
        return Pairing.of(self.separately, self.reference_group)

    @property
    def skips_missing(self) -> bool:
        return skips_missing(self.missing_group)
