"""Stores a tensor subclass as *stacks*: each holds the inner tensors of the pieces of one size."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardkeep._native import Marked
from shardkeep._state import subclass_resharding, subclasses
from shardkeep._state.class_names import class_name
from shardkeep._state.dtensor_layout import Dims, shard_lengths
from shardkeep._state.grid import RECIPE, grid_of
from shardkeep._state.sharding import Sharded
from shardkeep._state.value_codec import dtype_name

STACK_TAG = "stack "
# A piece that is a plain tensor is stored as one inner tensor with this name.
PLAIN = "data"


def encode(
    tensor: torch.Tensor,
    sharded: Sharded,
    add_tensor: Callable[[Sharded], object],
    add_value: Callable[[Any], object],
) -> Marked:
    """Encodes this rank's piece of a DTensor. Any other tensor is encoded as a single piece."""
    lengths: tuple[Dims, ...] = tuple((extent,) for extent in sharded.shape)
    if isinstance(tensor, DTensor):
        lengths = shard_lengths(tensor)
    grid = grid_of(tuple(one or (0,) for one in lengths))
    stacks = {}
    for offsets, local in sharded.shards:
        cell = next(grid.cells(offsets, local.shape))
        if len(sharded.shards) > 1 or (cell.offsets, cell.sizes) != (offsets, local.shape):
            raise ValueError("a tensor subclass can be saved only where each rank holds one box")
        is_composite = subclasses.is_composite(local)
        stack = {}
        for name, inner in (subclasses.leaves(local) if is_composite else {PLAIN: local}).items():
            if isinstance(inner, DTensor):
                raise ValueError(f"its inner tensor '{name}' is a DTensor, which must be outermost")
            box = (cell.place, *[0] * inner.ndim), inner.detach()[None]
            stack[name] = add_tensor(Sharded(inner.dtype, (cell.stack_size, *inner.shape), [box]))
        class_and_rules: list[Any] = ["", {PLAIN: list(range(local.ndim))}]
        if is_composite:
            stack[RECIPE] = add_value(subclasses.to_data(subclasses.recipe_of(local)))
            class_and_rules = [class_name(type(local)), subclass_resharding.rules_of(local)]
        stacks[cell.stack] = Marked(
            stack, STACK_TAG + json.dumps(class_and_rules, separators=(",", ":"))
        )
    return Marked(stacks, grid.tag(dtype_name(sharded.dtype)))
