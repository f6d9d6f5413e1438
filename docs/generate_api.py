"""Writes api.md from the public names' signatures and docstrings. Run it with ``make api``."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

MODULES = (
    "faircover",
    *(f"faircover.{name}" for name in ("sklearn", "plots", "lightning", "testing", "plugin_api")),
)
# These carry no docstring.
CONSTANTS = {
    "hookimpl": "Marks a function as a hook; see [Writing a plugin](plugins.md).",
    "Progress": "The type of a function that is told the task, its finished steps and all steps.",
    "UNLABELLED": "The label of a node that has none.",
}
HEADER = """# API reference

Generated from the source by `make api`. These are the public names; `faircover plugins NAME`
describes each plugin and its options.
"""


def signature(function: Any) -> str:
    """Names and defaults only, which are the same in every version of Python and torch."""
    parts = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "self":
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(p[0] == "*" for p in parts):
            parts.append("*")
        bare = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        default = parameter.default
        if default is not parameter.empty:
            simple = default is None or isinstance(default, bool | int | float | str | tuple)
            bare += f"={default!r}" if simple else "=..."
        parts.append(bare)
    return f"({', '.join(parts)})"


def markdown(item: Any) -> str:
    text = (inspect.getdoc(item) or "").replace("``", "`")
    return re.sub(
        r"^>>> .*(\n.+)*", lambda example: f"```pycon\n{example[0]}\n```", text, flags=re.M
    )


def members(cls: type) -> Iterator[str]:
    own = [base for base in reversed(cls.__mro__) if base.__module__.startswith("faircover")]
    found = {name: member for base in own for name, member in vars(base).items()}
    for name, member in found.items():
        is_routine = inspect.isfunction(member) or isinstance(member, classmethod)
        if name.startswith("_") and name != "__call__":
            continue
        if any(name in vars(base) for base in cls.__mro__ if "pytorch_" in base.__module__):
            continue  # a hook, which Lightning documents
        if is_routine or isinstance(member, property | cached_property):
            bound = getattr(cls, name)
            call = signature(bound) if is_routine else ""
            lays_out = is_routine and re.search("Table|Block", str(inspect.signature(bound)))
            items = [" ".join(item.split()) for item in markdown(bound).split("\n- ")]
            if items[0] and not lays_out:
                yield f"- `{name}{call}`: " + "\n  - ".join(items)
    source = inspect.getsource(cls)
    for name, default, text in re.findall(r'^    (\w+): .* = (.*)\n    """(.*)"""', source, re.M):
        yield f"- `{name} = {default}`: {text.replace('``', '`')}"


def entries(module: Any, listed_above: set[str]) -> Iterator[str]:
    if again := sorted(listed_above & set(module.__all__), key=str.lower):
        yield "It also has these names from above: " + ", ".join(f"`{n}`" for n in again) + "."
    for name in sorted(set(module.__all__) - listed_above, key=str.lower):
        item = getattr(module, name)
        yield f"### `{name}`"
        if name in CONSTANTS:
            yield CONSTANTS[name]
            continue
        if not inspect.isclass(item) or inspect.isfunction(item.__init__):
            yield f"```text\n{name}{signature(item)}\n```"
        yield markdown(item)
        if inspect.isclass(item):
            yield "\n".join(members(item))


def page() -> str:
    parts = [HEADER.strip()]
    top_level = set(import_module("faircover").__all__)
    for name in MODULES:
        listed_above = top_level if name == "faircover.plugin_api" else set()
        parts += [f"## `{name}`", *entries(import_module(name), listed_above)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
