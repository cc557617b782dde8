"""Saving when an operator or the scheduler asks for it."""

import operator

import torch.distributed as dist

from shardkeep import _native
from shardkeep._session import group_of, open_session_of, session_of


def should_save(
    step: int, *, process_group: dist.ProcessGroup | None = None, no_dist: bool = False
) -> bool:
    """True, on all ranks at one step, after `shardkeep request-save` or a preemption on any rank.

    All ranks must call it with the same steps. The first call waits for all of them, and from then
    on SIGTERM and SIGUSR1 count as preemptions instead of ending the process. Later calls wait
    only while the coordinator is away.
    """
    with session_of(group_of(process_group, no_dist)).call(linger_s=1) as client:
        return client.should_save(operator.index(step))


def preempted(*, process_group: dist.ProcessGroup | None = None, no_dist: bool = False) -> bool:
    """True on all ranks once `should_save` has been true for a preemption: save, and then exit."""
    session = open_session_of(group_of(process_group, no_dist))
    return session is not None and session.client.preempted()


def preempt() -> None:
    """Does what a preemption signal does. A signal handler, or any thread, may call it."""
    _native.preempt()
