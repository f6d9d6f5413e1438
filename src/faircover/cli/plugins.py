"""``faircover plugins``."""

import inspect
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument

from faircover.cli import options as o
from faircover.cli.output import emit, say
from faircover.core.errors import PluginError, require
from faircover.core.registry.lookup import KINDS, Offer, registry
from faircover.core.registry.options import normalize, option_text, parameters
from faircover.reporting.blocks import Block, Table
from faircover.results import Report


class PluginListing(Report):
    """The plugins of each kind."""

    def records(self) -> list[dict[str, Any]]:
        return [{"kind": kind, **entry} for kind in KINDS for entry in self._content[kind]]

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for kind in filter(self._content.get, KINDS):
            rows = [
                [e["name"], e["summary"], _option_list(e), e["package"]]
                for e in self._content[kind]
            ]
            blocks.append(Table(kind, ["name", "summary", "options", "package"], rows, range(4)))
        blocks += [entry["description"] for entry in self.records() if "description" in entry]
        return blocks + [f"Broken: {entry['error']}" for entry in self.records() if entry["error"]]


def plugins(
    name: Annotated[
        str | None, Argument(help="A kind to list, or a plugin to describe with its defaults.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """List the scores, strategies, metrics, backends and data sets.

    Set FAIRCOVER_DISABLE_PLUGINS=1 to turn off those of other packages.

    \b
    Examples:
      faircover plugins
      faircover plugins strategy
      faircover plugins raps
    """
    wanted = normalize(name or "")
    with redirect_stdout(sys.stderr):
        content = {
            kind: [
                _entry(offer, detailed=normalize(offer.plugin.name) == wanted)
                for offer in registry.offers(kind)
                if wanted in ("", kind, normalize(offer.plugin.name))
            ]
            for kind in KINDS
        }
    listing = PluginListing(content)
    require(listing.records(), f"{name!r} is no plugin, and none of the kinds {', '.join(KINDS)}")
    if registry.failures:
        # Each has the keys of a plugin too, for readers that treat every list alike.
        content["failures"] = [
            {"name": failure.entry_point, "summary": "failed to load", **asdict(failure)}
            for failure in registry.failures
        ]
    emit(listing, as_json, listing.blocks())
    for failure in registry.failures:
        say(f"Broken: {failure.entry_point} of {failure.package} failed to load: {failure.error}")


def _entry(offer: Offer, detailed: bool) -> dict[str, Any]:
    plugin = offer.plugin
    entry: dict[str, Any] = {
        "name": plugin.name,
        "summary": plugin.summary,
        "package": offer.package,
        "options": (plugin.options or "").split(),
        "error": None,
    }
    try:
        registry.find(offer.kind, plugin.name)
        if detailed or plugin.options is None:
            cls = registry.load(offer)
            known = parameters(cls)
            entry["options"] = list(known)
            if detailed:
                entry["description"] = inspect.getdoc(cls) or plugin.summary
                entry["defaults"] = {
                    key: option_text(p.default)
                    for key, p in known.items()
                    if p.default is not p.empty
                }
    except PluginError as error:
        entry["error"] = str(error)
    return entry


def _option_list(entry: dict[str, Any]) -> str:
    defaults = entry.get("defaults", {})
    return ", ".join(
        f"{key}={defaults[key]}" if key in defaults else key for key in entry["options"]
    )
