"""shardkeep doctor, and the check of PyTorch's version at import."""

import importlib.metadata
import json
import os
import sys
from pathlib import Path

import odd_file_system
import pytest
from programs import BUILD, in_own_network, run

from shardkeep import _torch_version
from shardkeep._doctor import mount
from shardkeep._doctor.finding import Finding, render

SHARDKEEP = Path(sys.executable).parent / "shardkeep"


def found(report, level):
    return [one for one in json.loads(report)["findings"] if one["level"] == level]


def test_alone_it_names_what_is_wrong_and_leaves_nothing(tmp_path):
    variables = odd_file_system.environment(tmp_path)
    odd_file_system.settings(tmp_path / "settings").reset(refuses_direct_flag=1)
    report = run(SHARDKEEP, "--json", "doctor", tmp_path / "odd/absent", env=variables).stdout
    warnings = found(report, "warning")
    assert all(one["advice"] for one in warnings)
    for words in ("absent does not exist", "Direct I/O is not available"):
        assert any(words in one["text"] for one in warnings)
    assert "loaded exactly" in report and "atomically" in report and json.loads(report)["ok"]
    assert os.listdir(tmp_path / "odd") == []


def under_torchrun(script, folder, status):
    rank = ["unshare", "--mount", "--uts", "sh", "-ec", script, SHARDKEEP, folder]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    return run(*in_own_network(*launcher, *rank), status=status).stdout


def test_ranks_that_share_a_folder_pass(tmp_path):
    report = under_torchrun('exec "$0" doctor "$1"', tmp_path, 0)
    assert "All 2 ranks see each other's files" in report and "0.537 GB" in report
    assert "Failures: 0." in report and os.listdir(tmp_path) == []


def test_a_rank_with_its_own_disk_and_an_unknown_name_is_named(tmp_path):
    script = """
        if [ "$RANK" = 1 ]; then mount -t tmpfs none "$1" && hostname unheard-of; fi
        exec "$0" doctor --json "$1"
    """
    report = under_torchrun(script, tmp_path, 1)
    (failure,) = found(report, "failure")
    assert failure["ranks"] == [1] and "cannot see the file" in failure["text"]
    of_rank_1 = " ".join(one["text"] for one in found(report, "warning") if one["ranks"] == [1])
    assert "'unheard-of' does not resolve" in of_rank_1 and "is in memory" in of_rank_1
    assert os.listdir(tmp_path) == []


def test_a_gpu_is_measured_and_its_fall_back_is_told():
    # GPU 2 of the driver's test double refuses cuMemAllocAsync. PyTorch itself is stood in for.
    program = """if True:
        import ctypes, os, torch
        from shardkeep._doctor import finding, gpu, job
        ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 2)
        torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 3
        torch.cuda.get_device_name, torch.empty = lambda _: "Double", lambda *_, **__: None
        os.environ.update(LOCAL_RANK="2", LOCAL_WORLD_SIZE="3")
        gpu._TRIAL_BYTES, gpu._SLOW_BYTES_PER_S = 1 << 20, 1e15
        print(finding.render([gpu.check(job.Job())], as_json=True))
    """
    variables = os.environ | {"LD_PRELOAD": str(BUILD / "fake-cuda/libcuda.so.1")}
    report = run(sys.executable, "-c", program, env=variables).stdout
    fallback, slow = found(report, "warning")
    assert "uses cuMemAlloc" in fallback["text"] and "GPU 2 of" in slow["text"]
    assert "1 x Double, with a driver for CUDA 12.0" in found(report, "ok")[0]["text"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r"server:/ /my\040data nfs4 rw,soft,nocto", ["on nfs4", "nocto", "soft mount"]),
        (r"mountpoint-s3 /my\040data fuse rw", ["on fuse", "object store"]),
        (r"server:/ /my nfs4 rw,soft", ["on lustre"]),
    ],
)
def test_mounts_that_break_a_promise_are_named(monkeypatch, line, words):
    table = f"/dev/a / ext4 rw 0 0\nfs /my\\040data lustre rw 0 0\n{line} 0 0\n".encode()
    monkeypatch.setattr(Path, "read_bytes", lambda _: table)
    findings = list(mount.check(Path("/my data/run")))
    assert all(word in one.text for word, one in zip(words, findings, strict=True))


def test_findings_are_merged_and_stay_text():
    odd = Finding("names", "warning", "a\x1b[2Jb")
    assert "ranks 0, 2: a [2Jb" in render([[odd], [], [odd]], as_json=False)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("__version__ = '2.5.1+cu124'", "has 2.5.1+cu124; upgrade PyTorch"),
        ("raise ModuleNotFoundError(name='torch')", "pip install torch"),
    ],
)
def test_an_old_or_absent_pytorch_is_named(tmp_path, source, words):
    (tmp_path / "torch.py").write_text(source)
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert words in run(sys.executable, "-c", "import shardkeep", env=variables, status=1).stderr
    assert words in run(SHARDKEEP, "doctor", env=variables, status=1).stdout


def test_nvidias_builds_are_accepted_and_never_replaced():
    assert _torch_version.release_of("2.6.0a0+df5bbc09d1.nv24.12") == _torch_version.OLDEST
    assert _torch_version.release_of("2.11.0a0+eb65b36914.nv26.02") == (2, 11)
    assert importlib.metadata.requires("shardkeep") == ["numpy"]
