"""Tests the programs and the installed library in the way that a user runs them."""

import json
import re
import subprocess
import sys

import pytest
from programs import BIN, BUILD, REPO, run, run_ranks


def test_the_demo_runs_with_no_file():
    output = run("env", f"SHARDKEEP_BIN={BIN}", REPO / "scripts/demo").stdout
    assert output.count("every byte equals the source") == 3


def test_a_program_builds_against_the_installed_library(root, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    guide = (REPO / "docs/reference/cpp-api.md").read_text()
    (tmp_path / "CMakeLists.txt").write_text(re.search(r"```cmake\n(.*?)```", guide, re.S)[1])
    (tmp_path / "train.cc").write_text((REPO / "client/examples/quickstart.cc").read_text())
    run(
        "cmake",
        "-S",
        tmp_path,
        "-B",
        tmp_path / "build",
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix",
    )
    run("cmake", "--build", tmp_path / "build")
    assert run_ranks(2, tmp_path / "build/train", root / "step-100") == [
        "step 100, [0:4, 0:3]: 0 0 0 0 0 0 1 1 1 1 1 1\n",
        "step 100, [0:4, 3:6]: 0 0 0 0 0 0 1 1 1 1 1 1\n",
    ]
    assert "OK" in run(tmp_path / "prefix/bin/shardkeep", "verify", root / "step-100").stdout


def test_a_proxy_in_the_environment_is_not_used(root, monkeypatch):
    for name in ("http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    monkeypatch.delenv("no_proxy", raising=False)
    assert run_ranks(1, BIN / "quickstart", root / "a")[0].startswith("step 100")


def test_a_disk_that_is_really_full_harms_no_checkpoint(tmp_path):
    private = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "none", tmp_path]).returncode != 0:
        pytest.skip("needs a mount namespace")
    script = """
        set -e; bin=$0; mkdir disk; mount -t tmpfs -o size=1m none disk; mkfifo address
        "$bin/shardkeepd" --listen 127.0.0.1:0 --catalog catalog --root disk >address &
        read -r _ _ SHARDKEEP_ADDRESS <address; export SHARDKEEP_ADDRESS
        "$bin/quickstart" disk/step-1 >/dev/null
        "$bin/shardkeep" show --json disk/step-1 >before
        "$bin/demo_rank" make model
        for rank in 0 1; do
          RANK=$rank WORLD_SIZE=2 SHARDKEEP_LAUNCH=full \
            "$bin/demo_rank" save model disk/step-1 2>rank-$rank && exit 1 &
          ranks="$ranks $!"
        done
        wait $ranks || "$bin/shardkeep" verify --json disk/step-1
    """
    after = json.loads(run(*private, "sh", "-c", script, BIN, cwd=tmp_path).stdout)
    assert after["ok"]
    assert after["id"] == json.loads((tmp_path / "before").read_text())["id"]
    for rank in (0, 1):
        assert "No space left on device" in (tmp_path / f"rank-{rank}").read_text()


def test_simulated_ranks_commit_a_small_manifest_for_the_largest_job(tmp_path):
    flags = ["--model=405b", "--shards=16384", "--connections=64", "--repeats=1", "--no-dcp"]
    output = run(sys.executable, REPO / "tests/bench/plan.py", *flags, "--dir", tmp_path).stdout
    assert "16384 ranks (16384 shards x 1 replicas) on 64 connections" in output
    assert float(re.search(r"Manifest +(\S+) MB", output)[1]) < 16
