"""Works out which ranks take part in a call, from PyTorch's process groups."""

import os
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from shardkeep._errors import warn

_forked = False


@dataclass(frozen=True)
class Group:
    """Names the ranks that make a call together. `rank` is this process's place among them."""

    # These are global ranks. The tuple is empty for a process that works alone.
    ranks: tuple[int, ...] = ()
    rank: int = 0
    process_group: Any = None

    @property
    def size(self) -> int:
        return len(self.ranks) or 1


def group_of(process_group: dist.ProcessGroup | None = None, no_dist: bool = False) -> Group:
    if _forked:
        raise RuntimeError(
            "Shardkeep cannot be called from a forked child of a rank, such as a DataLoader worker"
        )
    if no_dist:
        return Group()
    if not dist.is_initialized():
        if os.environ.get("WORLD_SIZE", "1") != "1":
            warn(["WORLD_SIZE is set but there is no process group, so this process acts alone"])
        return Group()
    group: Any = dist.group.WORLD if process_group is None else process_group
    rank = dist.get_rank(group)
    if rank < 0:
        raise ValueError(f"rank {dist.get_rank()} is not in the process group that it gave")
    ranks = tuple(dist.get_process_group_ranks(group))
    return Group(ranks, rank, group) if len(ranks) > 1 else Group()


def mark_forked_child() -> None:
    """Records that this process is a fork of a rank. Such a process may join no group."""
    global _forked
    _forked = True


def in_forked_child() -> bool:
    return _forked
