"""The manual explains every warning's code, and no others."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
NOT_LITERAL = {"uncoded", "library"}


def codes_in(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        called = getattr(getattr(node, "func", None), "id", None)
        if called in ("warn", "WarningText") and node.args:
            first = node.args[0]
            options = [first.body, first.orelse] if isinstance(first, ast.IfExp) else [first]
            yield from (option.value for option in options if isinstance(option, ast.Constant))


def test_the_manual_lists_each_code_once():
    folders = ("core", "plugins", "fairness_metrics", "src")
    used = {c for name in folders for path in (ROOT / name).rglob("*.py") for c in codes_in(path)}
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/warnings.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(used | NOT_LITERAL)
