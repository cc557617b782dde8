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
    """Returns whether Module.state_dict() made `target`. Such a mapping never gains keys."""
    return "_metadata" in getattr(target, "__dict__", ())


def may_shrink(target: Mapping[Any, Any], saved: Mapping[Any, Any]) -> bool:
    """Returns whether `target` may lose the keys that the checkpoint lacks.

    That is so if its keys look like data, as those of a Counter do. Other keys were written by the
    programmer, and it is an error if the checkpoint lacks one.
    """
    counts = isinstance(target, Counter | defaultdict)
    return not saved or counts or any(not isinstance(key, str) for key in target)


def divide(
    target: Mapping[Any, Any], saved: Mapping[Key, Node], extra: dict[Key, Child], in_object: bool
) -> tuple[list[Key], list[Key]]:
    """Divides the saved keys that the target lacks into those to load and those to warn about."""
    if not (target and extra) or isinstance(target, defaultdict):
        return list(extra), []
    if any(_is_dotted(key) and key in saved and saved[key].large for key in target):
        # The target is a model's state dict or a part of one, so it gains no further parameters.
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
