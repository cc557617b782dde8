"""Holds the state and the basic steps that all parts of a load's planning share."""

import abc
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from shardkeep._errors import format_list
from shardkeep._restore import allocation
from shardkeep._restore.assembly import (
    Deferred,
    assemble,
)
from shardkeep._restore.packs import Packs
from shardkeep._restore.read_plan import ReadPlan
from shardkeep._restore.saved_tree import CheckpointTree, Kind, Node
from shardkeep._state.containers import keep_factories
from shardkeep._state.keys import PACKED, Key, Path, dotted, encode_key, is_undecodable


class Planner(abc.ABC):
    """Collects the reads of one rank from one version of a checkpoint.

    The planners for tensors, mappings and optimizers call back into `plan` for their children.
    `target.Target` implements that method.
    """

    def __init__(self, saved: CheckpointTree, reads: ReadPlan, allow_partial: bool) -> None:
        self.saved = saved
        self.reads = reads
        self.allow_partial = allow_partial
        self.warnings: list[str] = []
        # These objects with a state_dict() enclose the node being planned. The outermost is first.
        self.owners: list[Any] = []

    @abc.abstractmethod
    def plan(self, target: Any, node: Node | None, path: Path) -> Deferred:
        """Plans the load of `node` into `target`, which is the part of the state dict at `path`.

        `node` is None if the checkpoint has nothing at that path.
        """

    def rebuild(
        self, node: Node, allocate: Callable[[Node], Any] | None = None, own_only: bool = True
    ) -> Deferred:
        """Plans to build `node` anew, where the target has nothing to load it into.

        `allocate` makes each tensor and must add the read request for it. With `own_only`, a
        container gets only the children that this rank saved.
        """
        node.claim()
        if node.kind is Kind.VALUE:
            return self.reads.add_value(node.path, node).value
        if node.kind is Kind.TENSOR:
            tensor = (allocate or self.allocate_whole)(node)
            return lambda: tensor
        if own_only:
            children = {key: child.node for key, child in node.children.own().items()}
        else:
            children = {
                key: one for key, one in node.children.items() if one.own or not one.per_rank
            }
        plans = {}
        for key, child in children.items():
            if key == PACKED:
                packs = Packs(self.reads, self.warnings, child, others=not own_only)
                plans[key] = packs.gained if own_only else packs.merged
            else:
                plans[key] = self.rebuild(child, allocate, own_only)
        self.warn_of_text_keys(node, plans)
        return lambda: assemble(node, plans)

    def replace(self, target: Any, node: Node) -> Deferred:
        """Plans to build `node` anew, in the place of `target`."""
        inner = self.rebuild(node)
        return lambda: keep_factories(target, inner())

    def warn_of_text_keys(self, node: Node, keys: Iterable[Key]) -> None:
        if as_text := [str(key) for key in keys if is_undecodable(key)]:
            self.warnings.append(
                f"'{dotted(node.path)}' has keys that load as text unless the target has them: "
                f"{format_list(as_text)}"
            )

    def allocate_whole(self, node: Node) -> torch.Tensor:
        tensor = allocation.whole(node)
        self.reads.add_tensor(node.path, node, tensor, fresh=True)
        return tensor

    def plan_children(
        self, target: Mapping[Any, Any], keys: list[Any], node: Node | None, path: Path
    ) -> dict[Any, Deferred]:
        saved: Mapping[Key, Node] = node.children_like(target) if node is not None else {}
        stored = {key: encode_key(key) for key in keys}
        return {
            key: self.plan(target[key], saved.get(stored[key]), (*path, stored[key]))
            for key in keys
        }
