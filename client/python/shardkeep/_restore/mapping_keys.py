"""Tells a mapping that grew in training from a target that leaves keys out on purpose."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from typing import Any

from shardkeep._restore.saved_tree import Child, Kind, Node
from shardkeep._state.containers import PerRank, is_stateful
from shardkeep._state.encoder import check_depth
from shardkeep._state.keys import Key, Path
from shardkeep._state.sharding import is_tensor


def holds_tensor(value: Any, path: Path = ()) -> bool:
    if isinstance(value, Mapping | list | tuple | deque):
        check_depth(path)
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
        return any(holds_tensor(child, (*path, key)) for key, child in pairs)
    return is_tensor(value) or is_stateful(value) or isinstance(value, PerRank)


def is_module_state_dict(target: Mapping[Any, Any]) -> bool:
    """Module.state_dict() made it. A module takes no key that it did not ask for."""
    return "_metadata" in getattr(target, "__dict__", ())


def may_shrink(target: Mapping[Any, Any], saved: Mapping[Any, Any]) -> bool:
    """Its keys are data. Others are the program's, and their absence is an error."""
    counts = isinstance(target, Counter | defaultdict)
    return not saved or counts or any(not isinstance(key, str) for key in target)


def divide(
    target: Mapping[Any, Any], saved: Mapping[Key, Node], extra: dict[Key, Child], in_object: bool
) -> tuple[list[Key], list[Key]]:
    """Of the saved keys that the target lacks: those that it gains, and those to warn of."""
    if not (target and extra) or isinstance(target, defaultdict):
        return list(extra), []
    if any(_is_dotted(key) and key in saved and saved[key].large for key in target):
        # It is a model, or a part of one.
        return [k for k, one in extra.items() if one.kind is Kind.VALUE and not _is_dotted(k)], []
    gained: list[Key] = []
    left: list[Key] = []
    for key, child in extra.items():
        # A mapping with tensors may be a whole optimizer, which must not land on one rank.
        fits = not child.large or in_object and child.node.kind is not Kind.MAPPING
        (gained if fits else left).append(key)
    return gained, left if in_object or gained else []


def _is_dotted(key: object) -> bool:
    return isinstance(key, str) and "." in key
