"""A plugin as JSON values, and back. Loading finds it by name, and runs no other code."""

from typing import Any

from faircover.core.errors import PluginError
from faircover.core.registry import registry
from faircover.core.registry.options import options_of
from faircover.storage.state import decode, encode, learned_state, restore_state


def plugin_entry(kind: str, plugin: object) -> dict[str, Any]:
    """A plugin's name, options and learned state."""
    offer = registry.offer_of(kind, plugin)
    if offer is None:
        raise PluginError(
            f"cannot save the {kind} {type(plugin).__name__}, since loading could not find it: "
            f'put @faircover.register("{kind}", "a_name") above the class'
        )
    try:
        options = encode(options_of(plugin))
    except TypeError as error:
        raise PluginError(f"cannot save the options of {offer.plugin.name}: {error}") from error
    return {
        "name": offer.plugin.name,
        "package": offer.package,
        "options": options,
        "state": learned_state(plugin),
    }


def plugin_from_entry(kind: str, entry: dict[str, Any]) -> Any:
    try:
        plugin = registry.rebuild(kind, entry["name"], decode(entry["options"]))
    except PluginError as error:
        raise PluginError(
            f"this predictor needs the {kind} {entry['name']!r} from {entry['package']}: install "
            f"or register it first ({error})"
        ) from error
    restore_state(plugin, entry["state"])
    return plugin
