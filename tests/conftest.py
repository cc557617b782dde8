import pytest
from service import Service


@pytest.fixture
def service(tmp_path, monkeypatch):
    """Runs shardkeepd with its status page, and points SHARDKEEP_ADDRESS at it."""
    with Service(tmp_path) as running:
        monkeypatch.setenv("SHARDKEEP_ADDRESS", running.address)
        yield running
        running.stop()


@pytest.fixture
def root(service):
    """Returns a new folder under the service's root."""
    folder = service.root / "my run"
    folder.mkdir()
    return folder
