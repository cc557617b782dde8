"""Loads a large mapping of plain data, whose keys are stored in packs and not as entries.

A *pack* is one value with all the keys and values that a rank had in the mapping. Ranks with the
same keys share a pack. Since the keys are known only once it has been read, the rules that `Target`
applies to the saved tree are applied here to the data.
"""

import functools
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from shardkeep import _growth
from shardkeep._containers import (
    PACKED,
    Path,
    PerRank,
    decode_key,
    dotted,
    is_stateful,
    keep_factories,
    mapping_tag,
    new_mapping,
)
from shardkeep._refill import Finish, finished, refilled
from shardkeep._report import listing
from shardkeep._saved import Node

if TYPE_CHECKING:
    from shardkeep._target import Target

_Data = dict[Any, Any]
_PLAIN = (int, float, str, bool, type(None))


class Packs:
    """`node` holds a mapping's packs. Other ranks' packs are read only with `others`."""

    def __init__(self, target: "Target", node: Node, others: bool) -> None:
        self._warnings, self._name = target.warnings, dotted(node.path[:-1])
        assert node.parent is not None
        # As with other keys, a rank that saved no part of the mapping gains what all ranks saved.
        self._inherits = not node.parent.own and PACKED in node.parent.children.own()
        own = [child.node for child in node.children.own().values()] if node.own else []
        nodes = [*own, *(node.children.values() if others or self._inherits else ())]
        self._has_own = bool(own)
        self._passes_over = not (node.parent.own or self._inherits)
        self._wants = [target.wants.add_value(one.path, one) for one in dict.fromkeys(nodes)]

    def gained(self) -> _Data:
        """The keys that this rank gets whether or not its target has them."""
        if self._has_own:
            return dict(self._wants[0].value())
        first, *others = [want.value() for want in self._wants] if self._inherits else [{}]
        if others or self._passes_over:
            self._warnings.append(
                f"'{self._name}' was saved with other keys on each rank, and this rank gains only "
                "those that all of them had"
            )
        return {key: one for key, one in first.items() if all(key in other for other in others)}

    def merged(self, warns: bool = True) -> _Data:
        """All packs that were read. Where they share a key, this rank's value is taken."""
        clashes: list[str] = []
        merged: _Data = {}
        for want in self._wants:
            _add(merged, want.value(), clashes)
        if clashes and warns:
            self._warnings.append(
                f"ranks saved different values in '{self._name}', and one rank's were loaded: "
                f"{listing(clashes)}"
            )
        return merged


def _add(union: _Data, more: Mapping[Any, Any], clashes: list[str]) -> _Data:
    for key, value in more.items():
        known = union.setdefault(key, value)
        if isinstance(known, Mapping) and isinstance(value, Mapping) and known is not value:
            union[key] = new_mapping(mapping_tag(known), _add(dict(known), value, clashes))
        elif known is not value and pickle.dumps(known) != pickle.dumps(value):
            clashes.append(f"'{key}'")
    return union


def plan(target: "Target", mapping: Mapping[Any, Any], node: Node, private: bool) -> Finish:
    """Loads into `mapping`. Ranks on which it was small, or had tensors, saved entries too."""
    packs = Packs(target, node.children[PACKED], others=bool(mapping))
    entries = {decode_key(key): one for key, one in node.children.items() if key != PACKED}
    plans = target.plan_children(mapping, [k for k in entries if k in mapping], node, node.path)
    for stored, child in node.children.own().items():
        if stored != PACKED and decode_key(stored) not in mapping and not child.large:
            plans[decode_key(stored)] = target.rebuild(child.node)

    @functools.cache
    def saved() -> _Data:
        data = packs.gained()
        if absent := [key for key in mapping if key not in data and key not in plans]:
            others = packs.merged(warns=False)
            data |= {key: others[key] for key in absent if key in others}
        return data

    def check() -> None:
        rest = {key: one for key, one in mapping.items() if key not in plans} if plans else mapping
        shrinks = None if target.allow_partial else _growth.may_shrink
        lacking = [f"'{dotted(path)}'" for path in _lacking(rest, saved(), node.path, shrinks)]
        if lacking and not target.allow_partial:
            raise KeyError(f"Missing key in checkpoint: {listing(lacking)}")
        if lacking:
            target.warnings.append(f"not in the checkpoint, and kept: {listing(lacking)}")

    def finish() -> object:
        loaded = finished(plans)
        rest = {key: one for key, one in mapping.items() if key not in plans} if plans else mapping
        loaded |= _merge(rest, saved(), target.allow_partial, private)
        return refilled(mapping, loaded, node.tag, private, reorder=True)

    target.wants.checks.append(check)
    return finish


def _lacking(
    old: Any, new: Any, path: Path, shrinks: Callable[[Any, Any], bool] | None
) -> Iterator[Path]:
    """The paths in `old` that `new` lacks, apart from the keys that a mapping of data may lose."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return
    may_lose = shrinks is not None and shrinks(old, new)
    for key, child in old.items():
        if key not in new:
            if not may_lose or _growth.holds_tensor(child):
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
        return refilled(old, _merge(old, new, partial, private), mapping_tag(new), private, True)
    return keep_factories(old, new)


def select(data: Mapping[Any, Any], prefix: str, names: set[str], matched: set[str]) -> _Data:
    """What dotted `names` select of a mapping whose own name, with its dot, is `prefix`."""
    above = {name[:end] for name in names for end, letter in enumerate(name) if letter == "."}
    selected = {}
    for key, value in data.items():
        name = f"{prefix}{key}"
        ends = [end for end in range(len(prefix), len(name)) if name[end] == "."]
        if hits := names.intersection([name, *(name[:end] for end in ends)]):
            matched |= hits
            selected[key] = value
        if name in above and isinstance(value, Mapping):
            inner = select(value, name + ".", names, matched)
            if inner and not hits:
                selected[key] = new_mapping(mapping_tag(value), inner)
    return selected
