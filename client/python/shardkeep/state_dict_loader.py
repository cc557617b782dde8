"""load and read. The module has the name of DCP's, and its other names too."""

from collections.abc import Iterable, MutableMapping
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint import state_dict_loader as _dcp
from torch.distributed.checkpoint.planner import LoadPlanner
from torch.distributed.checkpoint.storage import StorageReader

from shardkeep import _handover, _routing, _selection
from shardkeep._load import Load
from shardkeep._reader import reader_for
from shardkeep._report import LoadReport
from shardkeep._routing import PathLike
from shardkeep._session import group_of
from shardkeep._torch_compat import call_dcp

__all__ = ["load", "load_state_dict", "read"]


def load(
    state_dict: MutableMapping[Any, Any],
    storage_reader: StorageReader | None = None,
    *,
    checkpoint_id: PathLike | None = None,
    planner: LoadPlanner | None = None,
    process_group: dist.ProcessGroup | None = None,
    no_dist: bool = False,
    strict_dtypes: bool = False,
    weights_only: bool = True,
) -> LoadReport | None:
    """Fills `state_dict` in place, whatever layout saved it. All ranks of the group must call it.

    A CheckpointError reaches all ranks. Missing keys and wrong shapes are found before anything is
    changed; after any other error the state is undefined. The result is None only where a custom
    planner or reader made DCP do the load.

    `strict_dtypes` refuses to convert dtypes. `weights_only=False` admits any pickled object, which
    can run code.
    """
    route = _routing.for_load(checkpoint_id, storage_reader, planner)
    if route.foreign:
        storage_reader, is_ours = reader_for(route, checkpoint_id, storage_reader, weights_only)
        stand_in, close = _handover.opened(state_dict, route.foreign, nested=is_ours)
        _routing.announce("load", route)
        call_dcp(
            _dcp.load,
            stand_in,
            checkpoint_id=checkpoint_id,
            storage_reader=storage_reader,
            planner=planner,
            process_group=process_group,
            no_dist=no_dist,
        )
        close(stand_in)
        return None
    return Load(
        route.path,
        lambda target: target.fill(state_dict),
        group_of(process_group, no_dist),
        allow_partial=getattr(planner, "allow_partial_load", False),
        strict_dtypes=strict_dtypes,
        weights_only=weights_only and getattr(storage_reader, "weights_only", True),
    ).run()[1]


def load_state_dict(
    state_dict: MutableMapping[Any, Any],
    storage_reader: StorageReader,
    process_group: dist.ProcessGroup | None = None,
    coordinator_rank: int = 0,
    no_dist: bool = False,
    planner: LoadPlanner | None = None,
) -> LoadReport | None:
    """DCP's older name for load."""
    return load(
        state_dict, storage_reader, planner=planner, process_group=process_group, no_dist=no_dist
    )


def read(
    path: PathLike,
    keys: str | Iterable[str] | None = None,
    *,
    rank: int = 0,
    weights_only: bool = True,
) -> dict[Any, Any]:
    """Loads with no model, in this process alone, into whole tensors in host memory.

    A key selects the entry with that dotted name and all below it; one that selects nothing is an
    error. `rank` says whose per-rank parts to read.
    """
    plan = _selection.plan(keys, must_match=True)
    job = Load(_routing.only_local(path), plan, as_rank=rank, weights_only=weights_only)
    state: dict[Any, Any] = job.run()[0]
    return state


def _load_state_dict_from_keys(
    keys: set[str] | str | None = None,
    *,
    checkpoint_id: PathLike | None = None,
    storage_reader: StorageReader | None = None,
    process_group: dist.ProcessGroup | None = None,
) -> dict[str, Any]:
    route = _routing.for_load(checkpoint_id, storage_reader, None)
    if route.foreign:
        _routing.announce("load", route)
        return _dcp._load_state_dict_from_keys(
            keys,
            checkpoint_id=checkpoint_id,
            storage_reader=storage_reader,
            process_group=process_group,
        )
    job = Load(route.path, _selection.plan(keys, must_match=False), group_of(process_group))
    state: dict[str, Any] = job.run()[0]
    return state


def __getattr__(name: str) -> Any:
    return getattr(_dcp, name)
