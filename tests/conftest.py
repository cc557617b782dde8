import pytest
from service import Service


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A running shardkeepd with its page, at SHARDKEEP_ADDRESS."""
    with Service(tmp_path) as running:
        monkeypatch.setenv("SHARDKEEP_ADDRESS", running.address)
        yield running
        running.stop()


@pytest.fixture
def root(service):
    """A folder that the service serves."""
    folder = service.root / "my run"
    folder.mkdir()
    return folder
