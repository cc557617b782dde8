"""Stores a tensor subclass as stacks of its pieces' inner tensors, and finds the pieces again."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.tensor import DTensor

from shardkeep import _recut, _subclass
from shardkeep._containers import class_name
from shardkeep._dtensor import Dims, shard_lengths
from shardkeep._grid import RECIPE, Cell, grid_of
from shardkeep._native import Marked
from shardkeep._refit import PLAIN, Source
from shardkeep._saved import Node
from shardkeep._shards import Sharded
from shardkeep._values import dtype_name, dtype_named

if TYPE_CHECKING:
    from shardkeep._wants import Want, Wants

_TAG = "stack "


def encode(
    tensor: torch.Tensor,
    sharded: Sharded,
    add_tensor: Callable[[Sharded], object],
    add_value: Callable[[Any], object],
) -> Marked:
    """This rank's piece of a DTensor, or a whole tensor as its only piece."""
    lengths: tuple[Dims, ...] = tuple((extent,) for extent in sharded.shape)
    if isinstance(tensor, DTensor):
        lengths = shard_lengths(tensor)
    grid = grid_of(tuple(one or (0,) for one in lengths))
    stacks = {}
    for offsets, local in sharded.shards:
        cell = next(grid.cells(offsets, local.shape))
        if len(sharded.shards) > 1 or (cell.offsets, cell.sizes) != (offsets, local.shape):
            raise ValueError("a tensor subclass can be saved only where each rank holds one box")
        is_composite = _subclass.is_composite(local)
        stack = {}
        for name, inner in (_subclass.leaves(local) if is_composite else {PLAIN: local}).items():
            if isinstance(inner, DTensor):
                raise ValueError(f"its inner tensor '{name}' is a DTensor, which must be outermost")
            box = (cell.place, *[0] * inner.ndim), inner.detach()[None]
            stack[name] = add_tensor(Sharded(inner.dtype, (cell.stack_size, *inner.shape), [box]))
        facts: list[Any] = ["", {PLAIN: list(range(local.ndim))}]
        if is_composite:
            stack[RECIPE] = add_value(_subclass.to_data(_subclass.recipe_of(local)))
            facts = [class_name(type(local)), _recut.rules_of(local)]
        stacks[cell.stack] = Marked(stack, _TAG + json.dumps(facts, separators=(",", ":")))
    return Marked(stacks, grid.tag(dtype_name(sharded.dtype)))


def classes_of(node: Node) -> set[str]:
    return {_facts(stack)[0] for stack in node.parts.values()} - {""}


def _facts(stack: Node) -> tuple[str, dict[str, _recut.Rule]]:
    kind, rules = json.loads(stack.tag.removeprefix(_TAG))
    return kind, rules


class StackReader:
    """Gathers the reads from one saved tensor, since a load names each entry only once."""

    def __init__(self, wants: "Wants", node: Node) -> None:
        self._wants = wants
        self._node = node
        self._recipes: dict[Node, Want] = {}
        self._reads: dict[Node, Sharded] = {}
        self._early: set[Node] = set()

    def sources(self, offsets: Dims, sizes: Dims) -> list[Source]:
        assert self._node.grid is not None
        return list(map(self._source, self._node.grid.cells(offsets, sizes)))

    def close(self) -> None:
        for node, sharded in self._reads.items():
            self._wants.add_shards(node.path, node, sharded, fresh=False)
            self._wants.all[-1].early = node in self._early

    def _source(self, cell: Cell) -> Source:
        stack = self._node.parts.get(cell.stack)
        if stack is None:
            raise ValueError(f"no rank saved its piece at {list(cell.offsets)}")
        kind, rules = _facts(stack)
        nodes = {name: stack.children[name] for name in rules}
        if kind and stack not in self._recipes:
            recipe = stack.children[RECIPE]
            self._recipes[stack] = self._wants.add_value(recipe.path, recipe)

        def read(name: str, start: Dims, into: torch.Tensor, early: bool) -> None:
            node = nodes[name]
            sharded = self._reads.setdefault(node, Sharded(into.dtype, node.shape, []))
            sharded.shards.append(((cell.place, *start), into[None]))
            if early:
                self._early.add(node)

        shapes = {name: node.shape[1:] for name, node in nodes.items()}
        return Source(
            _recut.Piece(cell.offsets, cell.sizes, shapes, rules),
            kind,
            {name: dtype_named(node.dtype) for name, node in nodes.items()},
            lambda: _subclass.from_data(self._recipes[stack].value()),
            read,
        )
