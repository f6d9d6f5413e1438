"""A result as JSON values. What shows it is loaded only when it is shown."""

from collections.abc import Iterable
from copy import deepcopy
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

from faircover.core.warnings import warning_fields, warnings_in

if TYPE_CHECKING:
    import pandas
    import polars


class Report:
    """A result that prints as tables. Each key of ``to_dict()`` is also an attribute."""

    view: ClassVar[str]

    def __init__(self, content: dict[str, Any]) -> None:
        self._content = content

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._content:
            raise AttributeError(f"{type(self).__name__} has no {key!r}")
        return self._content[key]

    def to_dict(self) -> dict[str, Any]:
        """The whole report as strict JSON values: an undefined number is None."""
        return deepcopy(self._content)

    def records(self) -> list[dict[str, Any]]:
        """The main table, one flat dictionary a row."""
        return [self.to_dict()]

    def to_frame(self) -> "polars.DataFrame":
        """The main table as a polars data frame."""
        import polars

        return polars.DataFrame(self.records(), infer_schema_length=None)

    def to_pandas(self) -> "pandas.DataFrame":
        """The main table as a pandas data frame. Needs pandas."""
        import pandas

        return pandas.DataFrame(self.records())

    def with_warnings(self, texts: Iterable[str]) -> Self:
        return type(self)(self._content | warning_fields([*texts, *warnings_in(self._content)]))

    def _presented(self, form: str, *arguments: Any) -> Any:
        return getattr(import_module("faircover.reporting.presenter"), form)(self, *arguments)

    def __str__(self) -> str:
        return str(self._presented("as_text"))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return str(self._presented("for_notebook"))
