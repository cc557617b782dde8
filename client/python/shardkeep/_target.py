"""Matches a load's target with the saved tree: what to read, and how to put it in place."""

import copy
import functools
import pickle
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from shardkeep import _allocate, _growth, _modules, _packed
from shardkeep._containers import (
    PACKED,
    Key,
    Path,
    PerRank,
    decode_key,
    dotted,
    encode_key,
    is_stateful,
    is_undecodable,
    keep_factories,
    sequence_tag,
)
from shardkeep._encode import check_depth, check_root
from shardkeep._growth import holds_tensor
from shardkeep._optimizer_target import OptimizerPlanner
from shardkeep._refill import ABSENT, Finish, assemble, finished, in_order, refill, refilled
from shardkeep._report import listing
from shardkeep._saved import Kind, Node, Saved
from shardkeep._shards import is_tensor
from shardkeep._tensor_target import TensorPlanner
from shardkeep._wants import Wants


class Target:
    """One version of a checkpoint, as one rank wants it. Only a Finish changes the target."""

    def __init__(self, saved: Saved, wants: Wants, allow_partial: bool) -> None:
        self.saved = saved
        self.wants = wants
        self.allow_partial = allow_partial
        self.warnings: list[str] = []
        self.optimizers = OptimizerPlanner(self)
        self.tensors = TensorPlanner(self)
        # The Stateful objects around the node that is being planned.
        self.owners: list[Any] = []
        self._modules: list[tuple[torch.nn.Module, Path, Finish]] = []

    def fill(self, state_dict: Any) -> Finish:
        check_root(state_dict)
        root = self.saved.root
        # Some state_dict() methods run collectives, so all ranks must call them in one order.
        keys = sorted(state_dict, key=str)
        plans = self.optimizers.plan(state_dict, root, ())
        if plans is None:
            plans = self.plan_children(state_dict, keys, root, ())
        self.optimizers.close()
        self.tensors.close()
        self.wants.checks.insert(0, self._decode_values)

        def finish() -> object:
            # A module on the meta device gets its memory before an optimizer looks at it.
            for module, _, load in self._modules:
                if self.tensors.gave_memory_to(module):
                    load()
            refill(state_dict, finished(plans))
            for module, path, _ in self._modules:
                self.tensors.after_load(module, path)
            self.tensors.warn_of_unresized_buffers()
            return state_dict

        return finish

    def _decode_values(self) -> None:
        for want in self.wants.all:
            if want.decode is not None and not want.optional:
                want.value()

    def plan(self, target: Any, node: Node | None, path: Path) -> Finish:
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
        if is_tensor(target) and not (is_container and _modules.is_extra_state(path)):
            return self._tensor(target, node, path)
        if is_stateful(target):
            return self._stateful(target, node, path)
        kind = node.kind if node is not None else None
        if isinstance(target, Mapping) and kind in (None, Kind.MAPPING):
            return self._mapping(target, node, path)
        is_sequence = isinstance(target, list | tuple | deque)
        if is_sequence and (kind in (Kind.LIST, Kind.TUPLE) or not kind and holds_tensor(target)):
            return self._sequence(target, node, path)
        if node is not None and (
            kind is Kind.VALUE or not holds_tensor(target) or _modules.is_extra_state(path)
        ):
            return self._replace(target, node)
        named = self._named(path)
        if named is not None:
            return self._replace(target, named)
        self.wants.add_value(path, None)
        return lambda: target

    def rebuild(
        self, node: Node, allocate: Callable[[Node], Any] | None = None, own_only: bool = True
    ) -> Finish:
        """Loads `node` with no template. `allocate` must add its own want, if it has one."""
        _claim(node)
        if node.kind is Kind.VALUE:
            return self.wants.add_value(node.path, node).value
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
                packs = _packed.Packs(self, child, others=not own_only)
                plans[key] = packs.gained if own_only else packs.merged
            else:
                plans[key] = self.rebuild(child, allocate, own_only)
        self._check_keys(node, plans)
        return lambda: assemble(node, plans)

    def _replace(self, target: Any, node: Node) -> Finish:
        inner = self.rebuild(node)
        return lambda: keep_factories(target, inner())

    def _check_keys(self, node: Node, keys: Iterable[Key]) -> None:
        if as_text := [str(key) for key in keys if is_undecodable(key)]:
            self.warnings.append(
                f"'{dotted(node.path)}' has keys that load as text unless the target has them: "
                f"{listing(as_text)}"
            )

    def allocate_whole(self, node: Node) -> torch.Tensor:
        tensor = _allocate.whole(node)
        self.wants.add_tensor(node.path, node, tensor, fresh=True)
        return tensor

    def plan_fresh(self, tensor: torch.Tensor, node: Node) -> Finish:
        """Loads into a tensor that was made for `node`."""
        _claim(node)
        return self.tensors.plan(tensor, node, node.path, fresh=True)

    def plan_children(
        self, target: Mapping[Any, Any], keys: list[Any], node: Node | None, path: Path
    ) -> dict[Any, Finish]:
        saved: Mapping[Key, Node] = node.children_like(target) if node is not None else {}
        stored = {key: encode_key(key) for key in keys}
        return {
            key: self.plan(target[key], saved.get(stored[key]), (*path, stored[key]))
            for key in keys
        }

    def _named(self, path: Path) -> Node | None:
        """The leaf that has the same dotted name, under other keys."""
        node = self.saved.named(path)
        if node is None or not node.own and any(one.per_rank for one in node.lineage()):
            return None
        _claim(node)
        return node

    def _per_rank(self, target: PerRank[Any], node: Node | None, path: Path) -> Finish:
        if node is not None and self.saved.is_shared(node):
            self.warnings.append(f"'{dotted(path)}' was not saved per rank; ranks get one copy")
        inner = self.plan(target.value, node, path)

        def finish() -> object:
            target.value = inner()
            return target

        return finish

    def _stateful(self, target: Any, node: Node | None, path: Path) -> Finish:
        self.owners.append(target)
        inner = self.plan(target.state_dict(), node, path)
        self.owners.pop()
        is_module = isinstance(target, torch.nn.Module)

        def finish() -> object:
            state = inner()
            # DCP pickles a nested object whole.
            state = state.state_dict() if type(state) is type(target) else state
            if is_module and self.tensors.gave_memory_to(target):
                _allocate.give_memory(target, state)
            else:
                target.load_state_dict(state)
            return target

        if not is_module:
            return finish
        self._modules.append((target, path, functools.cache(finish)))
        return self._modules[-1][2]

    def _tensor(self, target: Any, node: Node | None, path: Path) -> Finish:
        if node is not None and node.kind in (Kind.TENSOR, Kind.VALUE):
            _claim(node)
            path = node.path
        else:
            node = self._named(path)
        return self.tensors.plan(target, node, path)

    def _mapping(self, target: Mapping[Any, Any], node: Node | None, path: Path) -> Finish:
        owner = self.owners[-1] if self.owners else None
        plans = self.optimizers.plan(target, node, path, owner)
        private, is_data, tag = owner is not None, False, ""
        if plans is None and (node is None or _growth.is_modules(target)):
            plans = self.plan_children(target, list(target), node, path)
        elif plans is None and node is not None:
            if _has_packs_for(target, node):
                _claim(node)
                return _packed.plan(self, target, node, private)
            is_data = not (node.large or holds_tensor(target, path))
            tag = node.tag if is_data or not target else ""
            plans = self._regrown(target, node, path, is_data)
        assert plans is not None
        return lambda: refilled(target, finished(plans), tag, private, reorder=is_data)

    def _regrown(
        self, target: Mapping[Any, Any], node: Node, path: Path, is_data: bool
    ) -> dict[Any, Finish]:
        """Plans the target's keys, and those that this rank added to the mapping in training."""
        _claim(node)
        saved = node.children_like(target)
        known = {encode_key(key): key for key in target}
        shrinks = is_data and not self.allow_partial and _growth.may_shrink(target, saved)
        keys = [key for stored, key in known.items() if stored in saved or not shrinks]
        plans = self.plan_children(target, keys, node, path)
        own = saved.own()
        extra = {key: one for key, one in own.items() if not (key in known or one.claimed)}
        gained, left = _growth.divide(target, saved, extra, bool(self.owners))
        if not (target or node.own):
            left = [key for key in saved if key not in own]
        if left:
            names = listing([f"'{key}'" for key in left])
            self.warnings.append(
                f"'{dotted(path)}' was saved with keys that it did not get: {names}"
            )
        self._check_keys(node, gained)
        for stored in gained:
            first = len(self.wants.all)
            grown = self._grown(target, saved[stored])
            for want in self.wants.all[first:]:
                want.optional = bool(target)
            plans[decode_key(stored)] = self._optional(grown) if target else grown
        if is_data:
            nodes = {key: saved.get(encode_key(key)) for key in plans}
            ordered = self.saved.in_order(filter(None, nodes.values()))
            order = {child: place for place, child in enumerate(ordered)}
            return dict(sorted(plans.items(), key=lambda plan: order.get(nodes[plan[0]], -1)))
        return plans

    def _grown(self, parent: Mapping[Any, Any], node: Node) -> Finish:
        """A factory is asked only for a mapping or an object; others may count their calls."""
        factory = parent.default_factory if isinstance(parent, defaultdict) else None
        template = factory() if factory and node.kind is Kind.MAPPING else None
        if is_stateful(template):
            return self.plan(template, node, node.path)
        return self._replace(template, node)

    def _optional(self, finish: Finish) -> Finish:
        def attempt() -> object:
            try:
                return finish()
            except pickle.UnpicklingError as error:
                self.warnings.append(f"left out a key that the target lacks: {error}")
                return ABSENT

        return attempt

    def _sequence(self, target: Any, node: Node | None, path: Path) -> Finish:
        saved: Mapping[Key, Node] = node.children if node is not None else {}
        own = node.children.own() if node is not None else {}
        plans: dict[Key, Finish] = {}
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


def _claim(node: Node | None) -> None:
    while node is not None and not node.claimed:
        node.claimed = True
        node = node.parent


def _has_packs_for(target: Mapping[Any, Any], node: Node) -> bool:
    """Looks at other ranks' entries only where the load needs them in any case."""
    own = node.children_like(target).own_keys() if node.own else set()
    is_covered = node.own and PACKED not in own and own.issuperset(map(encode_key, target))
    return not is_covered and PACKED in node.children
