import subprocess

import pytest
from programs import BIN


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
