"""The example plugin needs nothing private, and every public name loads."""

import ast
from pathlib import Path

import faircover
from faircover import plugin_api

ROOT = Path(__file__).parents[1]


def imported_modules(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_example_package_imports_only_public_modules():
    public = ("faircover.plugin_api.", "faircover.testing.")
    for path in (ROOT / "examples/faircover-example").rglob("*.py"):
        for name in imported_modules(path.read_text("utf-8")):
            if name.startswith("faircover.") and not name.startswith(public):
                assert name.removeprefix("faircover.") in faircover.__all__, f"{path.name}: {name}"


def test_every_public_name_loads():
    for module in (faircover, plugin_api):
        assert all(getattr(module, name) is not None for name in module.__all__)
