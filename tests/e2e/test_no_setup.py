"""A C++ program saves and loads although nobody has started a coordinator."""

import os
import shutil

import pytest
from programs import BIN, BUILD, in_own_network, run


@pytest.fixture(autouse=True)
def no_coordinator(monkeypatch):
    monkeypatch.delenv("SHARDKEEP_ADDRESS", raising=False)


def test_one_process(tmp_path):
    output = run(*in_own_network(BIN / "quickstart", tmp_path / "step-100")).stdout
    assert output.startswith("step 100, [0:4, 0:6]")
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


def test_shardkeepd_is_found_beside_the_library_or_on_the_path(tmp_path):
    program = shutil.copy(BIN / "quickstart", tmp_path)
    shutil.copytree(BUILD / "lib", tmp_path / "lib", symlinks=True)

    def quickstart(libraries, path, status=0):
        variables = f"LD_LIBRARY_PATH={libraries}", f"PATH={path}"
        command = in_own_network("env", *variables, program, tmp_path / "step-100")
        return run(*command, status=status)

    assert "shardkeepd was not found" in quickstart(tmp_path / "lib", tmp_path, status=1).stderr
    assert quickstart(tmp_path / "lib", BIN).stdout.startswith("step 100")
    assert quickstart(BUILD / "lib", tmp_path).stdout.startswith("step 100")
