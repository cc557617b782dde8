"""Loads a large mapping of plain data, whose keys are stored in packs and not as entries.

A *pack* is one value with all the keys and values that a rank had in the mapping. Ranks with the
same keys share a pack. Since the keys are known only once it has been read, the rules that `Target`
applies to the saved tree are applied here to the data.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shardkeep import _native
from shardkeep._errors import format_list
from shardkeep._restore import mapping_keys
from shardkeep._restore.assembly import Deferred, resolve_all, updated
from shardkeep._restore.key_check import check_keys
from shardkeep._restore.packs import Packs
from shardkeep._restore.planner import Planner
from shardkeep._restore.saved_tree import Node
from shardkeep._state.containers import (
    PerRank,
    is_stateful,
    keep_factories,
    mapping_tag,
    new_mapping,
)
from shardkeep._state.keys import PACKED, Path, decode_key, dotted

_Data = dict[Any, Any]
_PLAIN = (int, float, str, bool, type(None))


def plan(planner: Planner, mapping: Mapping[Any, Any], node: Node, private: bool) -> Deferred:
    """Plans the load of a packed mapping.

    Ranks on which the mapping was small, or held tensors, have saved it as ordinary entries, and
    those are loaded too.
    """
    packs = Packs(planner.reads, planner.warnings, node.children[PACKED], others=bool(mapping))
    entries = {decode_key(key): one for key, one in node.children.items() if key != PACKED}
    plans = planner.plan_children(mapping, [k for k in entries if k in mapping], node, node.path)
    for stored, child in node.children.own().items():
        if stored != PACKED and decode_key(stored) not in mapping and not child.large:
            plans[decode_key(stored)] = planner.rebuild(child.node)

    @functools.cache
    def saved() -> _Data:
        data = packs.gained()
        if absent := [key for key in mapping if key not in data and key not in plans]:
            others = packs.merged(warns=False)
            data |= {key: others[key] for key in absent if key in others}
        return data

    def check() -> None:
        rest = {key: one for key, one in mapping.items() if key not in plans} if plans else mapping
        shrinks = None if planner.allow_partial else mapping_keys.may_shrink
        if missing := list(map(dotted, _lacking(rest, saved(), node.path, shrinks))):
            # The other keys of the target are judged by the load itself.
            check_keys(
                f"cannot load '{dotted(node.path)}'",
                missing,
                found_tensor=True,
                found_any=True,
                allow_partial=bool(planner.allow_partial),
            )
            names = format_list([f"'{name}'" for name in missing])
            planner.warnings.append(f"not in the checkpoint, and kept: {names}")

    def finish() -> object:
        loaded = resolve_all(plans)
        rest = {key: one for key, one in mapping.items() if key not in plans} if plans else mapping
        loaded |= _merge(rest, saved(), planner.allow_partial, private)
        return updated(mapping, loaded, node.tag, private, reorder=True)

    planner.reads.checks.append(check)
    return finish


def _lacking(
    old: Any, new: Any, path: Path, shrinks: Callable[[Any, Any], bool] | None
) -> Iterator[Path]:
    """Yields the paths in `old` that `new` lacks, except for the keys that `shrinks` lets go."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return
    may_lose = shrinks is not None and shrinks(old, new)
    for key, child in old.items():
        if key not in new:
            if not may_lose or mapping_keys.holds_tensor(child):
                yield (*path, key)
        elif type(child) not in _PLAIN:
            yield from _lacking(child, new[key], (*path, key), shrinks)


def _merge(old: Mapping[Any, Any], new: Mapping[Any, Any], partial: bool, private: bool) -> _Data:
    merged = {key: one for key, one in old.items() if key not in new} if partial else {}
    merged.update(new)
    factory = getattr(old, "default_factory", None) if mapping_tag(old) else None
    for key, value in new.items():
        if key in old:
            if type(child := old[key]) not in _PLAIN:
                merged[key] = _merge_child(child, value, partial, private)
        elif factory and isinstance(value, Mapping):
            merged[key] = _merge_child(factory(), value, partial, private)
    return merged


def _merge_child(old: Any, new: Any, partial: bool, private: bool) -> Any:
    if isinstance(old, PerRank):
        old.value = _merge_child(old.value, new, partial, private)
        return old
    if is_stateful(old):
        old.load_state_dict(_merge_child(old.state_dict(), new, partial, True))
        return old
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return updated(old, _merge(old, new, partial, private), mapping_tag(new), private, True)
    return keep_factories(old, new)


def select(data: Mapping[Any, Any], path: Path, selector: _native.KeySelector) -> _Data:
    """Returns the part of `data`, the mapping at `path`, that `selector` selects."""
    prefix, selected = dotted(path) + ".", {}
    for key, value in data.items():
        name = f"{prefix}{key}"
        if is_selected := selector.selects(name):
            selected[key] = value
        # Even within a selected value, the selector must learn which of its other keys exist.
        if isinstance(value, Mapping) and selector.is_ancestor(name):
            inner = select(value, (*path, key), selector)
            if inner and not is_selected:
                selected[key] = new_mapping(mapping_tag(value), inner)
    return selected
