"""Gives an optimizer the state that was saved, whatever state it has now.

Its state dict has one of three forms: {"state": {id: {field: ...}}, "param_groups": [...]} with
positions or with parameter names as ids, or the flat one, with keys like "state.<name>.<field>".
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardkeep._restore import allocation, modules, optimizer_groups
from shardkeep._restore.assembly import Deferred, resolve_all
from shardkeep._restore.planner import Planner
from shardkeep._restore.saved_tree import Kind, Node
from shardkeep._restore.surgeon import Surgeon
from shardkeep._restore.tensor_planner import TensorPlanner
from shardkeep._state.containers import new_mapping
from shardkeep._state.keys import Key, Path, decode_key, dotted, encode_key
from shardkeep._state.sharding import is_tensor
from shardkeep._state.value_codec import dtype_named

_Plans = dict[Any, Callable[[], Any]]


class OptimizerPlanner:
    def __init__(self, planner: Planner, tensors: TensorPlanner, surgeon: Surgeon | None) -> None:
        self._surgeon = surgeon
        self._planner = planner
        self._tensors = tensors
        self._by_shape: dict[tuple[int, ...], dict[object, DTensor]] = {}
        self._deferred: list[Callable[[], None]] = []
        # The first list has the parameters of all the target's optimizers. The second has, for the
        # path of each optimizer, the parameters that get saved state.
        self.parameters: list[torch.Tensor] = []
        self._with_state: list[tuple[Path, list[torch.Tensor]]] = []

    def close(self) -> None:
        """Allocates the new state tensors. Call it once the whole target has been walked."""
        for path, parameters in self._with_state:
            if any(map(self._tensors.stays_meta, parameters)):
                raise _on_meta(path)
        for tensor in self._tensors.dtensors if self._deferred else ():
            alike = self._by_shape.setdefault(tuple(tensor.shape), {})
            alike[tensor.device_mesh, tensor.placements] = tensor
        for allocate in self._deferred:
            allocate()

    def plan(
        self, state_dict: Mapping[Any, Any], node: Node | None, path: Path, owner: object = None
    ) -> _Plans | None:
        """Returns a plan for each key of `state_dict`, or None if it is not an optimizer's."""
        if node is None:
            return None
        groups = state_dict.get("param_groups")
        if isinstance(state_dict.get("state"), Mapping) and isinstance(groups, list) and groups:
            is_tree = node.children.get("state", node).kind is Kind.MAPPING
            if "param_groups" in node.children and is_tree and all(map(_is_group, groups)):
                return self._nested(state_dict, node, path, owner)
        elif any(isinstance(key, str) and key.startswith("param_groups.") for key in state_dict):
            return self._flat(state_dict, node, path)
        return None

    def _nested(
        self, state_dict: Mapping[Any, Any], node: Node, path: Path, owner: object
    ) -> _Plans:
        ids = [one for group in state_dict["param_groups"] for one in group["params"]]
        optimizer = _optimizer_behind(state_dict, owner)
        owned = [one for group in getattr(optimizer, "param_groups", ()) for one in group["params"]]
        parameters = dict(zip(ids, owned, strict=True)) if len(ids) == len(owned) else {}
        self.parameters += parameters.values()
        saved: Mapping[Key, Node]
        saved = node.children["state"].children_like(ids) if "state" in node.children else {}
        current = state_dict["state"]
        # If parameters are named by position, a text key holds state of the optimizer as a whole.
        by_position = all(isinstance(one, int) for one in ids)
        shared = [decode_key(key) for key in saved if isinstance(key, str)] if by_position else []
        likely = optimizer_groups.likely_parameters(parameters, saved) if by_position else {}
        templates = likely or parameters
        states: _Plans = {}
        # A partial load keeps these parts of the state that the optimizer has now.
        kept: _Plans = {}
        for one in dict.fromkeys([*ids, *shared, *current]):
            if (child := saved.get(encode_key(one))) is not None:
                # It is not yet certain which parameter this state belongs to, so it is read into
                # new tensors and not into the optimizer's own.
                held = None if one in likely else current.get(one)
                states[one] = self._state(held, child, templates.get(one))
                if one in current and one in likely and self._planner.allow_partial:
                    kept[one] = functools.partial(current.get, one)
            elif one in current and self._planner.allow_partial:
                kept[one] = self._planner.plan(current[one], None, (*path, "state", one))
        templates = {one: templates[one] for one in states if one in templates}
        self._with_state.append((path, list(templates.values())))
        planned = states.keys() | kept.keys()
        stateless = [one for one in ids if one not in planned and isinstance(one, str)]

        reads, others = self._planner.reads, [key for key in state_dict if key != "state"]
        first = len(reads.requests)
        plans = self._planner.plan_children(state_dict, others, node, path)
        groups = optimizer_groups.Groups(
            state_dict["param_groups"], reads.requests[first:], path, self._planner.allow_partial
        )
        if not by_position:
            # get_state_dict gives state to each trainable parameter, if the optimizer keeps any.
            trainable = [one for one in stateless if one in current or states and not current]
            reads.checks.append(lambda: groups.check_names(stateless, trainable))
        elif parameters:
            reads.checks.append(
                lambda: groups.check_positions(optimizer, parameters, templates, saved)
            )

        def finish_state() -> object:
            loaded = {groups.renumbered.get(one, one): plan() for one, plan in states.items()}
            if any(parameters[one].is_meta for one in loaded if one in parameters):
                raise _on_meta(path)
            loaded |= {one: plan() for one, plan in kept.items() if one not in loaded}
            # set_state_dict wants an entry for each name.
            return loaded | {one: {} for one in stateless}

        def finish_groups() -> object:
            return groups.completed(plans["param_groups"]())

        return plans | {"param_groups": finish_groups, "state": finish_state}

    def _flat(self, state_dict: Mapping[Any, Any], node: Node, path: Path) -> _Plans:
        groups, states = _by_name(state_dict, "param_groups"), _by_name(state_dict, "state")
        plans: _Plans = {}
        handled = set()
        saved_groups = {name: _saved_fields(node, f"param_groups.{name}") for name in groups}
        for name, saved_group in saved_groups.items():
            if not saved_group:
                continue
            fields = self._fields(states.get(name, {}), _saved_fields(node, f"state.{name}"), None)
            plans |= {f"state.{name}.{field}": plan for field, plan in fields.items()}
            replaced = fields if self._planner.allow_partial else states.get(name, {})
            handled |= {f"state.{name}.{field}" for field in replaced}
            for field, child in saved_group.items():
                if field not in groups[name]:
                    plans[f"param_groups.{name}.{field}"] = self._planner.rebuild(child)
        # A parameter that has no state while others do is frozen. If the saved optimizer lacks it,
        # it takes the saved settings of its group.
        peers = {}
        for name in (
            one for one in groups if states and not saved_groups[one] and one not in states
        ):
            alike = (k for k in groups if optimizer_groups.same_settings(groups[k], groups[name]))
            if (peer := next(filter(saved_groups.get, alike), None)) is not None:
                peers[name] = peer
                handled |= {f"param_groups.{name}.{field}" for field in groups[name]}
        others = [key for key in state_dict if key not in handled]
        plans |= self._planner.plan_children(state_dict, others, node, path)
        for name, peer in peers.items():
            for field in groups[name] | saved_groups[peer]:
                plans[f"param_groups.{name}.{field}"] = plans[f"param_groups.{peer}.{field}"]
        return plans

    def _state(self, current: Any, node: Node, parameter: Any) -> Deferred:
        """Plans one parameter's state, which need not be a mapping."""
        if node.kind is not Kind.MAPPING:
            return self._field(current, node, parameter, {})
        fields = current if isinstance(current, Mapping) else {}
        plans = self._fields(fields, node.children, parameter)
        if self._planner.allow_partial:
            unsaved = [key for key in fields if key not in plans]
            plans |= self._planner.plan_children(fields, unsaved, None, node.path)
        return lambda: new_mapping(node.tag, resolve_all(plans))

    def _fields(
        self, fields: Mapping[Any, Any], saved: Mapping[Key, Node], parameter: Any
    ) -> _Plans:
        nodes = {decode_key(key): node for key, node in saved.items()}
        return {k: self._field(fields.get(k), one, parameter, fields) for k, one in nodes.items()}

    def _field(
        self, current: Any, node: Node, parameter: Any, fields: Mapping[Any, Any]
    ) -> Deferred:
        # The state of a parameter that surgery may resize is made anew, in the new shape.
        is_stale = self._surgeon and parameter is not None and _has_other_shape(current, node)
        if _is_filled_in_place(current) and not is_stale:
            return self._planner.plan(current, node, node.path)
        if node.kind is Kind.TENSOR:
            return self._new_tensor(node, parameter, fields)
        return self._planner.rebuild(node, own_only=False)

    def _new_tensor(self, node: Node, parameter: Any, fields: Mapping[Any, Any]) -> Deferred:
        finish: list[Deferred] = []

        def allocate() -> None:
            if (
                self._surgeon
                and parameter is not None
                and self._surgeon.was_resized(parameter, node)
            ):
                zeros = allocation.like(parameter, dtype_named(node.dtype)).zero_()
                self._surgeon.resize(dotted(node.path), zeros, node)
                finish.append(lambda: zeros)
                return
            template = self._template(node, parameter, fields)
            if template is None:
                tensor = allocation.whole(node)
            elif tuple(template.shape) == node.shape:
                tensor = allocation.like(template, dtype_named(node.dtype))
            elif isinstance(template, DTensor):
                tensor = allocation.replicated(node, template)
            else:
                tensor = allocation.whole(node, template.device)
            node.claim()
            finish.append(self._tensors.plan(tensor, node, node.path, fresh=True))

        self._deferred.append(allocate)
        return lambda: finish[0]()

    def _template(
        self, node: Node, parameter: Any, fields: Mapping[Any, Any]
    ) -> torch.Tensor | None:
        """Returns the tensor whose layout and device a new state tensor takes.

        It returns None for a step counter, which stays on the host.
        """
        if not node.shape:
            is_moment = getattr(parameter, "ndim", 1) == 0 and node.path[-1] != "step"
            return parameter if is_moment else None
        known = [t for t in (parameter, *fields.values()) if isinstance(t, torch.Tensor) and t.ndim]
        if known:
            return next((one for one in known if tuple(one.shape) == node.shape), known[0])
        alike = self._by_shape.get(node.shape, {})
        if len(alike) > 1:
            raise ValueError(
                f"'{dotted(node.path)}' has the shape of DTensors with different placements, and "
                "nothing says which is its parameter; put the optimizer itself in the state, in "
                "place of its state_dict()"
            )
        return next(iter(alike.values()), None)


def _optimizer_behind(state_dict: Mapping[Any, Any], owner: object) -> Any:
    """Returns the optimizer that made `state_dict`: `owner`, one of its attributes, or None."""
    if isinstance(owner, torch.optim.Optimizer):
        return owner
    groups = state_dict["param_groups"]
    if not all(isinstance(one, int) for group in groups for one in group["params"]):
        return None
    sizes = [len(group["params"]) for group in groups]
    fitting = [
        one
        for one in modules.held_by(owner, torch.optim.Optimizer)
        if [len(group["params"]) for group in one.param_groups] == sizes
    ]
    return fitting[0] if len(fitting) == 1 else None


def _is_group(group: object) -> bool:
    return isinstance(group, Mapping) and all(
        isinstance(one, int | str) for one in group.get("params", [None])
    )


def _has_other_shape(value: Any, node: Node) -> bool:
    is_pair = isinstance(value, torch.Tensor) and node.kind is Kind.TENSOR
    return is_pair and tuple(value.shape) != node.shape


def _is_filled_in_place(value: Any) -> bool:
    """Returns whether to load into `value` itself.

    A container with no DTensor is rebuilt instead, because its length can change in training.
    """
    if not isinstance(value, Mapping | list | tuple):
        return is_tensor(value)
    items = value.values() if isinstance(value, Mapping) else value
    return any(isinstance(one, DTensor) for one in items)


def _by_name(flat: Mapping[Any, Any], prefix: str) -> dict[str, dict[Key, Any]]:
    grouped: dict[str, dict[Key, Any]] = {}
    for key, value in flat.items():
        if isinstance(key, str) and key.startswith(prefix + "."):
            name, _, field = key.removeprefix(prefix + ".").rpartition(".")
            grouped.setdefault(name, {})[field] = value
    return grouped


def _saved_fields(flat: Node, name: str) -> dict[Key, Node]:
    return {field: one for field, one in flat.children.under(name).items() if "." not in field}


def _on_meta(path: Path) -> ValueError:
    return ValueError(
        f"'{dotted(path)}' has parameters on the meta device, where its state would be lost; put "
        "the model itself in the state, or give it memory first"
    )
