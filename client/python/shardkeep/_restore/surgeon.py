"""Plans the parts of a load that a `Surgery` changes."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from shardkeep._errors import format_list
from shardkeep._restore.planner import Planner
from shardkeep._restore.report import Operation
from shardkeep._restore.saved_tree import Kind, Node
from shardkeep._restore.sources import Piece, ShapeOf, Source, saved
from shardkeep._restore.surgery_rules import Surgery
from shardkeep._state.dtensor_layout import Dims
from shardkeep._state.keys import Path, dotted
from shardkeep._state.sharding import Shard, Sharded, identity, is_dense, region, sharded_of


class Surgeon:
    def __init__(self, planner: Planner, surgery: Surgery) -> None:
        self._planner = planner
        self._surgery = surgery
        self.operations: list[Operation] = []
        # These tensors of the target have lost their saved namesake to another name.
        self.missing: list[str] = []
        # These are the boxes to read from each saved tensor, by the dtype that they are read as.
        self._reads: dict[Node, dict[torch.dtype, dict[object, Shard]]] = {}
        # This maps the identity of each tensor that was resized to its saved shape.
        self._saved_shapes: dict[object, Dims] = {}
        self._unused_patterns = dict.fromkeys(surgery._compose.rules)
        if surgery._changes_names:
            self._by_new_name = self._rename_all()

    def _rename_all(self) -> dict[str, list[Node]]:
        surgery, unused = self._surgery, dict.fromkeys(self._surgery._prefixes)
        renamed = defaultdict(list)
        for node in self._planner.saved.under(()):
            if node.kind in (Kind.TENSOR, Kind.VALUE):
                name = dotted(node.path)
                for prefix in surgery._prefixes_of(name) if unused else ():
                    unused.pop(prefix, None)
                renamed[surgery._comparable(surgery._renamed(name))].append(node)
        if unused:
            names = format_list([f"'{name}'" for name in unused])
            tops = format_list([str(key) for key in self._planner.saved.root.children])
            raise ValueError(
                f"there is nothing to rename under {names}; a name starts with a top-level key of "
                f"the checkpoint: {tops}"
            )
        return dict(renamed)

    @property
    def changes_names(self) -> bool:
        return self._surgery._changes_names

    def find(self, path: Path) -> Node | None:
        """Claims and returns the saved leaf whose new name is that of `path`, if there is one."""
        name = dotted(path)
        found = self._by_new_name.get(self._surgery._comparable(name), [])
        if len(found) > 1:
            names = format_list([f"'{dotted(node.path)}'" for node in found])
            raise ValueError(f"{names} would all be loaded into '{name}'")
        if found:
            found[0].claim()
            if (old := dotted(found[0].path)) != name:
                self.operations.append(Operation(name, "renamed", [old]))
        return found[0] if found else None

    def plan(self, tensor: Any, node: Node | None, path: Path) -> tuple[bool, Node | None]:
        """Plans `tensor` if it must be filled in parts, and returns whether it has done so.

        `node` is the saved leaf that a load without surgery would take. The second result is the
        leaf to take instead.
        """
        name = dotted(path)
        if rule := self._surgery._compose.find(name):
            pattern, texts = rule
            recipe = self._surgery._compose.rules[pattern]
            self._unused_patterns.pop(pattern, None)
            source = recipe if isinstance(recipe, Source) else recipe(*texts)
            lookup = functools.partial(self._saved_tensor, texts=texts)
            used = self._fill(name, tensor, source, lookup, bool(self._surgery._resize.find(name)))
            self.operations.append(Operation(name, "composed", used))
            return True, None
        if self.changes_names:
            node, namesake = self.find(path), node
            if node is None and namesake is not None:
                self._leave_unloaded(name)
                return True, None
        if node is None or node.kind is not Kind.TENSOR:
            return False, node
        if (
            is_lazy(tensor)
            or tuple(tensor.size()) == node.shape
            or not self._may_resize(name, tensor, node)
        ):
            return False, node
        self.resize(name, tensor, node)
        return True, None

    def _leave_unloaded(self, name: str) -> None:
        if not self._planner.allow_partial:
            raise ValueError(f"the saved '{name}' is renamed, and nothing else gets that name")
        self.missing.append(name)

    def _may_resize(self, name: str, tensor: Any, node: Node) -> bool:
        # A tied tensor needs a rule for only one of its names, if that name comes first.
        return bool(self._surgery._resize.find(name)) or self.was_resized(tensor, node)

    def was_resized(self, tensor: Any, node: Node) -> bool:
        """Returns whether `tensor` is resized from a saved tensor with the shape of `node`."""
        return self._saved_shapes.get(identity(tensor)) == node.shape

    def resize(self, name: str, tensor: Any, node: Node) -> None:
        """Plans to load the elements that `tensor` and `node` both have."""
        self._fill(name, tensor, saved(name), lambda _: node, may_resize=True)

    def _fill(
        self,
        name: str,
        tensor: Any,
        source: Source,
        lookup: Callable[[str], Node],
        may_resize: bool,
    ) -> list[str]:
        """Plans to fill `tensor` from `source`, and returns the names of the tensors that it uses.

        `lookup` returns the saved tensor for a name in `source`.
        """
        nodes: dict[str, Node] = {}

        def shape_of(pattern: str) -> Dims:
            if pattern not in nodes:
                nodes[pattern] = _checked(lookup(pattern))
            return nodes[pattern].shape

        try:
            sharded = sharded_of(name, tensor, loading=True)
            shape, wanted = source._shape(shape_of), tuple(sharded.shape)
            if shape != wanted and not (may_resize and len(shape) == len(wanted)):
                raise ValueError(f"its shape is {list(wanted)}, and its source's is {list(shape)}")
            for node in nodes.values():
                node.claim()
                self._reads.setdefault(node, {}).setdefault(sharded.dtype, {})
            for offsets, local in sharded.shards:
                for pattern, at, view in _pieces(source, shape_of, shape, offsets, local):
                    # Tied tensors ask for the same box in the same memory.
                    key = at, view.device, view.data_ptr(), view.shape, view.stride()
                    self._reads[nodes[pattern]][sharded.dtype][key] = at, view
        except ValueError as error:
            raise ValueError(f"cannot load '{name}': {error}") from error
        used = [dotted(node.path) for node in nodes.values()]
        if shape != wanted:
            self._saved_shapes[identity(tensor)] = shape
            self.operations.append(Operation(name, "resized", used, shape, wanted))
        return used

    def _saved_tensor(self, pattern: str, texts: tuple[str, ...]) -> Node:
        first, *rest = pattern.split("*")
        if len(rest) > len(texts):
            raise ValueError(f"'{pattern}' has more * than the pattern of its rule")
        name = first + "".join(text + part for text, part in zip(texts, rest, strict=False))
        node = self._planner.saved.match_dotted((name,))
        if node is None:
            raise ValueError(f"the checkpoint has no '{name}'")
        return node

    def close(self) -> None:
        """Adds the reads. Call it after planning the whole target."""
        # This is no error, because another pipeline stage may have the tensors.
        if unused := [f"'{pattern}'" for pattern in self._unused_patterns]:
            self._planner.warnings.append(
                f"no tensor of this rank's state matches the rule for {format_list(unused)}"
            )
        reads = self._planner.reads
        for node, by_dtype in self._reads.items():
            for dtype, shards in by_dtype.items():
                sharded = Sharded(dtype, node.shape, list(shards.values()))
                reads.add_shards(node.path, node, sharded, fresh=False)
        reads.merge_requests()


def _checked(node: Node) -> Node:
    if node.kind is not Kind.TENSOR or node.grid is not None:
        raise ValueError(f"the saved '{dotted(node.path)}' is not a plain tensor")
    return node


def _pieces(
    source: Source, shape_of: ShapeOf, shape: Dims, offsets: Dims, local: torch.Tensor
) -> list[Piece]:
    """Returns the pieces for the part of one shard that lies within the source's `shape`."""
    if local.is_meta or not is_dense(local):
        raise ValueError("only a tensor that is one plain array in memory can be filled in parts")
    extents = zip(offsets, local.shape, shape, strict=True)
    sizes = [max(min(size, whole - at), 0) for at, size, whole in extents]
    view = region(local.detach(), [0] * len(sizes), sizes)
    return list(source._pieces(shape_of, offsets, view)) if view.numel() else []
