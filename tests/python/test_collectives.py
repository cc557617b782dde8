"""Collectives across real processes."""

import os
import time

import pytest
import torch.distributed as dist
from ranks import on_ranks
from states import assert_same, numbered

from shardkeep import CheckpointError, collectives


def check_all_operations(rank, size):
    everyone, root = list(range(size)), size - 1
    collectives.barrier()
    value = {"rank": rank, (1, 2): numbered(2), "set": {1}}
    assert_same(collectives.broadcast(value, root=root), value | {"rank": root})
    assert collectives.gather(rank, root=root) == (everyone if rank == root else None)
    assert collectives.all_gather(rank) == collectives.all_gather_from(lambda: rank) == everyone
    assert collectives.scatter([[r] for r in everyone] if rank == 0 else None) == [rank]
    assert collectives.broadcast_from(lambda: 1 // (rank == root), root=root) == 1
    assert collectives.all_reduce(lambda: rank, sum, root=root) == sum(everyone)
    assert collectives.reduce_scatter(lambda: rank, lambda ranks: ranks[::-1]) == root - rank
    collectives.check_same_keys(["a", 1][:: 1 if rank else -1])


@on_ranks(3)
def test_each_operation():
    check_all_operations(dist.get_rank(), 3)


def test_each_operation_with_no_group():
    check_all_operations(0, 1)
    with pytest.raises(CheckpointError, match="ZeroDivisionError"):
        collectives.all_reduce(lambda: 1 // 0, sum)


@on_ranks(3)
def test_a_failure_reaches_all_and_the_next_call_works():
    rank = dist.get_rank()
    cases = [
        (
            lambda: collectives.all_gather_from(lambda: 1 // (rank == 0)),
            "ZeroDivisionError",
            [1, 2],
        ),
        (lambda: collectives.all_reduce(lambda: rank, lambda v: v[9], root=1), "IndexError", [1]),
        (lambda: collectives.scatter([1, 2]), "3 ranks", [0]),
        (lambda: collectives.gather(print if rank == 2 else 0), "not plain data", [2]),
        (lambda: collectives.all_gather(bytes(17 << 20) if rank == 1 else b""), "limit", [1]),
    ]
    for call, cause, ranks in cases:
        with pytest.raises(CheckpointError, match=cause) as caught:
            call()
        assert sorted(caught.value.failures) == ranks
    assert collectives.all_gather(rank) == [0, 1, 2]


@on_ranks(2)
def test_different_operations_are_an_error():
    with pytest.raises(CheckpointError, match="(?s)(?=.*barrier)(?=.*gather)"):
        collectives.gather(1) if dist.get_rank() else collectives.barrier()
    with pytest.raises(CheckpointError, match="root"):
        collectives.broadcast(1, root=dist.get_rank())


@on_ranks(3)
def test_all_hear_which_keys_differ():
    with pytest.raises(CheckpointError, match="(?s)(?=.*'only0'[^']*1-2)(?=.*'only2'[^']*0-1)"):
        collectives.check_same_keys(["all", f"only{dist.get_rank()}"])


@on_ranks(3)
def test_a_late_rank_is_awaited_until_the_deadline():
    os.environ["SHARDKEEP_TIMEOUT_S"] = "4"
    late = dist.get_rank() == 2
    time.sleep(0.3 * late)
    collectives.barrier()
    if late:
        dist.barrier()
    with pytest.raises(CheckpointError, match="Missing: 2"):
        collectives.barrier()
    if not late:
        dist.barrier()
    collectives.barrier()


@on_ranks(3, killed=[1])
def test_a_killed_rank_is_named():
    os.environ["SHARDKEEP_LEASE_S"] = "1"
    collectives.barrier()
    with pytest.raises(CheckpointError, match="Missing: 1") as caught:
        collectives.all_reduce(lambda: 1, lambda _: os.kill(os.getpid(), 9), root=1)
    assert list(caught.value.failures) == [1]


@on_ranks(2, killed=[0])
def test_the_death_of_rank_0_with_its_coordinator_is_named():
    os.environ["SHARDKEEP_LEASE_S"] = "1"
    collectives.barrier()
    dist.barrier()
    if dist.get_rank() == 0:
        os.kill(os.getpid(), 9)
    with pytest.raises(CheckpointError, match="has rank 0 ended"):
        collectives.barrier()
