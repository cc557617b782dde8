"""Puts what a load has read into containers: new ones, or the target's own."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from shardkeep._restore.saved_tree import Kind, Node
from shardkeep._state.containers import mapping_tag, new_mapping, new_sequence, shallow_copy
from shardkeep._state.keys import PACKED, Key, decode_key

# Such a function runs after the reads, and returns a node's new content or ABSENT.
Deferred = Callable[[], Any]
ABSENT = object()


def resolve_all(plans: Mapping[Any, Deferred]) -> dict[Any, Any]:
    return {key: plan() for key, plan in plans.items()}


def in_order(plans: Mapping[Key, Deferred]) -> list[Any]:
    # DCP leaves no trace of an empty mapping in a list.
    length = max((int(index) + 1 for index in plans), default=0)
    return [plans[index]() if index in plans else {} for index in range(length)]


def assemble(node: Node, plans: Mapping[Key, Deferred]) -> Any:
    """Returns a new container of the saved type, filled with the results of `plans`."""
    if node.kind is Kind.MAPPING:
        items = {decode_key(key): plan() for key, plan in plans.items() if key != PACKED}
        return new_mapping(node.tag, plans[PACKED]() | items if PACKED in plans else items)
    listed = in_order(plans)
    return new_sequence(node.tag, tuple(listed) if node.kind is Kind.TUPLE else listed)


def update_in_place(mapping: Any, loaded: Mapping[Any, Any], reorder: bool = False) -> Any:
    for key in [key for key in mapping if reorder or key not in loaded]:
        del mapping[key]
    for key, value in loaded.items():
        if value is not ABSENT and (key not in mapping or mapping[key] is not value):
            mapping[key] = value
    return mapping


def updated(target: Any, loaded: Mapping[Any, Any], tag: str, private: bool, reorder: bool) -> Any:
    """Returns `target` with the loaded content, or a copy if `target` must not be changed.

    A copy is made if `target` is read-only, is not of the saved type `tag`, or is `private`. The
    result of an object's state_dict() is private, because it may be the object's own mapping, which
    load_state_dict() may clear.
    """
    if not isinstance(target, MutableMapping):
        return update_in_place(dict(target), loaded)
    filled = update_in_place(shallow_copy(target) if private else target, loaded, reorder)
    if tag and tag.split()[0] != mapping_tag(filled).partition(" ")[0]:
        return new_mapping(tag, filled)
    return filled
