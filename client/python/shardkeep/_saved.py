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
    from shardkeep._native import _Entry, _Metadata, _Ranks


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
    # The sets of ranks that saved the leaves below, by number.
    holders: set[int] = field(default_factory=set)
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
        self,
        entries: "Iterable[_Entry]",
        holders: "list[_Ranks]",
        rank: int,
        world_size: int = 0,
        id: str = "",
    ) -> None:
        self.id = id
        self.has_per_rank = False
        self.root = Node((), None)
        self.world_size = world_size
        # The saving job did not have the loading rank.
        self.new_rank = 0 < world_size <= rank
        self._rank = rank
        self._holders = holders
        self._own = [any(first <= rank <= last for first, last in ranks) for ranks in holders]
        for entry in entries:
            self._add(entry)

    @classmethod
    def native(cls, stored: "_Metadata", rank: int) -> "Saved":
        return cls(stored["entries"], stored["holders"], rank, stored["world_size"], stored["id"])

    def _add(self, entry: "_Entry") -> None:
        name, steps, kind, dtype, shape, tag, holders, layout = entry
        own = self._own[holders]
        large = _LEAVES[kind] is Kind.TENSOR and math.prod(shape) > 1
        node = self.root
        for key, container, container_tag, per_rank in steps:
            node.kind, node.tag = _CONTAINERS[container], container_tag
            if key not in node.children:
                node.children[key] = Node((*node.path, key), node)
            node = node.children[key]
            node.per_rank |= per_rank
            node.holders.add(holders)
            self.has_per_rank |= per_rank
            if per_rank and not own:
                return
            node.own |= own
            node.large |= large
        if not node.children:
            node.kind, node.tag, node.name = _LEAVES[kind], tag, name
            node.dtype, node.shape, node.layout = dtype, shape, layout

    def own_children(self, node: Node) -> set[Node]:
        """Those that the loading rank saved.

        If it saved no part of `node`, as when a pipeline stage has moved, they are those that every
        rank with a part of `node` saved.
        """
        if node.own:
            return {child for child in node.children.values() if child.own}
        everyone = self._ranks(node)
        children = node.children.values()
        return {one for one in children if not one.per_rank and self._ranks(one) == everyone}

    def _ranks(self, node: Node) -> int:
        """One bit for each rank."""
        bits = 0
        for index in node.holders:
            for first, last in self._holders[index]:
                bits |= (2 << last) - (1 << first)
        return bits

    def is_shared(self, node: Node) -> bool:
        """Other ranks saved it too, or instead, and the checkpoint has one copy."""
        if any(one.per_rank for one in (*node.lineage(), *node.children.values())):
            return False
        return any(self._holders[index] != [(self._rank, self._rank)] for index in node.holders)

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {dotted(leaf.path): leaf for leaf in self.root.leaves()}
