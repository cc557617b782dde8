"""Provides the storage writer through which DCP, with any planner, writes Shardkeep's format."""

import inspect
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner

from shardkeep._dcp import collector, routing
from shardkeep._dcp.routing import PathLike
from shardkeep._runtime.calls import Call, collective
from shardkeep.state_dict_saver import save


class ShardkeepWriter(routing.LocalFolder, collector.Collector):
    """A `StorageWriter` with which DCP's own `save` and `async_save` write Shardkeep's format.

    The checkpoint is atomic and has checksums. DCP still plans the save, at its own speed.

    Args:
        path: The checkpoint's folder.
        overwrite: If false, a folder that already holds a checkpoint is an error.
        process_group: The group that is given to DCP, if it is not all ranks.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        overwrite: bool = True,
        process_group: dist.ProcessGroup | None = None,
    ) -> None:
        self.path = path
        self.overwrite = overwrite
        self._process_group = process_group

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        routing.native_path(self.path)
        has_others = dist.is_initialized() and dist.get_world_size(self._process_group) > 1
        if has_others and not kwargs.get("use_collectives", True):
            raise ValueError("a ShardkeepWriter commits for all ranks, so it needs use_collectives")

    def take(self, plan: SavePlan, planner: SavePlanner) -> None:
        alone = plan.storage_data.world_size == 1
        if not alone and plan.storage_data.world_size != dist.get_world_size(self._process_group):
            raise ValueError("give the ShardkeepWriter the same process_group as DCP")
        _save_plan(self, plan, planner, process_group=self._process_group, no_dist=alone)


@collective("save")
def _save_plan(writer: ShardkeepWriter, plan: SavePlan, planner: SavePlanner, **group: Any) -> None:
    """Runs the planner within the call, so that all ranks are told if it fails on one."""
    call = Call.current()
    call.path = routing.native_path(writer.path)
    call.connect()
    # The unwrapped function runs as a part of this call, and is not counted as a second.
    inspect.unwrap(save)(collector.state_of(plan, planner), writer, **group)
