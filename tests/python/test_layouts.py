"""Each kind of sharded tensor, against the full tensor."""

import random

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from releases import distribute_own_copy as spread
from states import assert_same, network, numbered, whole
from torch.distributed._shard.sharded_tensor import Shard as LocalShard
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.checkpoint.metadata import TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard

import shardkeep as dcp
from shardkeep._torch_version import RELEASE


@on_ranks(4)
def test_random_placements_load_into_others(tmp_path):
    meshes = [init_device_mesh("cpu", shape) for shape in [(4,), (2, 2), (1, 4)]]
    meshes += [DeviceMesh("cpu", [1, 3]), DeviceMesh("cpu", [[0, 2], [1, 3]])]
    rng = random.Random(0)

    def layout(shape):
        mesh = rng.choice(meshes)
        choices = [Replicate(), *map(Shard, range(len(shape)))]
        return mesh, [rng.choice(choices) for _ in range(mesh.ndim)]

    shapes = [
        [rng.choice([0, 1, 2, 3, 5, 8, 9]) for _ in range(rng.randrange(4))] for _ in range(150)
    ]
    full = {str(i): numbered(*shape) for i, shape in enumerate(shapes)}
    dcp.save({key: spread(t, *layout(t.shape)) for key, t in full.items()}, checkpoint_id=tmp_path)
    assert_same(dict(sorted(dcp.read(tmp_path).items())), dict(sorted(full.items())))
    layouts = {key: layout(t.shape) for key, t in full.items()}
    target = {key: spread(torch.zeros_like(t), *layouts[key]) for key, t in full.items()}
    dcp.load(target, checkpoint_id=tmp_path)
    for key, tensor in full.items():
        assert_same(target[key].to_local(), spread(tensor, *layouts[key]).to_local(), key)


@on_ranks(2)
def test_a_strided_shard_is_several_boxes(tmp_path):
    mesh = init_device_mesh("cpu", (2,))
    dcp.save({"x": torch.arange(8.0)}, checkpoint_id=tmp_path / "a")
    strided = DTensor.from_local(
        torch.zeros(4), mesh, [_StridedShard(0, split_factor=2)], shape=(8,), stride=(1,)
    )
    dcp.load({"x": strided}, checkpoint_id=tmp_path / "a")
    assert strided.to_local().tolist() == [[0, 1, 4, 5], [2, 3, 6, 7]][dist.get_rank()]
    dcp.save({"x": strided}, checkpoint_id=tmp_path / "b")
    assert dcp.read(tmp_path / "b")["x"].tolist() == list(range(8))


@on_ranks(4)
def test_fsdp_with_tensor_parallelism_and_hsdp(tmp_path):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))

    def plain(seed, width):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Linear(5, width), torch.nn.Linear(width, 3))

    def two_d(model):
        parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
        return fully_shard(model, mesh=mesh["dp"])

    # Older releases refuse to cut unevenly in two dimensions.
    for width in (2, 5, 6, 7, 8, 10) if RELEASE >= (2, 8) else (8,):
        expected = plain(0, width).state_dict()
        dcp.save({"model": two_d(plain(0, width))}, checkpoint_id=tmp_path)
        assert_same(dict(dcp.read(tmp_path)["model"]), dict(expected))
        hsdp = fully_shard(plain(1, width), mesh=mesh)
        dcp.load({"model": hsdp}, checkpoint_id=tmp_path)
        assert_same([whole(t) for t in hsdp.state_dict().values()], list(expected.values()))
        dcp.save({"model": hsdp}, checkpoint_id=tmp_path)
        back, wanted = two_d(plain(1, width)), two_d(plain(0, width))
        dcp.load({"model": back}, checkpoint_id=tmp_path)
        assert_same(*([p.to_local() for p in m.state_dict().values()] for m in (back, wanted)))


@on_ranks(2)
def test_a_meta_dtensor_gets_memory_and_keeps_its_placements(tmp_path):
    dcp.save({"model": network()}, checkpoint_id=tmp_path)
    target = {"model": fully_shard(network(1).to("meta")).state_dict()}
    dcp.load(target, checkpoint_id=tmp_path)
    assert_same(target["model"], fully_shard(network()).state_dict())


@on_ranks(2)
def test_a_dtensor_that_is_no_box_is_refused(tmp_path):
    mesh = init_device_mesh("cpu", (2,))
    partial = DTensor.from_local(numbered(2), mesh, [Partial()])
    with pytest.raises(dcp.CheckpointError, match="'x'.*Partial"):
        dcp.save({"x": partial}, checkpoint_id=tmp_path)
    lopsided = DTensor.from_local(
        numbered(1 + 2 * dist.get_rank()), mesh, [Shard(0)], shape=(4,), stride=(1,)
    )
    with pytest.raises(dcp.CheckpointError, match=r"'x'.*placements give this rank \[2\]"):
        dcp.save({"x": lopsided}, checkpoint_id=tmp_path)


@on_ranks(2)
def test_sharded_tensors_with_several_shards_or_none(tmp_path):
    full, rank = numbered(6, 2), dist.get_rank()

    def holding(starts, source):
        shards = [
            LocalShard.from_tensor_and_offsets(source[s : s + 2].clone(), [s, 0], rank)
            for s in starts
        ]
        return ShardedTensor._init_from_local_shards(shards, 6, 2)

    dcp.save({"x": holding([[0, 4], [2]][rank], full)}, checkpoint_id=tmp_path)
    target = holding([[], [0, 2, 4]][rank], torch.zeros(6, 2))
    dcp.load({"x": target}, checkpoint_id=tmp_path)
    assert_same([shard.tensor for shard in target.local_shards()], [[], list(full.split(2))][rank])


class Rows:
    """Some rows of a 4 x 2 tensor, through DCP's hooks."""

    def __init__(self, rows):
        self.rows = rows

    def __create_chunk_list__(self):
        return [
            dcp.ChunkStorageMetadata(torch.Size([row, 0]), torch.Size([1, 2])) for row in self.rows
        ]

    def __create_write_items__(self, name, _):
        return [
            WriteItem(
                dcp.metadata.MetadataIndex(name, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(
                    chunk, TensorProperties(torch.float32), torch.Size([4, 2])
                ),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, index):
        return self.rows[index.offset[0]]


@on_ranks(2)
def test_a_type_with_dcps_hooks(tmp_path):
    full, rank = numbered(4, 2), dist.get_rank()
    dcp.save({"x": Rows({r: full[r : r + 1] for r in (rank, rank + 2)})}, checkpoint_id=tmp_path)
    target = Rows({row: torch.zeros(1, 2) for row in (2 * rank, 2 * rank + 1)})
    dcp.load({"x": target}, checkpoint_id=tmp_path)
    assert_same(torch.cat(list(target.rows.values())), full[2 * rank : 2 * rank + 2])
