"""Splits a batch into micro-batches, and merges their results.

This module stands in for torch.distributed.pipelining.microbatch, and needs no coordinator. Wrong
input raises a ValueError that names the leaf at fault.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention.flex_attention import BlockMask
from torch.utils import _pytree

from shardkeep import _native
from shardkeep._state import microbatch_chunks
from shardkeep._state.encoder import check_depth
from shardkeep._state.keys import Key, Path, encode_key

__all__ = [
    "CustomReducer",
    "Replicate",
    "TensorChunkSpec",
    "merge_chunks",
    "split_args_kwargs_into_chunks",
    "sum_reducer",
]

# If this is true, each piece has the full size and is zero outside its own range. That helps to
# compare numerics with a run that does not split its batches.
_debug_mask_minibatches = False


@dataclass
class TensorChunkSpec:
    """Says that a tensor is split, and later joined, along the dimension `split_dim`."""

    split_dim: int

    @staticmethod
    def from_tuple(chunk_dims: Any) -> Any:
        """Turns a tree of dimensions into a tree of specs. None stays, and means `Replicate`."""
        return _pytree.tree_map(lambda d: None if d is None else TensorChunkSpec(d), chunk_dims)

    @staticmethod
    def from_dict(chunk_dims: Any) -> Any:
        """Does the same as `from_tuple`, which accepts dicts too."""
        return TensorChunkSpec.from_tuple(chunk_dims)


class Replicate:
    """Says that every chunk gets the whole leaf. A merge checks that the chunks' copies agree."""


@dataclass
class CustomReducer:
    """Says that a merge folds a leaf's chunks with `reduce_fn`, starting from `init_value`."""

    init_value: Any
    reduce_fn: Callable[[Any, Any], Any]


sum_reducer = CustomReducer(torch.tensor(0.0), operator.add)
# PyTorch's module has these two classes under private names, which programs import.
_Replicate = Replicate
_CustomReducer = CustomReducer


def split_args_kwargs_into_chunks(
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    chunks: int,
    args_chunk_spec: Any = None,
    kwargs_chunk_spec: Any = None,
    *,
    masked: bool | None = None,
) -> tuple[list[tuple[Any, ...]], list[dict[str, Any]]]:
    """Splits a call's arguments into micro-batches. Returns a list of args and a list of kwargs.

    The lists have `chunks` items, or fewer if a dimension to be split is shorter than that.

    Each spec is a tree of `TensorChunkSpec` and `Replicate` that is shaped like its arguments. With
    no spec, tensors and block masks are split along dimension 0, and other leaves are repeated.
    With `masked`, each piece has the full size and is zero outside its own range.
    """
    if not isinstance(args, list | tuple):
        raise TypeError(f"args must be a tuple, not a {type(args).__name__}")
    masked = _debug_mask_minibatches if masked is None else masked
    trees = _Trees()
    tree, build = trees.add({"args": tuple(args), "kwargs": dict(kwargs or {})})
    specs = {"args": args_chunk_spec, "kwargs": kwargs_chunk_spec}
    wire = {name: None if one is None else trees.spec(one, (name,)) for name, one in specs.items()}
    count, leaves = _native.plan_split(tree, operator.index(chunks), wire, masked)
    pieces: dict[str, list[Any]] = {}
    for name, (tag,), dimension, _ in leaves:
        leaf = trees.leaves[tag]
        with _naming(name):
            repeated = dimension is None
            pieces[tag] = (
                [leaf] * count
                if repeated
                else microbatch_chunks.split(leaf, dimension, count, masked)
            )
    batches = [build({tag: each[i] for tag, each in pieces.items()}) for i in range(count)]
    return [batch["args"] for batch in batches], [batch["kwargs"] for batch in batches]


def merge_chunks(
    chunks: Sequence[Any], chunk_spec: Any = None, *, masked: bool | None = None
) -> Any:
    """Merges the results of micro-batches into one tree that is shaped like each of them.

    `chunk_spec` is a tree of `TensorChunkSpec`, `Replicate` and `CustomReducer`. With no spec, all
    leaves are joined along dimension 0. Give `masked` if it was given to the split.
    """
    masked = _debug_mask_minibatches if masked is None else masked
    trees = _Trees()
    added = [trees.add(chunk) for chunk in chunks]
    spec = None if chunk_spec is None else trees.spec(chunk_spec, ())
    _, leaves = _native.plan_merge([tree for tree, _ in added], spec, masked)
    merged = {}
    for name, tags, dimension, reducer in leaves:
        values = [trees.leaves[tag] for tag in tags]
        if reducer is not None:
            merged[tags[0]] = _fold(trees.reducers[reducer], values)
            continue
        with _naming(name):
            repeated = dimension is None
            merged[tags[0]] = (
                microbatch_chunks.common(values)
                if repeated
                else microbatch_chunks.join(values, dimension, masked)
            )
    return added[0][1](merged)


def _fold(reducer: Any, values: list[Any]) -> Any:
    # A reducer that works in place must not change the start of the next leaf, or of the next call.
    result = _pytree.tree_map_only(torch.Tensor, torch.clone, reducer.init_value)
    for value in values:
        result = reducer.reduce_fn(result, value)
    return result


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{repr(name) if name else 'the root'}: {error}") from error


# Such a function rebuilds a tree from new leaves, which it looks up by their tags.
_Build = Callable[[Mapping[str, Any]], Any]


class _Trees:
    """Describes trees and specs to the native planner, which names each leaf by a tag."""

    def __init__(self) -> None:
        self.leaves: dict[str, Any] = {}
        self.reducers: list[Any] = []

    def add(self, value: Any, path: Path = ()) -> tuple[object, _Build]:
        opened = _open(value, path)
        if opened is None:
            tag = str(len(self.leaves))
            self.leaves[tag] = value
            return _describe(value, tag), operator.itemgetter(tag)
        children, shape = opened
        added = {key: self.add(child, (*path, key)) for key, child in children.items()}
        trees = {key: tree for key, (tree, _) in added.items()}

        def build(leaves: Mapping[str, Any]) -> Any:
            return shape.unflatten([inner(leaves) for _, inner in added.values()])

        return trees if isinstance(value, Mapping) else list(trees.values()), build

    def spec(self, spec: Any, path: Path) -> object:
        """Encodes a spec for the native planner. PyTorch's own spec classes are accepted too."""
        if hasattr(spec, "split_dim"):
            return operator.index(spec.split_dim)
        if hasattr(spec, "reduce_fn"):
            self.reducers.append(spec)
            return (len(self.reducers) - 1,)
        if opened := _open(spec, path):
            return {key: self.spec(child, (*path, key)) for key, child in opened[0].items()}
        kind = spec if isinstance(spec, type) else type(spec)
        if spec is None or kind.__name__ in ("Replicate", "_Replicate"):
            return "replicate"
        with _naming(".".join(map(str, path))):
            raise ValueError(
                f"its spec is {spec!r}, and not a TensorChunkSpec, Replicate or a reducer"
            )


def _open(value: Any, path: Path) -> tuple[dict[Key, Any], _pytree.TreeSpec] | None:
    """Returns a container's children and the spec that rebuilds it, or None for a leaf."""
    if isinstance(value, BlockMask):
        return None
    check_depth(path)
    seen = iter([False])
    children, shape = _pytree.tree_flatten(value, is_leaf=lambda _: next(seen, True))
    if shape.is_leaf():
        return None
    named = isinstance(value, Mapping) and len(value) == len(children)
    keys: list[Key] = list(map(encode_key, value)) if named else list(range(len(children)))
    return dict(zip(keys, children, strict=True)), shape


def _describe(leaf: Any, tag: str) -> object:
    if isinstance(leaf, BlockMask):
        tables = {
            "table": microbatch_chunks.outline(leaf.kv_num_blocks),
            "leaf": _native.Marked(None, tag),
        }
        return _native.Marked(tables, _native.BLOCK_MASK_TAG)
    return _native.Marked(
        microbatch_chunks.outline(leaf) if isinstance(leaf, torch.Tensor) else None, tag
    )
