"""A digest of the code that a plugin runs, so that a study sees when it was edited."""

import ast
import hashlib
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from types import CodeType
from typing import Any

_OWN = "faircover"
_distributions = cache(packages_distributions)


def code_digest(plugin: object, options: dict[str, Any]) -> str | None:
    """None if some of the code has no file, as in a notebook: its helpers cannot be checked.

    It covers the packages or scripts of the class, its bases and any functions among the options,
    and whatever those import that is not installed.
    """
    parts = [*type(plugin).__mro__, *filter(inspect.isroutine, options.values())]
    digest, package = hashlib.sha256(), type(plugin).__module__.partition(".")[0]
    for part in parts:
        name = (getattr(part, "__module__", None) or "builtins").partition(".")[0]
        if name in sys.stdlib_module_names:
            continue
        if not (places := _places_of(name)):
            return None
        if name not in (_OWN, package) and _is_installed(places[0]):
            digest.update(_release(name).encode())
            continue
        digest.update(_with_imports(name).encode())
        # What was imported may be older than its file.
        for member in vars(part).values() if isinstance(part, type) else [part]:
            if inspect.isfunction(member):
                digest.update(repr(_instructions(member.__code__)).encode())
    return digest.hexdigest()


def forget_code() -> None:
    """Each study reads the files once."""
    _files_of.cache_clear()
    _with_imports.cache_clear()


@cache
def _with_imports(name: str) -> str:
    digest, pending, seen = hashlib.sha256(), [name], {name, _OWN, *sys.stdlib_module_names}
    while pending:
        for path in _files_of(current := pending.pop()):
            source = path.read_bytes()
            digest.update(hashlib.sha256(source).digest())
            for other in [] if current == _OWN else sorted(set(_imports(source)) - seen):
                seen.add(other)
                if (places := _places_of(other)) and not _is_installed(places[0]):
                    pending.append(other)
                elif places:
                    digest.update(_release(other).encode())
    return digest.hexdigest()


def _imports(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _places_of(name: str) -> list[Path]:
    """A top-level package's folders, or a module's file."""
    if module := sys.modules.get(name):
        places = vars(module).get("__path__") or [vars(module).get("__file__")]
    else:
        spec = find_spec(name)
        places = [] if spec is None else spec.submodule_search_locations or [spec.origin]
    return [Path(place) for place in places if place and os.path.exists(place)]


@cache
def _files_of(name: str) -> list[Path]:
    places = _places_of(name)
    walked = (entry for place in places for entry in os.walk(place, followlinks=True))
    inside = [Path(folder, f) for folder, _, files in walked for f in files if f.endswith(".py")]
    return sorted(path for path in [*places, *inside] if path.is_file())


def _is_installed(path: Path) -> bool:
    roots = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return any(path.resolve().is_relative_to(Path(root).resolve()) for root in roots)


def _release(name: str) -> str:
    return repr(sorted(map(version, set(_distributions().get(name, [])))))


def _instructions(code: CodeType) -> list[Any]:
    constants = [
        _instructions(value)
        if isinstance(value, CodeType)
        else sorted(map(repr, value))
        if isinstance(value, frozenset)
        else value
        for value in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]
