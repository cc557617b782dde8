"""What the tests must know of older releases of PyTorch."""

import pytest
import torch
from torch.distributed import tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from shardkeep._torch_version import RELEASE


def needs_torch(release, what):
    return pytest.mark.skipif(release > RELEASE, reason=f"this PyTorch lacks {what}")


needs_stager = needs_torch((2, 9), "DefaultStager")


def asynchronous_stager():
    from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

    return DefaultStager(StagingOptions(False, False, True, False))


def distribute_own_copy(whole, mesh, placements):
    """All ranks give the same tensor."""
    if RELEASE >= (2, 7):
        return tensor.distribute_tensor(whole, mesh, placements, src_data_rank=None)
    # That release always sends rank 0's copy, and fails on empty shards.
    places = mesh.get_coordinate()
    local = whole if places is not None else whole.new_empty(0)
    for axis, (placement, place) in enumerate(zip(placements, places or (), strict=False)):
        if placement.is_shard():
            extent = local.shape[placement.dim]
            length = -(-extent // mesh.size(axis))
            start = min(place * length, extent)
            local = local.narrow(placement.dim, start, min(length, extent - start))
    meta = TensorMeta(whole.shape, whole.stride(), whole.dtype)
    spec = DTensorSpec(mesh, tuple(placements), meta)
    return tensor.DTensor(local.contiguous().clone(), spec, requires_grad=False)


def let_fsdp_run_on_cpus():
    """The CPU's stand-in for a stream once lacked two methods that FSDP2 calls."""
    for method in {"record_event", "wait_event"} - vars(torch.cpu.Stream).keys():
        setattr(torch.cpu.Stream, method, lambda *_: None)
