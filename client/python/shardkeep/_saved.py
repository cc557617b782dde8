"""The tree of what a checkpoint holds."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING

from shardkeep._containers import Key, Path, dotted
from shardkeep._dtensor import Dims

if TYPE_CHECKING:
    from shardkeep import _native


class Kind(Enum):
    MAPPING = 0
    LIST = 1
    TUPLE = 2
    TENSOR = 3
    VALUE = 4


_CONTAINERS = (Kind.MAPPING, Kind.LIST, Kind.TUPLE)
_LEAVES = (Kind.TENSOR, Kind.VALUE, Kind.MAPPING)


@dataclass(eq=False, slots=True)
class Node:
    path: Path
    parent: "Node | None"
    kind: Kind = Kind.MAPPING
    tag: str = ""
    children: dict[Key, "Node"] = field(default_factory=dict)
    # Leaves only: the name in the checkpoint.
    name: str = ""
    # Tensors only.
    dtype: str = ""
    shape: Dims = ()
    layout: int = 0
    per_rank: bool = False
    # These three hold if they hold for any leaf below: the loading rank saved it, it is a tensor of
    # several elements, and the target has a place for it.
    own: bool = False
    large: bool = False
    claimed: bool = False

    def lineage(self) -> Iterator["Node"]:
        """This node, then each one above it."""
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def leaves(self) -> Iterator["Node"]:
        if self.kind in (Kind.TENSOR, Kind.VALUE):
            yield self
        for child in self.children.values():
            yield from child.leaves()

    def children_like(self, keys: Iterable[object]) -> dict[Key, "Node"]:
        """The children, with digits read as integers if `keys` has integers and they have none.

        DCP turns all keys into text.
        """
        if any(type(key) is int for key in keys) and int not in map(type, self.children):
            return {_as_integer(str(key)): child for key, child in self.children.items()}
        return self.children


def _as_integer(key: str) -> Key:
    return int(key) if key.removeprefix("-").isdecimal() and str(int(key)) == key else key


class Saved:
    """`world_size` is 0 and `id` is empty for a checkpoint that does not record them."""

    def __init__(
        self, entries: "Iterable[_native._Entry]", rank: int, world_size: int, id: str
    ) -> None:
        self.id = id
        self.has_per_rank = False
        self.root = Node((), None)
        self.world_size = world_size
        # The saving job did not have the loading rank.
        self.new_rank = 0 < world_size <= rank
        for entry in entries:
            self._add(entry)

    def _add(self, entry: "_native._Entry") -> None:
        name, steps, kind, dtype, shape, tag, own, layout = entry
        large = _LEAVES[kind] is Kind.TENSOR and math.prod(shape) > 1
        node = self.root
        for key, container, container_tag, per_rank in steps:
            node.kind, node.tag = _CONTAINERS[container], container_tag
            if key not in node.children:
                node.children[key] = Node((*node.path, key), node)
            node = node.children[key]
            node.per_rank |= per_rank
            self.has_per_rank |= per_rank
            if per_rank and not own:
                return
            node.own |= own
            node.large |= large
        if not node.children:
            node.kind, node.tag, node.name = _LEAVES[kind], tag, name
            node.dtype, node.shape, node.layout = dtype, shape, layout

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {dotted(leaf.path): leaf for leaf in self.root.leaves()}
