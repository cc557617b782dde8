"""Prepares a state for a call that only DCP can make."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from shardkeep._state.containers import PerRank, is_stateful, shallow_copy

# Takes what DCP has loaded, and gives the object that stood there before, filled.
WriteBack = Callable[[Any], Any]


def expand_stateful(state_dict: Any, reason: str, nested: bool = False) -> tuple[Any, WriteBack]:
    """Puts each object's state_dict() in its place, and refuses a PerRank.

    DCP does this for the top level only, and would silently keep one rank's PerRank.
    """
    # Some state_dict() methods run collectives, so all ranks must call them in one order.
    keys = sorted(state_dict, key=str)
    return _with_parts(state_dict, {k: _expand(state_dict[k], reason, True, nested) for k in keys})


def _expand(value: Any, reason: str, here: bool, below: bool) -> tuple[Any, WriteBack]:
    if isinstance(value, PerRank):
        raise ValueError(f"PerRank cannot be used with {reason}, which only DCP can handle")
    if is_stateful(value):
        inner, write_back = _expand(value.state_dict(), reason, below, below)

        def fill(loaded: Any) -> Any:
            value.load_state_dict(write_back(loaded))
            return value

        if here:
            return inner, fill
    elif isinstance(value, Mapping | list | tuple):
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
        parts = {key: _expand(child, reason, below, below) for key, child in pairs}
        changed = any(part is not value[key] for key, (part, _) in parts.items())
        if changed and isinstance(value, MutableMapping | list):
            return _with_parts(value, parts)
    return value, lambda loaded: loaded


def _with_parts(container: Any, parts: dict[Any, tuple[Any, WriteBack]]) -> tuple[Any, WriteBack]:
    placeholder = shallow_copy(container) if isinstance(container, dict | list) else dict(container)
    for key, (part, _) in parts.items():
        placeholder[key] = part

    def fill(loaded: Any) -> Any:
        for key, (_, write_back) in parts.items():
            container[key] = write_back(loaded[key])
        return container

    return placeholder, fill
