"""Finds the pieces of a tensor subclass in the stacks that `_state.stacks` has stored."""

import json
from collections.abc import Callable, Iterator

import torch

from shardkeep._restore.read_request import ReadRequest
from shardkeep._restore.saved_tree import Node
from shardkeep._restore.subclass_loader import SavedPiece
from shardkeep._state import subclass_resharding, subclasses
from shardkeep._state.dtensor_layout import Dims
from shardkeep._state.grid import RECIPE, Cell
from shardkeep._state.keys import Path
from shardkeep._state.sharding import Sharded
from shardkeep._state.stacks import STACK_TAG
from shardkeep._state.value_codec import dtype_named


def classes_of(node: Node) -> set[str]:
    return {_class_and_rules(stack)[0] for stack in node.parts.values()} - {""}


def _class_and_rules(stack: Node) -> tuple[str, dict[str, subclass_resharding.Rule]]:
    kind, rules = json.loads(stack.tag.removeprefix(STACK_TAG))
    return kind, rules


class StackReader:
    """Gathers the reads from one saved tensor, since a load names each entry only once."""

    def __init__(self, node: Node, add_value: Callable[[Path, Node], ReadRequest]) -> None:
        self._add_value = add_value
        self._node = node
        self._recipes: dict[Node, ReadRequest] = {}
        self._shards_to_read: dict[Node, Sharded] = {}
        self._early: set[Node] = set()

    def sources(self, offsets: Dims, sizes: Dims) -> list[SavedPiece]:
        assert self._node.grid is not None
        return list(map(self._source, self._node.grid.cells(offsets, sizes)))

    def tensors_to_read(self) -> Iterator[tuple[Node, Sharded, bool]]:
        """Yields each stacked tensor, the boxes to read from it, and whether to read them early."""
        for node, sharded in self._shards_to_read.items():
            yield node, sharded, node in self._early

    def _source(self, cell: Cell) -> SavedPiece:
        stack = self._node.parts.get(cell.stack)
        if stack is None:
            raise ValueError(f"no rank saved its piece at {list(cell.offsets)}")
        kind, rules = _class_and_rules(stack)
        nodes = {name: stack.children[name] for name in rules}
        if kind and stack not in self._recipes:
            recipe = stack.children[RECIPE]
            self._recipes[stack] = self._add_value(recipe.path, recipe)

        def read(name: str, start: Dims, into: torch.Tensor, early: bool) -> None:
            node = nodes[name]
            sharded = self._shards_to_read.setdefault(node, Sharded(into.dtype, node.shape, []))
            sharded.shards.append(((cell.place, *start), into[None]))
            if early:
                self._early.add(node)

        shapes = {name: node.shape[1:] for name, node in nodes.items()}
        return SavedPiece(
            subclass_resharding.Piece(cell.offsets, cell.sizes, shapes, rules),
            kind,
            {name: dtype_named(node.dtype) for name, node in nodes.items()},
            lambda: subclasses.from_data(self._recipes[stack].value()),
            read,
        )
