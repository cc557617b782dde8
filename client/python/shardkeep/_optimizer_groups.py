"""Pairs an optimizer's parameter groups with the saved ones, which may lack frozen parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardkeep._containers import Key
from shardkeep._dtensor import layout_of
from shardkeep._saved import Node

Ids = Sequence[Sequence[Any]]


def by_position(own: Ids, saved: Ids, parameters: Mapping[Any, Any]) -> dict[Any, Any] | None:
    """The optimizer's id for each saved id, or None if the groups do not fit.

    A saved group lists all of the parameters of the optimizer's group, or all that are trainable.
    """
    if len(own) != len(saved):
        return None
    pairs: dict[Any, Any] = {}
    for ids, saved_ids in zip(own, saved, strict=True):
        if len(ids) != len(saved_ids):
            ids = [one for one in ids if parameters[one].requires_grad]
        if len(ids) != len(saved_ids):
            return None
        pairs.update(zip(saved_ids, ids, strict=True))
    return pairs


def likely_parameters(parameters: Mapping[Any, Any], saved: Mapping[Key, Node]) -> dict[Any, Any]:
    """The parameter for each saved position, judged by shapes before the saved groups are read.

    The result is empty unless the saved optimizer may have been built without the frozen ones.
    """
    trainable = dict(enumerate(one for one in parameters.values() if one.requires_grad))
    if len(trainable) == len(parameters):
        return {}
    positions = [key for key in saved if isinstance(key, int)]
    if any(one not in trainable for one in positions):
        return {}
    if all(trainable[one] is parameters.get(one) for one in positions):
        return {}

    def fit(candidates: Mapping[Any, Any]) -> tuple[int, int]:
        alike = (
            any(leaf.shape == candidates[one].shape for leaf in saved[one].leaves())
            for one in positions
        )
        return sum(alike), sum(candidates[one].requires_grad for one in positions)

    return dict(max(parameters, trainable, key=fit))


def are_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    """State that was laid out for one parameter suits the other."""
    if isinstance(first, DTensor) and isinstance(second, DTensor):
        return layout_of(first) == layout_of(second)
    return not (isinstance(first, DTensor) or isinstance(second, DTensor))


def add_by_name(own: list[dict[str, Any]], loaded: list[Any], frozen: set[str]) -> list[Any]:
    """Puts each `frozen` name into the loaded group that has the others of its own group."""
    for group in own:
        names = list(group["params"])
        if frozen.isdisjoint(names):
            continue
        host = next((one for one in loaded if not set(one["params"]).isdisjoint(names)), None)
        if host is None:
            loaded.append(group)
        else:
            listed = frozen.union(host["params"])
            first = [name for name in names if name in listed]
            host["params"] = list(dict.fromkeys([*first, *host["params"]]))
    return loaded


def same_settings(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> bool:
    """In the flat form, the parameters of one group repeat the very same objects."""
    return first.keys() == second.keys() and all(first[key] is second[key] for key in first)
