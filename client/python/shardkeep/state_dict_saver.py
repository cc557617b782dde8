"""Defines `save` and `async_save`.

The module has the same name as DCP's, and passes any name that it lacks on to that module.
"""

import functools
import inspect
import warnings
from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import torch.distributed as dist
from torch.distributed.checkpoint import state_dict_saver as _torch_dcp
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlanner
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import StorageWriter

from shardkeep import _native, _saving
from shardkeep._dcp import buckets, collector, fallback, routing
from shardkeep._dcp.metadata import SavedMetadata
from shardkeep._dcp.routing import PathLike
from shardkeep._errors import failure, warn
from shardkeep._runtime import pending_saves
from shardkeep._runtime.calls import Call, collective
from shardkeep._runtime.groups import group_of
from shardkeep._saving import SideFiles
from shardkeep._state.encoder import Encoder
from shardkeep._state.overlap import Optimizers
from shardkeep._torch_compat import AsyncCheckpointerType, AsyncSaveResponse, call_dcp

if TYPE_CHECKING:
    from shardkeep._native import _SaveResult

__all__ = ["AsyncCheckpointerType", "AsyncSaveResponse", "async_save", "save", "save_state_dict"]


@collective("save")
def save(
    state_dict: Mapping[Any, Any],
    storage_writer: StorageWriter | None = None,
    *,
    checkpoint_id: PathLike | None = None,
    planner: SavePlanner | None = None,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
    use_collectives: bool = True,
    step: int | None = None,
    metrics: Mapping[str, float] | None = None,
    strict_replicas: bool = False,
    accept_non_finite: bool = False,
    side_files: SideFiles | None = None,
) -> Metadata:
    """Saves a checkpoint from all ranks of a process group. Every rank must call it.

    When the call returns, the checkpoint is complete and durable. The arguments up to
    `use_collectives` are DCP's. If Shardkeep cannot serve one of them, such as a custom writer or
    an hdfs:// URL, DCP makes the save and a warning says so.

    Args:
        state_dict: A dict of tensors, DTensors, plain values, and objects that have `state_dict`
            and `load_state_dict`, such as modules and optimizers.
        storage_writer: A `FileSystemWriter`, as another way to name the folder.
        checkpoint_id: The checkpoint's folder, or an s3:// or gs:// URL. A checkpoint that is
            already there is replaced.
        planner: A `DefaultSavePlanner`, of which `dedup_save_to_lowest_rank` is used. DCP runs a
            planner of any other class, and Shardkeep saves the items that it gives.
        process_group: The ranks that save together. The default is all ranks.
        no_dist: If true, this process saves alone.
        use_collectives: If false in a job of several ranks, DCP makes the save.
        step: The training step. The default is the step in the folder's name, if it has one.
        metrics: Numbers to store with the checkpoint, such as the loss. Rank 0's are stored.
        strict_replicas: If true, data that differs between the ranks that hold copies of it fails
            the save. Otherwise it draws a warning.
        accept_non_finite: A save warns if tensors that were finite now hold NaNs or infinities. If
            this is true, the checkpoint still counts as clean, and later saves compare with it.
        side_files: Small files to commit with the checkpoint, by name. Rank 0's are stored. Text is
            stored as UTF-8.

    Returns:
        A `SavedMetadata`, which is a subclass of DCP's `Metadata`.

    Raises:
        CheckpointError: On all ranks, if the save fails on any rank. The folder then holds what it
            held before, unless the error's `code` is "UNKNOWN".
    """
    call = Call.current()
    route = routing.for_save(checkpoint_id, storage_writer, None)
    if not use_collectives:
        routing.without_collectives(route, group_of(process_group, no_dist).size)
    state_dict = _as_planned(state_dict, planner, route)
    if route.needs_dcp:
        metadata: Metadata = call_dcp(
            _torch_dcp.save,
            _for_dcp(state_dict, route, side_files),
            checkpoint_id=checkpoint_id,
            storage_writer=storage_writer,
            planner=planner,
            process_group=process_group,
            no_dist=no_dist,
            use_collectives=use_collectives,
        )
        return metadata
    call.path = route.path
    client = call.connect()
    # The encoder owns memory to which the tree points, so it must live until the save ends.
    encoder = Encoder()
    tree = _saving.encode(encoder, state_dict)
    options = _saving.options_of(
        storage_writer, planner, step, metrics, strict_replicas, accept_non_finite
    )
    _saving.add_side_files(options, side_files)

    def ending(result: "_SaveResult") -> Metadata:
        warn(result["warnings"])
        return SavedMetadata(result, call.group.rank)

    return call.conclude(functools.partial(client.save, route.path, tree, options), ending)


@collective("save")
def async_save(
    state_dict: Mapping[Any, Any],
    *,
    checkpoint_id: PathLike | None = None,
    storage_writer: StorageWriter | None = None,
    planner: SavePlanner | None = None,
    process_group: dist.ProcessGroup | None = None,
    async_checkpointer_type: AsyncCheckpointerType = AsyncCheckpointerType.THREAD,
    async_stager: AsyncStager | None = None,
    no_dist: bool = False,
    use_collectives: bool = True,
    step: int | None = None,
    metrics: Mapping[str, float] | None = None,
    strict_replicas: bool = False,
    accept_non_finite: bool = False,
    overlap: Optimizers | None = None,
    gpu_snapshot: bool | int = False,
    side_files: SideFiles | None = None,
) -> Future[Metadata] | AsyncSaveResponse:
    """Copies the state and saves the copy in the background. Every rank must call it.

    The call first waits for the group's previous save. By default you may change the state as soon
    as the call returns. The arguments that `save` also has mean the same here.

    Args:
        async_checkpointer_type: Matters only if DCP makes the save. Shardkeep always uses threads.
        async_stager: With a `DefaultStager` that stages asynchronously, the call returns before the
            state is copied. Do not change the state until `staging_completion` is done.
        overlap: One or more optimizers whose parameters and state are copied while training goes
            on. Their next `step()` waits for the copy. Nothing else may change those tensors before
            that step.
        gpu_snapshot: Keeps the copy in spare GPU memory. True allows as much memory as the copy
            needs, and a number allows that many bytes on each GPU.

    Returns:
        A future whose `result()` returns or raises what `save` would. With an asynchronous stager,
            the result is an `AsyncSaveResponse` that holds two futures.
    """
    call = Call.current()
    route = routing.for_save(checkpoint_id, storage_writer, async_stager)
    if not use_collectives:
        routing.without_collectives(route, group_of(process_group, no_dist).size)
    state_dict = _as_planned(state_dict, planner, route)
    if route.needs_dcp:
        response: Any = call_dcp(
            _torch_dcp.async_save,
            _for_dcp(state_dict, route, side_files),
            checkpoint_id=checkpoint_id,
            storage_writer=storage_writer,
            planner=planner,
            process_group=process_group,
            async_checkpointer_type=async_checkpointer_type,
            async_stager=async_stager,
            no_dist=no_dist,
            use_collectives=use_collectives,
        )
        if route.path:
            pending_saves.watch(route.path, getattr(response, "upload_completion", response))
        return response  # type: ignore[no-any-return]
    call.path = route.path
    call.connect()
    options = _saving.options_of(
        storage_writer,
        planner,
        step,
        metrics,
        strict_replicas,
        accept_non_finite,
        async_stager,
        gpu_snapshot,
    )
    _saving.add_side_files(options, side_files)
    describe = functools.partial(SavedMetadata, rank=call.group.rank)
    future: pending_saves.SaveFuture[Metadata] = pending_saves.SaveFuture()
    return _saving.start(call, state_dict, options, overlap, async_stager, future, describe)


@collective("save")
def save_state_dict(
    state_dict: Mapping[Any, Any],
    storage_writer: StorageWriter,
    process_group: dist.ProcessGroup | None = None,
    coordinator_rank: int = 0,
    no_dist: bool = False,
    planner: SavePlanner | None = None,
) -> Metadata:
    """Does the same as `save`, under DCP's older name and with its older order of arguments."""
    arguments: dict[str, Any] = {
        "planner": planner,
        "process_group": process_group,
        "no_dist": no_dist,
    }
    route = routing.for_save(None, storage_writer, None)
    metadata: Metadata
    if route.needs_dcp:
        arguments |= {"storage_writer": storage_writer, "coordinator_rank": coordinator_rank}
        metadata = call_dcp(_torch_dcp.save_state_dict, _for_dcp(state_dict, route), **arguments)
    else:
        # The unwrapped function runs as a part of this call, and is not counted as a second.
        metadata = inspect.unwrap(save)(state_dict, storage_writer, **arguments)
    return metadata


def _as_planned(state_dict: Any, planner: Any, route: routing.Route) -> Any:
    """Has DCP run a custom planner, and returns the planner's items as the state dict to save.

    If Shardkeep's format cannot hold the items, it changes `route` so that DCP makes the save.
    """
    if route.needs_dcp or not routing.is_custom_planner(planner):
        return state_dict
    call, items = Call.current(), collector.Collector()
    name = f"a {type(planner).__qualname__}"
    # DCP gives its errors to all ranks itself.
    call.delegated_to_dcp = True
    expanded, _ = fallback.expand_stateful(state_dict, name)
    group = {"process_group": call.group.process_group, "no_dist": not call.group.ranks}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
            call_dcp(_torch_dcp.save, expanded, storage_writer=items, planner=planner, **group)
    except CheckpointException as error:
        if (cause := collector.unstorable_cause(error)) is None:
            raise
        route.needs_dcp = f"{name} ({cause})"
        return state_dict
    call.delegated_to_dcp = False
    return items.state


def _for_dcp(state_dict: Any, route: routing.Route, side_files: SideFiles | None = None) -> Any:
    """Prepares for a save that DCP makes, and returns the state dict to give to DCP."""
    Call.current().delegated_to_dcp = True
    if side_files:
        raise ValueError(f"side files cannot be saved with {route.needs_dcp}, which needs DCP")
    if route.path:
        pending_saves.await_saves(route.path)
        _native.check_not_pinned(route.path)
    elif route.url:
        pending_saves.await_saves(routing.route_of(route.url).path)
        if buckets.read_as_dcp_would(route.url, route.storage, _native.PIN_NAME) is not None:
            raise failure("FAILED_PRECONDITION", f"{route.url} is pinned; unpin it first")
    expanded, _ = fallback.expand_stateful(state_dict, route.needs_dcp)
    routing.warn_of_fallback("save", route)
    return expanded


def __getattr__(name: str) -> Any:
    return getattr(_torch_dcp, name)
