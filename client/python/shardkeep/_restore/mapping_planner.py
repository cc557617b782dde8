"""Plans the load of a mapping, whose keys may have changed since the target was built."""

import pickle
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from shardkeep._errors import format_list
from shardkeep._restore import large_mappings, mapping_keys
from shardkeep._restore.assembly import (
    ABSENT,
    Deferred,
    resolve_all,
    updated,
)
from shardkeep._restore.mapping_keys import holds_tensor
from shardkeep._restore.optimizer_planner import OptimizerPlanner
from shardkeep._restore.planner import Planner
from shardkeep._restore.saved_tree import Kind, Node
from shardkeep._state.containers import is_stateful
from shardkeep._state.keys import PACKED, Path, decode_key, dotted, encode_key


def plan_mapping(
    planner: Planner,
    optimizers: OptimizerPlanner,
    target: Mapping[Any, Any],
    node: Node | None,
    path: Path,
) -> Deferred:
    owner = planner.owners[-1] if planner.owners else None
    plans = optimizers.plan(target, node, path, owner)
    private, is_data, tag = owner is not None, False, ""
    if plans is None and (node is None or mapping_keys.is_module_state_dict(target)):
        plans = planner.plan_children(target, list(target), node, path)
    elif plans is None and node is not None:
        if _has_packs_for(target, node):
            node.claim()
            return large_mappings.plan(planner, target, node, private)
        is_data = not (node.large or holds_tensor(target, path))
        tag = node.tag if is_data or not target else ""
        plans = _plan_changed_keys(planner, target, node, path, is_data)
    assert plans is not None
    return lambda: updated(target, resolve_all(plans), tag, private, reorder=is_data)


def _plan_changed_keys(
    planner: Planner, target: Mapping[Any, Any], node: Node, path: Path, is_data: bool
) -> dict[Any, Deferred]:
    """Plans the target's keys, and those that this rank added to the mapping in training."""
    node.claim()
    saved = node.children_like(target)
    known = {encode_key(key): key for key in target}
    shrinks = is_data and not planner.allow_partial and mapping_keys.may_shrink(target, saved)
    keys = [key for stored, key in known.items() if stored in saved or not shrinks]
    plans = planner.plan_children(target, keys, node, path)
    own = saved.own()
    extra = {key: one for key, one in own.items() if not (key in known or one.claimed)}
    gained, left = mapping_keys.divide(target, saved, extra, bool(planner.owners))
    if not (target or node.own):
        left = [key for key in saved if key not in own]
    if left:
        names = format_list([f"'{key}'" for key in left])
        planner.warnings.append(
            f"'{dotted(path)}' was saved with keys that it did not get: {names}"
        )
    planner.warn_of_text_keys(node, gained)
    for stored in gained:
        first = len(planner.reads.requests)
        grown = _plan_new_key(planner, target, saved[stored])
        for request in planner.reads.requests[first:]:
            request.optional = bool(target)
        plans[decode_key(stored)] = _optional(planner, grown) if target else grown
    if is_data:
        nodes = {key: saved.get(encode_key(key)) for key in plans}
        ordered = planner.saved.in_order(filter(None, nodes.values()))
        order = {child: place for place, child in enumerate(ordered)}
        return dict(sorted(plans.items(), key=lambda plan: order.get(nodes[plan[0]], -1)))
    return plans


def _plan_new_key(planner: Planner, parent: Mapping[Any, Any], node: Node) -> Deferred:
    """Plans a key that the target lacks.

    The factory of a defaultdict is called only for a saved mapping. Other factories may have side
    effects, such as counting their calls.
    """
    factory = parent.default_factory if isinstance(parent, defaultdict) else None
    template = factory() if factory and node.kind is Kind.MAPPING else None
    if is_stateful(template):
        return planner.plan(template, node, node.path)
    return planner.replace(template, node)


def _optional(planner: Planner, finish: Deferred) -> Deferred:
    def attempt() -> object:
        try:
            return finish()
        except pickle.UnpicklingError as error:
            planner.warnings.append(f"left out a key that the target lacks: {error}")
            return ABSENT

    return attempt


def _has_packs_for(target: Mapping[Any, Any], node: Node) -> bool:
    """Returns whether the load must read packs. It fetches other ranks' entries only if needed."""
    own = node.children_like(target).own_keys() if node.own else set()
    is_covered = node.own and PACKED not in own and own.issuperset(map(encode_key, target))
    return not is_covered and PACKED in node.children
