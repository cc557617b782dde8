"""Turns the write items of any save planner into a state dict that Shardkeep can save."""

import dataclasses
import io
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import DefaultSavePlanner
from torch.distributed.checkpoint._nested_dict import flatten_state_dict
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult

from shardkeep._state.sharding import is_dense, unwrap
from shardkeep._state.shards import LocalShards
from shardkeep._state.value_codec import PlannerBytes


class UnstorableError(ValueError):
    """The planner has given data for which Shardkeep's format has no place."""


class PlanNote(NamedTuple):
    """Travels with a rank's plan, so that it is also there when DCP reuses a cached plan."""

    # These are the rank's items before DCP gave each duplicate to a single rank.
    held: list[WriteItem]
    world_size: int = 0


class Collector(StorageWriter):
    """A storage writer that writes nothing. After DCP's `save`, `state` has this rank's items."""

    state: dict[str, Any]

    def reset(self, checkpoint_id: Any = None) -> None:
        """Does nothing, because a collector has no path."""

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return False

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        """Does nothing, because a collector needs no preparation."""

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return dataclasses.replace(plan, storage_data=PlanNote(list(plan.items)))

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        # An item that the planner has taken from every rank is not meant to be saved.
        kept = {item.index.fqn for plan in plans for item in plan.items}
        noted = []
        for plan in plans:
            held = [one for one in getattr(plan.storage_data, "held", ()) if one.index.fqn in kept]
            noted.append(dataclasses.replace(plan, storage_data=PlanNote(held, len(plans))))
        return noted

    def write_data(
        self, plan: SavePlan, planner: SavePlanner
    ) -> torch.futures.Future[list[WriteResult]]:
        self.take(plan, planner)
        done: torch.futures.Future[list[WriteResult]] = torch.futures.Future()
        done.set_result([])
        return done

    def take(self, plan: SavePlan, planner: SavePlanner) -> None:
        self.state = state_of(plan, planner)

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        """Does nothing, because the work is done in `take`."""


def unstorable_cause(error: CheckpointException) -> UnstorableError | None:
    """Returns the UnstorableError that a rank has raised in DCP's `save`, if there is one."""
    causes = (cause for cause, _ in error.failures.values())
    return next((cause for cause in causes if isinstance(cause, UnstorableError)), None)


def state_of(plan: SavePlan, planner: SavePlanner) -> dict[str, Any]:
    """Returns this rank's items, nested as they were in the state dict that the planner got."""
    mappings = getattr(planner, "mappings", None) or {}
    written = defaultdict(list)
    for item in plan.items:
        written[item.index.fqn].append(item)
    held = {item.index.fqn: item for item in plan.storage_data.held}
    root: dict[Any, Any] = {}
    for name in dict.fromkeys([*held, *written]):
        path = mappings.get(name, ())
        path = path if ".".join(map(str, path)) == name else (name,)
        item = written[name][0] if name in written else held[name]
        # Values and the items of lists stay on every rank that has them, although DCP gave them to
        # one. A list would otherwise have holes, and a load could not tell whose values they are.
        if item.tensor_data is None:
            leaf = _value(planner.resolve_data(item))
        elif name in written or int in map(type, path):
            leaf = _tensor(item, written.get(name, []), planner)
        else:
            continue
        parent = root
        for key in path[:-1]:
            parent = parent.setdefault(key, _Branch())
        parent[path[-1]] = leaf
    return {key: _with_lists(child) for key, child in root.items()}


class _Branch(dict[Any, Any]):
    """A container of the state dict. DCP gives a list integer keys, and a mapping text keys."""


def _with_lists(node: Any) -> Any:
    if not isinstance(node, _Branch):
        return node
    children = {key: _with_lists(child) for key, child in node.items()}
    if not all(type(key) is int for key in children):
        return children
    # DCP leaves no trace of an empty mapping in a list.
    return [children.get(index, {}) for index in range(max(children) + 1)]


def _value(stream: Any) -> object:
    data = stream.getvalue()
    try:
        # The planner of this very process has just pickled it.
        value = torch.load(io.BytesIO(data), weights_only=False)
    except Exception:
        return PlannerBytes(data)
    # A value that DCP would take apart must come back to the load planner as one item.
    is_leaf = list(flatten_state_dict({"value": value})[0]) == ["value"]
    return value if is_leaf and not isinstance(value, torch.Tensor) else PlannerBytes(data)


def _tensor(first: WriteItem, items: list[WriteItem], planner: SavePlanner) -> object:
    assert first.tensor_data is not None
    shape, shards = first.tensor_data.size, []
    for item in items:
        assert item.tensor_data is not None
        chunk, local = item.tensor_data.chunk, _resolve(item, planner)
        if local.numel() != chunk.sizes.numel():
            raise UnstorableError(
                f"the planner gave the shape {list(local.shape)} for a chunk of "
                f"'{item.index.fqn}' that has {list(chunk.sizes)}"
            )
        if not is_dense(local):
            if local.shape == shape:
                return local
            raise UnstorableError(f"a shard of '{item.index.fqn}' is a {type(local).__name__}")
        shards.append((chunk.offsets, local.reshape(chunk.sizes)))
    return LocalShards(shape, (shards[0][1] if shards else _resolve(first, planner)).dtype, shards)


def _resolve(item: WriteItem, planner: SavePlanner) -> torch.Tensor:
    data = planner.resolve_data(item)
    if not isinstance(data, torch.Tensor):
        raise UnstorableError(f"the planner gave bytes for the tensor '{item.index.fqn}'")
    methods = ("resolve_data", "lookup_object", "transform_object")
    is_stock = all(
        getattr(type(planner), name, None) is getattr(DefaultSavePlanner, name) for name in methods
    )
    # A planner's own code may hand out one buffer again and again.
    return unwrap(data.detach()) if is_stock else unwrap(data.detach()).clone()
