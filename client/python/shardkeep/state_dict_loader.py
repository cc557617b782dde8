"""Defines `load` and `read`.

The module has the same name as DCP's, and passes any name that it lacks on to that module.
"""

import inspect
from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint import state_dict_loader as _torch_dcp
from torch.distributed.checkpoint.planner import LoadPlanner
from torch.distributed.checkpoint.storage import StorageReader

from shardkeep._dcp import fallback, routing
from shardkeep._dcp.dcp_format import AnyFormatLoad
from shardkeep._dcp.reader import ShardkeepReader, reader_for
from shardkeep._dcp.routing import PathLike
from shardkeep._restore import selection
from shardkeep._restore.report import LoadReport
from shardkeep._restore.surgery_rules import Surgery
from shardkeep._runtime import pending_saves
from shardkeep._runtime.calls import Call, collective
from shardkeep._torch_compat import call_dcp

__all__ = ["load", "load_state_dict", "read"]


@collective("load")
def load(
    state_dict: MutableMapping[Any, Any],
    storage_reader: StorageReader | None = None,
    *,
    checkpoint_id: PathLike | None = None,
    planner: LoadPlanner | None = None,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
    allow_partial: bool = False,
    strict_dtypes: bool = False,
    weights_only: bool | None = None,
    surgery: Surgery | None = None,
) -> LoadReport | None:
    """Fills `state_dict` in place from a checkpoint. Every rank of the group must call it.

    The checkpoint may have been saved by any number of ranks, with any sharding, and by Shardkeep
    or by DCP.

    Args:
        state_dict: The state to fill. Its top-level keys say which parts of the checkpoint to load.
        storage_reader: A `FileSystemReader`, as another way to name the folder.
        checkpoint_id: The checkpoint's folder, or an s3:// or gs:// URL.
        planner: A `DefaultLoadPlanner`, of which `allow_partial_load` is used. With a planner of
            any other class, DCP makes the load.
        process_group: The ranks that load together. The default is all ranks.
        no_dist: If true, this process loads alone.
        allow_partial: If true, keys that the checkpoint lacks keep their present values.
        strict_dtypes: If true, a tensor that was saved with another dtype is an error. Otherwise
            the tensor is converted.
        weights_only: True refuses pickled objects that could run code, and False allows them. The
            default refuses them in Shardkeep's checkpoints, and allows them with a warning in
            DCP's.
        surgery: Rules for a target whose names or shapes differ from the saved ones.

    Returns:
        A `LoadReport`, or None if a custom planner or reader made DCP do the load.

    Raises:
        CheckpointError: On all ranks, if the load fails on any rank. Missing keys and wrong shapes
            are found before anything is changed. After any other error, the contents of
            `state_dict` are undefined.
    """
    call = Call.current()
    route = routing.for_load(checkpoint_id, storage_reader, planner)
    if route.needs_dcp:
        call.delegated_to_dcp = True
        if allow_partial:
            raise ValueError(f"with {route.needs_dcp}, only the planner can allow a partial load")
        if surgery is not None:
            raise ValueError(f"surgery cannot be used with {route.needs_dcp}")
        _load_with_dcp(
            _torch_dcp.load,
            state_dict,
            route,
            storage_reader,
            weights_only,
            planner=planner,
            no_dist=no_dist,
            checkpoint_id=checkpoint_id,
            process_group=process_group,
        )
        return None
    if weights_only is None and isinstance(storage_reader, ShardkeepReader):
        weights_only = storage_reader.weights_only
    return AnyFormatLoad(
        route.path,
        lambda target: target.fill(state_dict),
        call,
        allow_partial=allow_partial or getattr(planner, "allow_partial_load", False),
        strict_dtypes=strict_dtypes,
        weights_only=weights_only,
        surgery=surgery,
    ).conclude(lambda _, report: report)


@collective("load")
def load_state_dict(
    state_dict: MutableMapping[Any, Any],
    storage_reader: StorageReader,
    process_group: dist.ProcessGroup | None = None,
    coordinator_rank: int = 0,
    no_dist: bool = False,
    planner: LoadPlanner | None = None,
) -> LoadReport | None:
    """Does the same as `load`, under DCP's older name and with its older order of arguments."""
    arguments: dict[str, Any] = {
        "planner": planner,
        "process_group": process_group,
        "no_dist": no_dist,
    }
    route = routing.for_load(None, storage_reader, planner)
    if not route.needs_dcp:
        # The unwrapped function runs as a part of this call, and is not counted as a second.
        report: LoadReport | None = inspect.unwrap(load)(state_dict, storage_reader, **arguments)
        return report
    Call.current().delegated_to_dcp = True
    arguments["coordinator_rank"] = coordinator_rank
    _load_with_dcp(_torch_dcp.load_state_dict, state_dict, route, storage_reader, None, **arguments)
    return None


def _load_with_dcp(
    function: Callable[..., None],
    state_dict: MutableMapping[Any, Any],
    route: routing.Route,
    reader: StorageReader | None,
    weights_only: bool | None,
    **arguments: Any,
) -> None:
    reader, is_ours = reader_for(route, arguments.get("checkpoint_id"), reader, weights_only)
    expanded, write_back = fallback.expand_stateful(state_dict, route.needs_dcp, nested=is_ours)
    routing.warn_of_fallback("load", route)
    call_dcp(function, expanded, storage_reader=reader, **arguments)
    write_back(expanded)


def read(
    path: PathLike,
    keys: str | Iterable[str] | None = None,
    *,
    rank: int = 0,
    weights_only: bool | None = None,
) -> dict[Any, Any]:
    """Returns a checkpoint's contents as a new dict, with whole tensors in host memory.

    It runs in this process alone, and needs no model, process group or coordinator.

    Args:
        path: The checkpoint's folder.
        keys: Dotted names such as "model.layers.1". Each selects the entry with that name and all
            entries below it. The default selects everything.
        rank: The rank whose `PerRank` parts are read.
        weights_only: The same as for `load`.

    Raises:
        CheckpointError: If the checkpoint cannot be read, or a key selects nothing.
    """
    plan = selection.plan(keys, must_match=True)
    job = AnyFormatLoad(routing.native_path(path), plan, as_rank=rank, weights_only=weights_only)
    state: dict[Any, Any] = job.run()[0]
    return state


@collective("load")
def _load_state_dict_from_keys(
    keys: set[str] | str | None = None,
    *,
    checkpoint_id: PathLike | None = None,
    storage_reader: StorageReader | None = None,
    process_group: dist.ProcessGroup | None = None,
) -> dict[str, Any]:
    call = Call.current()
    route = routing.for_load(checkpoint_id, storage_reader, None)
    if route.needs_dcp:
        call.delegated_to_dcp = True
        if route.path:
            pending_saves.await_saves(route.path)
        routing.warn_of_fallback("load", route)
        return _torch_dcp._load_state_dict_from_keys(
            keys,
            checkpoint_id=checkpoint_id,
            storage_reader=storage_reader,
            process_group=process_group,
        )
    job = AnyFormatLoad(route.path, selection.plan(keys, must_match=False), call)
    state: dict[str, Any] = job.conclude(lambda loaded, _: loaded)
    return state


def __getattr__(name: str) -> Any:
    return getattr(_torch_dcp, name)
