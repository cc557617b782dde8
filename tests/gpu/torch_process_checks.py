"""The checks with PyTorch that need processes of their own: ranks, allocators, forks and exits."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch_checks as checks
from ranks import launch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard

import shardkeep as dcp

LOOPBACK_ONLY = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}


def run_program(function, folder, **variables):
    """Runs `function` in a new interpreter, which must exit cleanly. Returns its stderr."""
    done = subprocess.run(
        [sys.executable, __file__, function.__name__, folder],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr


def sharded_model(seed):
    model = checks.language_model(seed)
    for layer in model[1:-1]:
        fully_shard(layer)
    fully_shard(model)
    assert all(isinstance(one, DTensor) for one in model.parameters())
    return model


def resume_with_fsdp(folder):
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
    for begin in *checks.BEGINS, checks.begin_overlapped:
        checks.check_resume(folder / "step", begin, sharded_model, fused=True)
    loaded = dcp.load_sharded_optimizer_state_dict({}, "optimizer", folder / "step")
    moment = loaded["optimizer"]["state"][0]["exp_avg"].local_tensor()
    assert moment.is_cuda and moment.any()
    assert checks.same(moment, dcp.read(folder / "step")["optimizer"]["state"][0]["exp_avg"])
    dist.destroy_process_group()


def test_fsdp_on_nccl_resumes_bit_for_bit(tmp_path):
    run_program(resume_with_fsdp, tmp_path, **LOOPBACK_ONLY)


def spread(placements):
    """Returns this rank's part of one tensor for each placement. All ranks use the same seeds."""
    mesh = DeviceMesh.from_group(dist.group.WORLD, "cuda")
    state = {}
    for seed, placement in enumerate(placements):
        local = whole = torch.randn(2003, 3001, generator=torch.Generator().manual_seed(seed))
        if isinstance(placement, Shard):
            local = whole.chunk(mesh.size(), placement.dim)[dist.get_rank()]
        state[str(seed)] = DTensor.from_local(
            local.cuda(), mesh, [placement], shape=whole.shape, stride=whole.stride()
        )
    return state


def save_spread(path, save):
    save(spread([Shard(0), Shard(1), Replicate()]), path)


def load_spread(path):
    expected = spread([Shard(1), Replicate(), Shard(0)])
    target = {name: torch.zeros_like(tensor) for name, tensor in expected.items()}
    dcp.load(target, checkpoint_id=path)
    for name, tensor in expected.items():
        assert checks.same(target[name].to_local(), tensor.to_local()), name


@checks.each_save
def test_ranks_that_share_the_gpu_load_another_cut(tmp_path, save):
    launch(4, save_spread, path=tmp_path, save=save)
    launch(3, load_spread, path=tmp_path)


def use_allocator(folder):
    for save in checks.SAVES:
        checks.test_views_are_saved_and_filled_by_their_values(folder, save)
    for begin in checks.BEGINS:
        checks.test_a_temporary_tensor_is_not_reused_before_it_is_copied(folder, begin)
        checks.check_resume(folder, begin, checks.language_model, fused=True)


def use_expandable_segments(folder):
    use_allocator(folder)
    assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())


def use_stream_ordered_memory(folder):
    use_allocator(folder)
    assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"


@pytest.mark.parametrize(
    ("setting", "program"),
    [
        ("expandable_segments:True", use_expandable_segments),
        ("backend:cudaMallocAsync", use_stream_ordered_memory),
    ],
)
def test_other_allocators(tmp_path, setting, program):
    run_program(program, tmp_path, PYTORCH_CUDA_ALLOC_CONF=setting)


def fork_workers(folder):
    tensor = checks.filled(1)
    checks.warm_up(folder)
    for number, begin in enumerate(checks.BEGINS):
        checks.fill_late(tensor, number)
        pending = begin({"w": tensor}, folder)
        loader = torch.utils.data.DataLoader(
            range(64), 8, num_workers=2, pin_memory=True, multiprocessing_context="fork"
        )
        assert sum(batch.cuda().sum().item() for batch in loader) == sum(range(64))
        pending.result()
        dcp.load({"w": tensor.fill_(-1)}, checkpoint_id=folder)
        assert tensor.eq(number).all()


def test_a_data_loader_forks_during_and_after_a_save(tmp_path):
    run_program(fork_workers, tmp_path)


def has_context():
    driver, flags, active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active)) == 0
    return bool(active.value)


def stay_on_the_host(folder):
    state = {"model": torch.nn.Linear(300, 300), "step": 1}
    checks.save(state, folder)
    checks.save_async(state, folder)
    dcp.load(state, checkpoint_id=folder)
    dcp.read(folder)
    assert not torch.cuda.is_initialized() and not has_context()
    checks.filled(1)
    assert has_context()


def test_host_tensors_make_no_context(tmp_path):
    run_program(stay_on_the_host, tmp_path)


def leave_during_a_save(folder):
    checks.warm_up(folder)
    tensor = checks.filled(1)
    checks.fill_late(tensor, 2)
    checks.begin_in_background({"w": tensor}, folder)


def test_a_save_that_is_pending_at_exit_is_finished_quietly(tmp_path):
    assert run_program(leave_during_a_save, tmp_path) == ""
    assert dcp.read(tmp_path)["w"].eq(2).all()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
