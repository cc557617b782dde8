"""The tree of what a checkpoint holds. A node is made only when something looks at it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from shardkeep import _native
from shardkeep._state.dtensor_layout import Dims
from shardkeep._state.grid import Grid, is_grid_tag, parse_tag
from shardkeep._state.keys import Key, Path, dotted, is_storable


class Kind(Enum):
    MAPPING = 0
    LIST = 1
    TUPLE = 2
    TENSOR = 3
    VALUE = 4


_KINDS = tuple(Kind)
_ROOT = 0


@dataclass(eq=False, slots=True)
class Node:
    _saved: "CheckpointTree"
    id: int
    parent: "Node | None"
    path: Path
    kind: Kind
    tag: str
    per_rank: bool
    # The loading rank saved a leaf below.
    own: bool
    # Leaves only: the name in the checkpoint.
    name: str
    # Tensors only.
    dtype: str
    shape: Dims
    layout: int
    # The target has a place for a leaf below.
    claimed: bool = False
    # Set for a tensor that is stored in pieces, as a subclass is.
    grid: Grid | None = None

    @property
    def children(self) -> "Children":
        return Children(self._saved, self.id) if self.grid is None else _NoChildren(self._saved, 0)

    @property
    def parts(self) -> "Children":
        """The stacks that hold a tensor's pieces."""
        return Children(self._saved, self.id)

    @property
    def large(self) -> bool:
        """A leaf below is a tensor of several elements."""
        return self._saved.tree.is_large(self.id)

    def claim(self) -> None:
        """Records that the target has a place for this node, and so for each node above it."""
        node: Node | None = self
        while node is not None and not node.claimed:
            node.claimed = True
            node = node.parent

    def lineage(self) -> Iterator["Node"]:
        """This node, then each one above it."""
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def leaves(self) -> Iterator["Node"]:
        if self.kind in (Kind.TENSOR, Kind.VALUE):
            yield self
        else:
            for child in self.children.values():
                yield from child.leaves()

    def children_like(self, keys: Iterable[object]) -> "Children":
        """The children, with digits read as integers if `keys` has integers and they have none.

        DCP turns all keys into text.
        """
        children = self.children
        number = next((key for key in keys if type(key) is int), None)
        if number is None or number in children or int in map(type, children):
            return children
        return _NumberedChildren(self._saved, self.id)


class Children(Mapping[Key, Node]):
    """Looking a key up is cheap. Going through all of them may fetch other ranks' entries."""

    __slots__ = ("_saved", "_id")

    def __init__(self, saved: "CheckpointTree", id: int) -> None:
        self._saved = saved
        self._id = id

    def get(self, key: Any, default: Any = None) -> Any:
        id = self._saved.tree.child(self._id, key) if is_storable(key) else None
        return default if id is None else self._saved.node(id)

    def __getitem__(self, key: Key) -> Node:
        child: Node | None = self.get(key)
        if child is None:
            raise KeyError(key)
        return child

    def __iter__(self) -> Iterator[Key]:
        children = map(self._saved.node, self._saved.tree.children(self._id))
        return (self.key_for(child.path[-1]) for child in children)

    def __len__(self) -> int:
        return len(self._saved.tree.children(self._id))

    def __bool__(self) -> bool:
        return self._saved.tree.has_children(self._id)

    def key_for(self, stored: Key) -> Key:
        return stored

    def own(self) -> "dict[Key, Child]":
        """Those that the loading rank saved.

        If it saved no part of the parent, as when a pipeline stage has moved, they are those that
        every rank with a part of the parent saved.
        """
        return {
            self.key_for(key): Child(self._saved, id, _KINDS[kind])
            for key, id, kind in self._saved.tree.own_children(self._id)
        }

    def own_keys(self) -> set[Key]:
        return {self.key_for(key) for key, _, _ in self._saved.tree.own_children(self._id)}

    def under(self, name: str) -> dict[str, Node]:
        """Those whose keys are `name`, a dot and more, by that remainder."""
        parent = self._saved.node(self._id)
        found: dict[str, Node] = {}
        for end in self._saved.under((*parent.path, name)):
            child = next((one for one in end.lineage() if one.parent is parent), None)
            if child and isinstance(key := child.path[-1], str) and key.startswith(name + "."):
                found[key[len(name) + 1 :]] = child
        return found


class _NoChildren(Children):
    def get(self, key: Any, default: Any = None) -> Any:
        return default

    def __iter__(self) -> Iterator[Key]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return False

    def own(self) -> "dict[Key, Child]":
        return {}


class _NumberedChildren(Children):
    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(str(key), default) if self.key_for(str(key)) == key else default

    def key_for(self, stored: Key) -> Key:
        text = str(stored)
        return int(text) if text.removeprefix("-").isdecimal() and str(int(text)) == text else text


class Child(NamedTuple):
    """Cheaper than a Node, for the many children that a target may leave alone."""

    saved: "CheckpointTree"
    id: int
    kind: Kind

    @property
    def node(self) -> Node:
        return self.saved.node(self.id)

    @property
    def large(self) -> bool:
        return self.saved.tree.is_large(self.id)

    @property
    def claimed(self) -> bool:
        return self.saved.has_made(self.id) and self.node.claimed


def _index_name(path: Path) -> str:
    return "".join(f"{key}." for key in path)


def _stored_tensor(end: Node) -> Node:
    """The tensor in one of whose stacks `end` is, or else `end`."""
    above = end.parent and end.parent.parent
    return above if above is not None and above.grid is not None else end


class CheckpointTree:
    """`world_size` is 0 and `id` is empty for a checkpoint that does not record them."""

    def __init__(self, tree: _native.SavedTree, rank: int) -> None:
        self.tree = tree
        self.id = tree.id
        self.world_size = tree.world_size
        # The saving job did not have the loading rank.
        self.new_rank = 0 < self.world_size <= rank
        self._nodes: dict[int, Node] = {}
        self.root: Node = self.node(_ROOT)

    def node(self, id: int) -> Node:
        node = self._nodes.get(id)
        if node is None:
            above, key, kind, *rest = self.tree.fields(id)
            parent = None if id == _ROOT else self.node(above)
            path = () if parent is None else (*parent.path, key)
            node = self._nodes[id] = Node(self, id, parent, path, _KINDS[kind], *rest)  # type: ignore[arg-type]
            if node.kind is Kind.MAPPING and is_grid_tag(node.tag):
                node.dtype, node.grid = parse_tag(node.tag)
                node.kind, node.name, node.shape = Kind.TENSOR, dotted(path), node.grid.shape
        return node

    def has_made(self, id: int) -> bool:
        return id in self._nodes

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        """As they stood in the saved state."""
        return list(map(self.node, self.tree.in_order([node.id for node in nodes])))

    def under(self, path: Path) -> list[Node]:
        """Returns the leaves whose dotted names begin with that of `path`.

        Where another rank has saved a per-rank part, the result has the top node of that part.
        """
        return self.under_name(_index_name(path))

    def under_name(self, name: str) -> list[Node]:
        """Does the same as `under`, for a dotted name that is empty or ends with a dot."""
        ends = map(self.node, self.tree.under(name))
        return list(dict.fromkeys(map(_stored_tensor, ends)))

    def match_dotted(self, path: Path) -> Node | None:
        """Returns the tensor or the value with the same dotted name, if there is exactly one."""
        id = self.tree.match_dotted(_index_name(path))
        return None if id is None else self.node(id)

    def is_shared(self, node: Node) -> bool:
        """Other ranks saved it too, or instead, and the checkpoint has one copy."""
        return self.tree.is_shared(node.id)

    @property
    def has_per_rank(self) -> bool:
        return any(one.per_rank for end in self.under(()) for one in end.lineage())
