"""A state dict, or a collective's value, as a native tree."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import torch

from shardkeep import _shards, _values
from shardkeep._collector import collector_paused
from shardkeep._containers import (
    Path,
    PerRank,
    dotted,
    encode_key,
    is_plain_key,
    is_stateful,
    mapping_tag,
    sequence_tag,
)
from shardkeep._native import Marked
from shardkeep._overlap import Overlap

MAX_DEPTH = 64
OPT_IN = "load with weights_only=False, or allow it with torch.serialization.add_safe_globals"


def check_depth(path: Path) -> None:
    if len(path) > MAX_DEPTH:
        raise ValueError(
            f"'{dotted(path[:4])}' is nested over {MAX_DEPTH} levels deep, or contains itself"
        )


def check_root(state_dict: object) -> None:
    if not isinstance(state_dict, Mapping):
        kind = type(state_dict).__name__
        raise TypeError(f"the state must be a dict, such as {{'model': model}}, not a {kind}")


class Encoder:
    """The tree points into `tensors`, so keep the encoder until the tree has been used."""

    def __init__(self, tensors_as_values: bool = False) -> None:
        self.tensors: list[_shards.Sharded] = []
        self.overlap: Overlap | None = None
        # The objects that would not load under weights_only=True.
        self.unsafe: list[str] = []
        self._tensors_as_values = tensors_as_values
        # How many nodes so far cannot be a part of a value.
        self._structural = 0

    @collector_paused()
    def encode_state(self, state_dict: Mapping[Any, Any]) -> object:
        check_root(state_dict)
        return Marked(self._children(state_dict, ()), mapping_tag(state_dict))

    def encode(self, value: Any, path: Path = ()) -> object:
        if _shards.is_plain(value) and not self._tensors_as_values:
            return self._add(_shards.whole(value))
        plain = _values.encode_plain(value)
        if plain is not _values.NOT_PLAIN:
            return plain
        check_depth(path)
        if _shards.is_tensor(value):
            return self._tensor(value, path)
        if isinstance(value, PerRank):
            self._structural += 1
            return Marked(self.encode(value.value, path), per_rank=True)
        if is_stateful(value):
            return self.encode(value.state_dict(), path)
        if isinstance(value, Mapping):
            return self._mapping(value, path)
        if isinstance(value, list | tuple | deque):
            return self._sequence(value, path)
        if type(value) in (set, frozenset):
            # Equal sets must give equal bytes in every process.
            items = [self._value(item, path) for item in sorted(value, key=repr)]
            return Marked(items, type(value).__name__)
        return self._pickled(value, path)

    def _value(self, value: object, path: Path) -> object:
        inner = Encoder(tensors_as_values=True)
        inner.unsafe = self.unsafe
        return inner.encode(value, path)

    def _children(self, mapping: Mapping[Any, Any], path: Path) -> dict[Any, object]:
        children = {}
        for key, child in mapping.items():
            stored = encode_key(key)
            if stored in children:
                raise ValueError(f"two keys of '{dotted(path)}' are both written {stored!r}")
            children[stored] = self.encode(child, (*path, stored))
        return children

    def _mapping(self, mapping: Mapping[Any, Any], path: Path) -> object:
        before, tag = self._structural, mapping_tag(mapping)
        children = self._children(mapping, path)
        if self._structural > before or all(map(is_plain_key, mapping)):
            return Marked(children, tag) if tag else children
        keys = [self._value(key, path) for key in mapping]
        pairs = list(zip(keys, children.values(), strict=True))
        return Marked(pairs, f"{_values.PAIRS} {tag}".strip())

    def _sequence(self, sequence: Any, path: Path) -> object:
        before, tag = self._structural, sequence_tag(sequence)
        items = [self.encode(item, (*path, i)) for i, item in enumerate(sequence)]
        if not tag and type(sequence) not in (list, tuple) and self._structural == before:
            return self._pickled(sequence, path)
        tree = tuple(items) if isinstance(sequence, tuple) else items
        return Marked(tree, tag) if tag else tree

    def _tensor(self, tensor: Any, path: Path) -> object:
        name = dotted(path)
        if _shards.is_whole(tensor):
            if self._tensors_as_values or not _shards.is_dense(_shards.unwrap(tensor)):
                return self._pickled(tensor, path)
        elif self._tensors_as_values:
            raise ValueError(f"'{name}' is a sharded tensor, which cannot be sent as a value")
        try:
            sharded = _shards.sharded_of(name, tensor, loading=False)
            sharded.shards = [(offsets, _readable(local)) for offsets, local in sharded.shards]
        except ValueError as error:
            raise ValueError(f"cannot save '{name}': {error}") from error
        return self._add(sharded)

    def _add(self, sharded: _shards.Sharded) -> object:
        self.tensors.append(sharded)
        self._structural += 1
        steady = self.overlap is not None and self.overlap.claim(sharded.shards)
        return sharded.to_native(steady)

    def _pickled(self, value: object, path: Path) -> object:
        what = f"'{dotted(path)}', a {type(value).__qualname__},"
        try:
            tree, safe = _values.encode_pickled(value)
        except Exception as error:
            raise TypeError(f"{what} cannot be pickled: {error}") from error
        if not safe:
            self.unsafe.append(what)
        return tree


def _readable(local: torch.Tensor) -> torch.Tensor:
    if _shards.is_addressable(local):
        return local
    if local.is_meta:
        raise ValueError("it is on the meta device, and has no data")
    if not _shards.is_dense(local):
        raise ValueError(f"its shard is a {type(local).__name__} that is not one dense array")
    return local.detach().resolve_conj().resolve_neg().cpu()
