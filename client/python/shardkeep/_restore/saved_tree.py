"""Presents a checkpoint's contents as a tree. A node is made only when something looks at it."""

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
    """A container, a tensor or a value in the checkpoint."""

    _saved: "CheckpointTree"
    id: int
    parent: "Node | None"
    path: Path
    kind: Kind
    tag: str
    per_rank: bool
    # This is true if the loading rank saved this node, or a leaf below it.
    own: bool
    # Only a leaf has a name. It is the leaf's name in the checkpoint's files and in reports.
    name: str
    # Only a tensor has these three fields.
    dtype: str
    shape: Dims
    layout: int
    # This is true if the target has a place for this node, or for a leaf below it.
    claimed: bool = False
    # Only a tensor that is stored in pieces, as a tensor subclass is, has a grid.
    grid: Grid | None = None

    @property
    def children(self) -> "Children":
        return Children(self._saved, self.id) if self.grid is None else _NoChildren(self._saved, 0)

    @property
    def parts(self) -> "Children":
        """Returns the stacks that hold the pieces of a tensor subclass."""
        return Children(self._saved, self.id)

    @property
    def large(self) -> bool:
        """Returns whether this node, or a leaf below it, is a tensor of several elements."""
        return self._saved.tree.is_large(self.id)

    def claim(self) -> None:
        """Records that the target has a place for this node, and so for each node above it."""
        node: Node | None = self
        while node is not None and not node.claimed:
            node.claimed = True
            node = node.parent

    def lineage(self) -> Iterator["Node"]:
        """Yields this node and then each of its ancestors."""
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
        """Returns the children, under keys of the same type as `keys`.

        DCP turns all keys into text. If `keys` has integers and the saved keys have none, saved
        keys that consist of digits are therefore read as integers.
        """
        children = self.children
        number = next((key for key in keys if type(key) is int), None)
        if number is None or number in children or int in map(type, children):
            return children
        return _NumberedChildren(self._saved, self.id)


class Children(Mapping[Key, Node]):
    """A node's children. A lookup is cheap, but iterating may fetch other ranks' entries."""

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
        """Returns the children that the loading rank saved.

        That rank may have saved no part of the parent, as when a pipeline stage has moved. The
        result then has the children that were saved by every rank that saved a part of the parent.
        """
        return {
            self.key_for(key): Child(self._saved, id, _KINDS[kind])
            for key, id, kind in self._saved.tree.own_children(self._id)
        }

    def own_keys(self) -> set[Key]:
        return {self.key_for(key) for key, _, _ in self._saved.tree.own_children(self._id)}

    def under(self, name: str) -> dict[str, Node]:
        """Returns the children whose keys start with `name` and a dot, by the rest of the key."""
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
    """Refers to a child without making its Node, since a target may leave many children alone."""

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
    """Returns the tensor subclass of which `end` is an inner part, or else `end` itself."""
    above = end.parent and end.parent.parent
    return above if above is not None and above.grid is not None else end


class CheckpointTree:
    """The tree of one checkpoint, as the loading rank sees it.

    `world_size` is 0 and `id` is empty for a checkpoint that does not record them.
    """

    def __init__(self, tree: _native.SavedTree, rank: int) -> None:
        self.tree = tree
        self.id = tree.id
        self.world_size = tree.world_size
        # This is true if the saving job did not have the loading rank.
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
        """Returns the nodes in the order that they had in the saved state dict."""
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
        """Returns whether the checkpoint has one copy of the node, which another rank saved too."""
        return self.tree.is_shared(node.id)

    @property
    def has_per_rank(self) -> bool:
        return any(one.per_rank for end in self.under(()) for one in end.lineage())
