"""Prepares a state for a call that only DCP can make."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from shardkeep._state.containers import PerRank, is_stateful, shallow_copy

# Such a function takes what DCP has loaded, puts it into the original object, and returns that.
WriteBack = Callable[[Any], Any]


def expand_stateful(state_dict: Any, reason: str, nested: bool = False) -> tuple[Any, WriteBack]:
    """Replaces each stateful object by its state_dict(). Returns the new dict and its WriteBack.

    DCP does this only at the top level, and `nested` does it at every level. A PerRank raises
    ValueError, because DCP would silently keep only one rank's copy.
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
    expanded = shallow_copy(container) if isinstance(container, dict | list) else dict(container)
    for key, (part, _) in parts.items():
        expanded[key] = part

    def fill(loaded: Any) -> Any:
        for key, (_, write_back) in parts.items():
            container[key] = write_back(loaded[key])
        return container

    return expanded, fill
