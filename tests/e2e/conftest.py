import os
import subprocess
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SHARDKEEP_BUILD", REPO / "build"))
BIN = BUILD / "bin"


def run(*command, status=0, **options):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=200, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run_ranks(world_size, *command, status=0):
    """Returns what each rank printed."""
    launch = {"SHARDKEEP_LAUNCH": os.urandom(8).hex(), "WORLD_SIZE": str(world_size)}
    ranks = [
        subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | launch | {"RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(world_size)
    ]
    outputs = [rank.communicate(timeout=200)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [status] * world_size, outputs
    return outputs


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A folder that a running shardkeepd serves, at SHARDKEEP_ADDRESS."""
    folder = tmp_path / "my run"
    folder.mkdir()
    flags = ["--listen", "127.0.0.1:0", "--catalog", tmp_path / "catalog", "--root", folder]
    with subprocess.Popen(
        [BIN / "shardkeepd", *flags], stdout=subprocess.PIPE, text=True
    ) as daemon:
        monkeypatch.setenv("SHARDKEEP_ADDRESS", daemon.stdout.readline().split()[-1])
        yield folder
        daemon.terminate()
        assert daemon.wait(timeout=60) == 0
