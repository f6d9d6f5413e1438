"""What a program can rely on: names, arguments, flags, plugins' options and JSON keys.

    python tests/support/released_surface.py > tests/released/surface_VERSION.json

records those of a release. Each entry is a list that later releases may only add to.
"""

import inspect
import json
import sys
import warnings
from importlib import import_module

import typer.main
from simulated import draw

import faircover
from faircover.cli import app
from faircover.core.registry import registry

WHOLE = ("faircover", "faircover.plots", "faircover.lightning", "faircover.testing")
# Further paths that a release's manual or docstrings have named.
NAMED = {
    "faircover.core.groups": ["Groups"],
    "faircover.predictor.conformal": ["ConformalPredictor"],
    "faircover.core.registry": ["resolve"],
    "faircover.files.auditing": ["audit_file"],
    "faircover.files.graphs": ["from_tables"],
    "faircover.files.held_out": ["calibrate_file", "read_held_out", "write_held_out"],
    "faircover.files.options": ["ReadOptions"],
    "faircover.files.predicting": ["predict_file"],
    "faircover.files.pyg": ["from_pyg"],
    "faircover.plugins.backends.ranks": ["is_main_process"],
    "faircover.reporting.page": ["write_page"],
}


def arguments(function):
    """Each argument's name, its position if it has one, and whether it may be left out."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            yield from ["**"] * (parameter.kind is parameter.VAR_KEYWORD)
            continue
        yield parameter.name
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{parameter.name} at {place}"
        if parameter.default is not parameter.empty:
            yield f"{parameter.name} optional"


def of_item(path, item):
    if inspect.isfunction(item) or inspect.isfunction(getattr(item, "__init__", None)):
        yield path, list(arguments(item))
    if inspect.isclass(item):
        own = [base for base in item.__mro__ if base.__module__.startswith("faircover")]
        names = sorted({name for base in own for name in vars(base) if name[0] != "_"})
        yield f"{path} members", names
        for name in names:
            if inspect.isfunction(member := getattr(item, name, None)) or inspect.ismethod(member):
                yield f"{path}.{name}", list(arguments(member))


def keys(value, path=""):
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield f"{path}{key}"
        yield from keys(inner[0] if isinstance(inner, list) and inner else inner, f"{path}{key}/")


def reports():
    terms = {"metric": "demographic_parity", "closeness": 0.1}
    predictor = faircover.ConformalPredictor(strategy="certified", **terms).calibrate(*draw(3000))
    yield "calibrate", predictor.summary()
    yield "audit", predictor.audit(*draw(1000, seed=1))
    yield "compare", faircover.compare(*draw(500), terms["metric"], strategies=["fair"], splits=1)
    data, model = "synthetic:nodes=400", "mlp:epochs=2"
    yield "run", faircover.run(data, model, strategy="fair", splits=2, **terms)
    yield "study", faircover.study(datasets=[data], models=[model], splits=2)


def surface():
    found = {}
    for module, names in ({m: import_module(m).__all__ for m in WHOLE} | NAMED).items():
        found[module] = sorted(names)
        for name in names:
            found.update(of_item(f"{module}.{name}", getattr(import_module(module), name)))
    for name, command in typer.main.get_command(app).commands.items():
        found[f"faircover {name}"] = sorted(flag for p in command.params for flag in p.opts)
    for kind in ("score", "strategy", "metric", "backend", "dataset"):
        for offer in registry.offers(kind):
            if offer.package == "faircover":
                plugin = registry.resolve(kind, offer.plugin.name)
                found[f"{kind} {offer.plugin.name}"] = [*inspect.signature(type(plugin)).parameters]
    with warnings.catch_warnings(action="ignore"):
        found |= {f"JSON of {name}": sorted(keys(r.to_dict())) for name, r in reports()}
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in surface().items())
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
