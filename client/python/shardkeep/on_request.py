"""Lets a job save when an operator or the cluster's scheduler asks for it."""

import operator

import torch.distributed as dist

from shardkeep import _native
from shardkeep._runtime.connection import connection_of, open_client_of
from shardkeep._runtime.groups import group_of


def should_save(
    step: int, *, process_group: dist.ProcessGroup | None = None, no_dist: bool = False
) -> bool:
    """Returns true if the job has been asked to save at this step. Call it once in each step.

    After `shardkeep request-save`, or a preemption signal to any rank, the result is true on all
    ranks at the same step. All ranks must call this function with the same sequence of steps.

    The first call waits for all ranks. From then on, SIGTERM and SIGUSR1 count as preemptions and
    no longer end the process. Later calls wait only while the coordinator cannot be reached.
    """
    connection = connection_of(group_of(process_group, no_dist))
    try:
        return connection.connect().should_save(operator.index(step))
    finally:
        connection.linger(1)


def preempted(*, process_group: dist.ProcessGroup | None = None, no_dist: bool = False) -> bool:
    """Returns true once `should_save` has returned true because of a preemption.

    The result is the same on all ranks. The job should then save and exit.
    """
    client = open_client_of(group_of(process_group, no_dist))
    return client is not None and client.preempted()


def preempt() -> None:
    """Acts as if this rank had received a preemption signal.

    It is safe to call this function from a signal handler or from any thread.
    """
    _native.preempt()
