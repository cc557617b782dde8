"""Walks a load's target beside the saved tree, and plans what to read and where to put it."""

import copy
import functools
from collections import deque
from collections.abc import Mapping
from typing import Any

import torch

from shardkeep._restore import allocation, modules
from shardkeep._restore.assembly import (
    Deferred,
    assemble,
    in_order,
    resolve_all,
    update_in_place,
)
from shardkeep._restore.mapping_keys import holds_tensor
from shardkeep._restore.mapping_planner import plan_mapping
from shardkeep._restore.optimizer_planner import OptimizerPlanner
from shardkeep._restore.planner import Planner
from shardkeep._restore.read_plan import ReadPlan
from shardkeep._restore.saved_tree import CheckpointTree, Kind, Node
from shardkeep._restore.surgeon import Surgeon
from shardkeep._restore.surgery_rules import Surgery
from shardkeep._restore.tensor_planner import TensorPlanner
from shardkeep._state.containers import PerRank, is_stateful, sequence_tag
from shardkeep._state.encoder import check_depth, check_root
from shardkeep._state.keys import Key, Path, dotted
from shardkeep._state.sharding import is_tensor
from shardkeep._state.value_codec import PlannerBytes


class Target(Planner):
    """Plans one rank's load from one version of a checkpoint.

    Planning changes nothing in the state dict. Only the Deferred functions that it returns do.
    """

    def __init__(
        self, saved: CheckpointTree, reads: ReadPlan, allow_partial: bool, surgery: Surgery | None
    ) -> None:
        super().__init__(saved, reads, allow_partial)
        self.surgeon = None if surgery is None else Surgeon(self, surgery)
        self.tensors = TensorPlanner(self)
        self.optimizers = OptimizerPlanner(self, self.tensors, self.surgeon)
        self._modules: list[tuple[torch.nn.Module, Path, Deferred]] = []

    def fill(self, state_dict: Any) -> Deferred:
        """Plans the load into `state_dict`, and returns the function that completes the load."""
        check_root(state_dict)
        root = self.saved.root
        # Some state_dict() methods run collectives, so all ranks must call them in one order.
        keys = sorted(state_dict, key=str)
        plans = self.optimizers.plan(state_dict, root, ())
        if plans is None:
            plans = self.plan_children(state_dict, keys, root, ())
        self.optimizers.close()
        self.tensors.close(self.optimizers.parameters)
        if self.surgeon is not None:
            self.surgeon.close()
        self.reads.checks.insert(0, self._decode_values)

        def finish() -> object:
            # A module on the meta device gets its memory before an optimizer looks at it.
            for module, _, load in self._modules:
                if self.tensors.gave_memory_to(module):
                    load()
            update_in_place(state_dict, resolve_all(plans))
            for module, path, _ in self._modules:
                self.tensors.after_load(module, path)
            self.tensors.warn_of_unresized_buffers()
            return state_dict

        return finish

    def _decode_values(self) -> None:
        for request in self.reads.requests:
            is_needed = request.decode is not None and not request.optional
            if is_needed and isinstance(request.value(), PlannerBytes):
                raise ValueError(
                    f"'{dotted(request.path)}' was encoded by a custom save planner, so it must be "
                    "loaded with the matching planner"
                )

    def plan(self, target: Any, node: Node | None, path: Path) -> Deferred:
        check_depth(path)
        if node is not None and node.per_rank and not node.own:
            if self.saved.new_rank:
                self.warnings.append(
                    f"'{dotted(path)}' was saved per rank by {self.saved.world_size} ranks; this "
                    "rank was not among them, and keeps its own"
                )
                return lambda: target
            node = None
        if isinstance(target, PerRank):
            return self._per_rank(target, node, path)
        is_container = node is not None and node.kind not in (Kind.TENSOR, Kind.VALUE)
        if is_tensor(target) and not (is_container and modules.is_extra_state(path)):
            return self._tensor(target, node, path)
        if is_stateful(target):
            return self._stateful(target, node, path)
        kind = node.kind if node is not None else None
        if isinstance(target, Mapping) and kind in (None, Kind.MAPPING):
            return plan_mapping(self, self.optimizers, target, node, path)
        is_sequence = isinstance(target, list | tuple | deque)
        if is_sequence and (kind in (Kind.LIST, Kind.TUPLE) or not kind and holds_tensor(target)):
            return self._sequence(target, node, path)
        if node is not None and (
            kind is Kind.VALUE or not holds_tensor(target) or modules.is_extra_state(path)
        ):
            return self.replace(target, node)
        named = self.saved.match_dotted(path)
        if self.surgeon is not None and self.surgeon.changes_names:
            named = self.surgeon.find(path) or named
        if named is not None:
            return self.replace(target, named)
        self.reads.add_value(path, None)
        return lambda: target

    def _per_rank(self, target: PerRank[Any], node: Node | None, path: Path) -> Deferred:
        if node is not None and self.saved.is_shared(node):
            self.warnings.append(f"'{dotted(path)}' was not saved per rank; ranks get one copy")
        inner = self.plan(target.value, node, path)

        def finish() -> object:
            target.value = inner()
            return target

        return finish

    def _stateful(self, target: Any, node: Node | None, path: Path) -> Deferred:
        self.owners.append(target)
        inner = self.plan(target.state_dict(), node, path)
        self.owners.pop()
        is_module = isinstance(target, torch.nn.Module)

        def finish() -> object:
            state = inner()
            # DCP pickles a nested object whole.
            state = state.state_dict() if type(state) is type(target) else state
            if is_module and self.tensors.gave_memory_to(target):
                allocation.give_memory(target, state)
            else:
                target.load_state_dict(state)
            return target

        if not is_module:
            return finish
        self._modules.append((target, path, functools.cache(finish)))
        return self._modules[-1][2]

    def _tensor(self, target: Any, node: Node | None, path: Path) -> Deferred:
        is_at_path = node is not None and node.kind in (Kind.TENSOR, Kind.VALUE)
        if not is_at_path:
            # The leaf may have the same dotted name under other keys.
            node = self.saved.match_dotted(path)
        if self.surgeon is not None:
            is_planned, node = self.surgeon.plan(target, node, path)
            if is_planned:
                self.tensors.add_filled(target)
                return lambda: target
        if node is not None:
            node.claim()
            path = node.path if is_at_path or self.surgeon is not None else path
        return self.tensors.plan(target, node, path)

    def _sequence(self, target: Any, node: Node | None, path: Path) -> Deferred:
        saved: Mapping[Key, Node] = node.children if node is not None else {}
        own = node.children.own() if node is not None else {}
        plans: dict[Key, Deferred] = {}
        for index, item in enumerate(target):
            if node is None or index in saved or holds_tensor(item, path):
                plans[index] = self.plan(item, saved.get(index), (*path, index))
        for key, child in own.items():
            if int(key) >= len(target):
                plans[key] = self.rebuild(child.node)
        private = bool(self.owners)

        def finish() -> object:
            if node is not None and type(target) in (list, tuple, deque):
                is_tuple = node.kind is Kind.TUPLE
                if (is_tuple, node.tag) != (type(target) is tuple, sequence_tag(target)):
                    return assemble(node, plans)
            items = in_order(plans)
            if isinstance(target, tuple):
                return (
                    tuple.__new__(type(target), items) if hasattr(target, "_fields") else (*items,)
                )
            filled = copy.copy(target) if private else target
            filled.clear()
            filled.extend(items)
            return filled

        return finish
