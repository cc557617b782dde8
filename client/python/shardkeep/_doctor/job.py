"""Lets the doctor's ranks talk to each other.

They use the launcher's store, so that they can still report when the coordinator, gloo or NCCL
cannot connect.
"""

import itertools
import json
import os
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist

TIMEOUT_S = 300


class Job:
    def __init__(self) -> None:
        self.rank, self.size = 0, int(os.environ.get("WORLD_SIZE", "").strip() or 1)
        self._calls = itertools.count()
        if self.size > 1:
            # Registers a backend that connects to nothing. Shardkeep needs only the group's store.
            import torch.testing._internal.distributed.fake_pg  # noqa: F401

            meeting = dist.rendezvous("env://", timeout=timedelta(seconds=TIMEOUT_S))
            store, self.rank, _ = next(meeting)
            restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT")
            self._store = dist.PrefixStore(f"shardkeep-doctor/{restarts}", store)
            dist.init_process_group("fake", store=self._store, rank=self.rank, world_size=self.size)
        self.host = socket.gethostname()

    def gather(self, value: Any) -> list[Any]:
        """Returns all ranks' values on rank 0, and an empty list elsewhere. It sends JSON."""
        if self.size == 1:
            return [value]
        call = next(self._calls)
        self._store.set(f"{call}/{self.rank}", json.dumps(value))
        ranks = range(self.size if self.rank == 0 else 0)
        return [self._get(call, rank) for rank in ranks]

    def broadcast(self, value: Any) -> Any:
        """Each rank gets rank 0's value."""
        if self.size == 1:
            return value
        call = next(self._calls)
        if self.rank == 0:
            self._store.set(f"{call}/0", json.dumps(value))
        return self._get(call, 0)

    def holds_for_all(self, condition: bool) -> bool:
        """Waits for all ranks, and returns whether `condition` is true on every one of them."""
        return bool(self.broadcast(all(self.gather(condition))))

    def _get(self, call: int, rank: int) -> Any:
        try:
            return json.loads(self._store.get(f"{call}/{rank}"))
        except RuntimeError as error:
            raise TimeoutError(f"rank {rank} has stopped answering: {error}") from error
