"""Which elements a DTensor's rank holds, against what PyTorch itself gives that rank."""

import contextlib
import gc
import itertools
import math
import warnings

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from releases import let_fsdp_run_on_cpus, needs_torch
from states import assert_same, numbered
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, debug, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

import shardkeep as dcp
from shardkeep._state.dtensor_layout import boxes_of, is_ambiguous

pytestmark = [
    needs_torch((2, 10), "uneven strided shards in distribute_tensor"),
    pytest.mark.filterwarnings("error::shardkeep.CheckpointWarning"),
]


@pytest.fixture(autouse=True)
def forget_meshes():
    """PyTorch's caches would bring one test's mesh into the next."""
    yield
    debug._clear_sharding_prop_cache()


@contextlib.contextmanager
def as_rank(rank, shape):
    """The mesh as one of its ranks sees it. No other rank exists."""
    let_fsdp_run_on_cpus()
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=math.prod(shape))
    try:
        yield init_device_mesh("cpu", shape, mesh_dim_names=tuple("abc"[: len(shape)]))
    finally:
        dist.destroy_process_group()


def each_rank(shape):
    for rank in range(math.prod(shape)):
        with as_rank(rank, shape) as mesh:
            yield mesh


def assert_mapped(tensor, full):
    local, boxes = tensor._local_tensor, boxes_of(tensor)
    where = tensor.device_mesh.get_coordinate(), tensor.placements, full.shape
    assert sum(math.prod(box.sizes) for box in boxes) == local.numel(), where
    for offsets, starts, sizes in boxes:
        held = local[tuple(slice(at, at + n) for at, n in zip(starts, sizes, strict=True))]
        meant = full[tuple(slice(at, at + n) for at, n in zip(offsets, sizes, strict=True))]
        assert torch.equal(held, meant), where


def distributed(full, mesh, placements):
    return distribute_tensor(full, mesh, placements, src_data_rank=None)


def under_fsdp(fulls, mesh, placements):
    """Parameters that have `placements` on the mesh's last dimensions, and FSDP2 on the others."""
    names, first = mesh.mesh_dim_names, mesh.ndim - len(placements)
    module, inner = torch.nn.Module(), mesh[names[first:]]
    for index, full in enumerate(fulls):
        cut = distributed(full, inner, placements)
        module.register_parameter(f"w{index}", torch.nn.Parameter(cut))
    return fully_shard(module, mesh=mesh[names[:first]])


SMALL = [(2,), (3,), (5,), (1, 3), (2, 2), (2, 3), (3, 2), (3, 4), (2, 1, 2), (2, 2, 2), (2, 3, 2)]


@pytest.mark.parametrize("shape", SMALL, ids=str)
def test_every_placement_agrees_with_distribute_tensor(shape):
    def choices(axis):
        later = shape[axis + 1 :]
        factors = {*later, math.prod(later), 2} - {1}
        return [
            Replicate(),
            Shard(0),
            Shard(1),
            *(_StridedShard(0, split_factor=one) for one in factors),
        ]

    rows = (*range(1, 15), 27) if len(shape) < 3 else (5, 11, 27)
    fulls = [numbered(count, 3) for count in rows]
    for mesh in each_rank(shape):
        for placements in itertools.product(*map(choices, range(len(shape)))):
            for full in fulls:
                assert_mapped(distributed(full, mesh, placements), full)


@pytest.mark.parametrize("shape", [(2, 3), (3, 2), (2, 3, 2)], ids=str)
def test_every_shard_order_agrees_with_cutting_in_that_order(shape):
    from torch.distributed.tensor._dtensor_spec import ShardOrderEntry

    orders = list(itertools.permutations(range(len(shape))))
    for mesh in each_rank(shape):
        lines = [mesh[name] for name in mesh.mesh_dim_names]
        for order, rows in itertools.product(orders, range(14)):
            local = full = numbered(rows, 2)
            for axis in order:
                local = distributed(local, lines[axis], [Shard(0)]).to_local()
            meta = TensorMeta(full.shape, full.stride(), full.dtype)
            spec = DTensorSpec(mesh, (Shard(0),) * mesh.ndim, meta, (ShardOrderEntry(0, order),))
            assert_mapped(DTensor(local, spec, requires_grad=False), full)


@pytest.mark.parametrize(
    ("shape", "placements"),
    [
        *(((dp, tp), [Shard(0)]) for dp, tp in [(2, 2), (2, 3), (3, 2), (2, 4), (3, 4), (4, 3)]),
        ((2, 3), [Shard(1)]),
        ((2, 2, 3), [Shard(0)]),
        ((2, 3, 2), [Shard(0), Shard(0)]),
        ((3, 2, 2), [Shard(0), Shard(1)]),
    ],
    ids=str,
)
def test_fsdp_over_tensor_parallelism_agrees_with_the_full_tensor(shape, placements):
    counts = (*range(1, 15), 27) if len(shape) < 3 else (5, 11, 27)
    fulls = [numbered(rows, 3) for rows in counts]
    for mesh in each_rank(shape):
        module = under_fsdp(fulls, mesh, placements)
        for tensor, full in zip(module.parameters(), fulls, strict=True):
            # The parameter has the cached mesh of the first rank, which compares equal to this.
            spec = DTensorSpec(mesh, tensor.placements, tensor._spec.tensor_meta)
            # Like an optimizer's moments, a copy has none of FSDP2's padding.
            for local in (tensor._local_tensor, tensor._local_tensor.clone()):
                assert_mapped(DTensor(local, spec, requires_grad=False), full)


def test_a_load_warns_where_only_a_guess_tells_the_readings_apart(tmp_path):
    # FSDP2's modules of earlier tests would count as evidence.
    gc.collect()
    full = numbered(27, 2)
    dcp.save({"w0": full, "moment": full}, checkpoint_id=tmp_path)
    with as_rank(10, (3, 4)) as mesh:
        placements = [_StridedShard(0, split_factor=4), Shard(0)]
        target = distributed(torch.zeros(27, 2), mesh, placements)
        assert is_ambiguous(target)
        with pytest.warns(dcp.CheckpointWarning, match="'w0'.*as distribute_tensor"):
            dcp.load({"w0": target}, checkpoint_id=tmp_path, no_dist=True)
        assert_same(target.to_local(), full[26:])

        module = under_fsdp([torch.zeros(27, 2)], mesh, [Shard(0)])
        moment = torch.zeros_like(module.w0)
        dcp.load(module.state_dict() | {"moment": moment}, checkpoint_id=tmp_path, no_dist=True)
        assert_same([module.w0.to_local().detach(), moment.to_local()], [full[20:21]] * 2)
        with pytest.warns(dcp.CheckpointWarning, match="'moment'.*as FSDP2"):
            dcp.load({"moment": moment}, checkpoint_id=tmp_path, no_dist=True)


@on_ranks(12)
def test_both_readings_go_round_on_real_ranks(tmp_path):
    mesh = init_device_mesh("cpu", (3, 4), mesh_dim_names=("a", "b"))
    full, placements = numbered(27, 2), [_StridedShard(0, split_factor=4), Shard(0)]
    saved, target = (distributed(one, mesh, placements) for one in (full, torch.zeros(27, 2)))
    dcp.save({"w0": saved}, checkpoint_id=tmp_path / "a")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dcp.load({"w0": target}, checkpoint_id=tmp_path / "a")
    assert len(caught) == (dist.get_rank() == 10)
    assert_same(target.to_local(), saved.to_local())
    module = under_fsdp([torch.zeros(27, 2)], mesh, [Shard(0)])
    dcp.load(module.state_dict(), checkpoint_id=tmp_path / "a")
    assert_same(module.w0.to_local(), under_fsdp([full], mesh, [Shard(0)]).w0.to_local())
    dcp.save({"w0": module.w0, "moment": module.w0.detach().clone()}, checkpoint_id=tmp_path / "b")
    assert_same(dcp.read(tmp_path / "b"), {"w0": full, "moment": full})
