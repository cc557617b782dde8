"""A C++ program saves and loads although nobody has started a coordinator."""

import os
import shutil

import pytest
from programs import BIN, BUILD, in_own_network, run


@pytest.fixture(autouse=True)
def no_coordinator(monkeypatch):
    monkeypatch.delenv("SHARDKEEP_ADDRESS", raising=False)


def test_one_process(tmp_path):
    done = run(*in_own_network(BIN / "quickstart", tmp_path / "step-100"))
    assert done.stdout.startswith("step 100, [0:4, 0:6]")
    assert "this job starts its own" in done.stderr
    assert os.listdir(tmp_path) == ["step-100"]


def test_two_ranks_of_which_the_second_starts_first(tmp_path):
    ranks = """
        export SHARDKEEP_LAUNCH=first WORLD_SIZE=2 LOCAL_WORLD_SIZE=2
        RANK=1 "$0" step-100 >rank-1 &
        sleep 0.2
        RANK=0 "$0" step-100 >rank-0
        wait $!
    """
    run(*in_own_network("sh", "-ec", ranks, BIN / "quickstart"), cwd=tmp_path)
    assert [(tmp_path / f"rank-{rank}").read_text() for rank in (0, 1)] == [
        "step 100, [0:4, 0:3]: 0 0 0 0 0 0 1 1 1 1 1 1\n",
        "step 100, [0:4, 3:6]: 0 0 0 0 0 0 1 1 1 1 1 1\n",
    ]


@pytest.fixture
def lone_program(tmp_path):
    """Returns a copy of quickstart. Neither it nor the copy of lib/ has a shardkeepd beside it."""
    shutil.copytree(BUILD / "lib", tmp_path / "lib", symlinks=True)
    return shutil.copy(BIN / "quickstart", tmp_path)


def test_shardkeepd_is_found_beside_the_library_or_on_the_path(tmp_path, lone_program):
    for libraries, path in [(tmp_path / "lib", BIN), (BUILD / "lib", tmp_path)]:
        variables = f"LD_LIBRARY_PATH={libraries}", f"PATH={path}"
        command = in_own_network("env", *variables, lone_program, tmp_path / "step-100")
        assert run(*command).stdout.startswith("step 100")


def test_without_shardkeepd_a_program_waits_for_a_late_sidecar(tmp_path, lone_program):
    job = """
        LD_LIBRARY_PATH=lib PATH=. "$0" step-100 2>errors &
        rank=$!
        until [ -s errors ]; do sleep 0.05; done
        "$1" --catalog catalog --root . >/dev/null 2>&1 &
        trap "kill $!" EXIT
        wait $rank
    """
    command = in_own_network("sh", "-ec", job, lone_program, BIN / "shardkeepd")
    assert run(*command, cwd=tmp_path).stdout.startswith("step 100")
    assert "shardkeepd was not found" in (tmp_path / "errors").read_text()
