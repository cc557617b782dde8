"""Saving when an operator or the scheduler asks for it."""

import operator

import torch.distributed as dist

from shardkeep import _native
from shardkeep._runtime.connection import connection_of, open_client_of
from shardkeep._runtime.groups import group_of


def should_save(
    step: int, *, process_group: dist.ProcessGroup | None = None, no_dist: bool = False
) -> bool:
    """True, on all ranks at one step, after `shardkeep request-save` or a preemption on any rank.

    All ranks must call it with the same steps. The first call waits for all of them, and from then
    on SIGTERM and SIGUSR1 count as preemptions instead of ending the process. Later calls wait
    only while the coordinator is away.
    """
    connection = connection_of(group_of(process_group, no_dist))
    try:
        return connection.connect().should_save(operator.index(step))
    finally:
        connection.linger(1)


def preempted(*, process_group: dist.ProcessGroup | None = None, no_dist: bool = False) -> bool:
    """True on all ranks once `should_save` has been true for a preemption: save, and then exit."""
    client = open_client_of(group_of(process_group, no_dist))
    return client is not None and client.preempted()


def preempt() -> None:
    """Does what a preemption signal does. A signal handler, or any thread, may call it."""
    _native.preempt()
