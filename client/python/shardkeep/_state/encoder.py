"""Turns a state dict, or the value of a collective, into a tree for the C++ library."""

import hashlib
from collections import deque
from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardkeep._native import MAX_NESTING, Marked
from shardkeep._state import dtensor_layout, sharding, stacks, subclasses, value_codec
from shardkeep._state.containers import (
    PerRank,
    is_optimizer_state_dict,
    is_stateful,
    mapping_tag,
    sequence_tag,
)
from shardkeep._state.gc_pause import gc_paused
from shardkeep._state.keys import PACKED, Path, dotted, encode_key, is_plain_key
from shardkeep._state.overlap import Overlap

# A mapping of plain data that would make more entries than this is stored as one value.
MAX_PLAIN_ENTRIES = 10_000
WEIGHTS_ONLY_ADVICE = (
    "load with weights_only=False, or allow it with torch.serialization.add_safe_globals"
)


def check_depth(path: Path) -> None:
    if len(path) > MAX_NESTING:
        raise ValueError(
            f"'{dotted(path[:4])}' is nested over {MAX_NESTING} levels deep, or contains itself"
        )


def check_root(state_dict: object) -> None:
    if not isinstance(state_dict, Mapping):
        kind = type(state_dict).__name__
        raise TypeError(f"the state must be a dict, such as {{'model': model}}, not a {kind}")


class Encoder:
    """Encodes one state. The tree points into `tensors`, so keep the encoder while it is in use."""

    def __init__(self, tensors_as_values: bool = False) -> None:
        self.tensors: list[sharding.Sharded] = []
        self.overlap: Overlap | None = None
        # This describes each object that would not load under weights_only=True.
        self.unsafe: list[str] = []
        self._tensors_as_values = tensors_as_values
        # This counts the tensors and per-rank parts so far. A container that has one of them cannot
        # be stored as a single value.
        self._structural = 0
        # These count the entries that plain mappings have made, and the stateful objects, so far.
        self._entries = 0
        self._objects = 0
        # These say whether the walk is in an optimizer's state dict, and whether that optimizer
        # keeps its state in tensor subclasses.
        self._in_optimizer = False
        self._quantizes = False

    @gc_paused()
    def encode_state(self, state_dict: Mapping[Any, Any]) -> object:
        check_root(state_dict)
        return Marked(self._children(state_dict, ()), mapping_tag(state_dict))

    def encode(self, value: Any, path: Path = ()) -> object:
        if sharding.is_plain(value) and not self._tensors_as_values:
            return self._add(sharding.whole(value))
        plain = value_codec.encode_plain(value)
        if plain is not value_codec.NOT_PLAIN:
            return plain
        check_depth(path)
        if sharding.is_tensor(value):
            return self._tensor(value, path)
        if isinstance(value, PerRank):
            self._structural += 1
            return Marked(self.encode(value.value, path), per_rank=True)
        if is_stateful(value):
            return self._object(value, path)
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

    def _object(self, stateful: Any, path: Path) -> object:
        before = self._quantizes
        # torchao's optimizers have this method, even on a rank whose shards all stay plain.
        self._quantizes = before or hasattr(type(stateful), "_subclass_zeros")
        tree = self.encode(stateful.state_dict(), path)
        self._quantizes = before
        self._objects += 1
        return tree

    def _children(self, mapping: Mapping[Any, Any], path: Path) -> dict[Any, object]:
        if not self._in_optimizer and is_optimizer_state_dict(mapping):
            before = self._quantizes
            self._in_optimizer, self._quantizes = True, before or _has_cut_subclass(mapping)
            inner = self._children(mapping, path)
            self._in_optimizer, self._quantizes = False, before
            return inner
        children = {}
        for key, child in mapping.items():
            stored = encode_key(key)
            if stored in children:
                raise ValueError(f"two keys of '{dotted(path)}' are both written {stored!r}")
            children[stored] = self.encode(child, (*path, stored))
        return children

    def _mapping(self, mapping: Mapping[Any, Any], path: Path) -> object:
        before, tag = self._structural, mapping_tag(mapping)
        entries, objects = self._entries, self._objects
        children = self._children(mapping, path)
        if self._structural > before:
            return Marked(children, tag) if tag else children
        if all(map(is_plain_key, mapping)):
            self._entries += len(children)
            # A load must find an object's state and an optimizer's keys in the tree.
            looked_up = (
                self._objects > objects or self._in_optimizer or is_optimizer_state_dict(mapping)
            )
            is_large = self._entries - entries > MAX_PLAIN_ENTRIES
            if is_large and not (looked_up or self._tensors_as_values):
                children, self._entries = _packed(children), entries
            return Marked(children, tag) if tag else children
        self._entries = entries
        keys = [self._value(key, path) for key in mapping]
        pairs = list(zip(keys, children.values(), strict=True))
        return Marked(pairs, f"{value_codec.PAIRS} {tag}".strip())

    def _sequence(self, sequence: Any, path: Path) -> object:
        before, tag = self._structural, sequence_tag(sequence)
        entries = self._entries
        items = [self.encode(item, (*path, i)) for i, item in enumerate(sequence)]
        self._entries = entries
        if not tag and type(sequence) not in (list, tuple) and self._structural == before:
            return self._pickled(sequence, path)
        tree = tuple(items) if isinstance(sequence, tuple) else items
        return Marked(tree, tag) if tag else tree

    def _tensor(self, tensor: Any, path: Path) -> object:
        name = dotted(path)
        in_pieces = self._goes_in_pieces(tensor) and not self._tensors_as_values
        if sharding.is_whole(tensor):
            is_array = in_pieces or sharding.is_dense(sharding.unwrap(tensor))
            if self._tensors_as_values or not is_array:
                return self._pickled(tensor, path)
        elif self._tensors_as_values:
            raise ValueError(f"'{name}' is a sharded tensor, which cannot be sent as a value")
        try:
            sharded = sharding.sharded_of(name, tensor, loading=False)
            if not in_pieces:
                return self._add_readable(sharded)
            self._structural += 1
            return stacks.encode(
                tensor, sharded, self._add_readable, lambda value: self._value(value, path)
            )
        except ValueError as error:
            raise ValueError(f"cannot save '{name}': {error}") from error

    def _goes_in_pieces(self, tensor: Any) -> bool:
        local = sharding.local_of(tensor)
        if subclasses.is_composite(local):
            is_strided = all(
                one.layout == torch.strided for one in subclasses.leaves(local).values()
            )
            return is_strided and sharding.is_whole(local) and not local.is_nested
        # An optimizer may leave a short or an empty shard plain, and quantize those of other ranks.
        # All ranks must store such a tensor in one way.
        may_differ = self._quantizes and isinstance(tensor, DTensor)
        return may_differ and dtensor_layout.is_uneven(tensor)

    def _add_readable(self, sharded: sharding.Sharded) -> object:
        sharded.shards = [(offsets, _readable(local)) for offsets, local in sharded.shards]
        return self._add(sharded)

    def _add(self, sharded: sharding.Sharded) -> object:
        self.tensors.append(sharded)
        self._structural += 1
        steady = self.overlap is not None and self.overlap.claim(sharded.shards)
        return sharded.to_native(steady)

    def _pickled(self, value: object, path: Path) -> object:
        what = f"'{dotted(path)}', a {type(value).__qualname__},"
        try:
            tree, safe = value_codec.encode_pickled(value)
        except Exception as error:
            raise TypeError(f"{what} cannot be pickled: {error}") from error
        if not safe:
            self.unsafe.append(what)
        return tree


def _packed(children: dict[Any, object]) -> dict[Any, object]:
    """Stores a large mapping as one value, called a pack.

    The pack's name is a hash of its keys, so ranks that have different keys save different packs.
    """
    digest = hashlib.blake2b(digest_size=16)

    def add_keys(tree: dict[Any, object]) -> None:
        digest.update(ascii(list(tree)).encode())
        for place, child in enumerate(tree.values()):
            if type(inner := child.value if type(child) is Marked else child) is dict:
                digest.update(b"%d" % place)
                add_keys(inner)

    add_keys(children)
    columns = list(children), list(children.values())
    return {PACKED: {digest.hexdigest(): Marked(columns, value_codec.COLUMNS)}}


def _has_cut_subclass(value: object, depth: int = 3) -> bool:
    if isinstance(value, DTensor):
        return subclasses.is_composite(sharding.local_of(value))
    parts = value.values() if depth and isinstance(value, Mapping) else ()
    return any(_has_cut_subclass(one, depth - 1) for one in parts)


def _readable(local: torch.Tensor) -> torch.Tensor:
    if sharding.is_addressable(local):
        return local
    if local.is_meta:
        raise ValueError("it is on the meta device, and has no data")
    if not sharding.is_dense(local):
        raise ValueError(f"its shard is a {type(local).__name__} that is not one dense array")
    return local.detach().resolve_conj().resolve_neg().cpu()
