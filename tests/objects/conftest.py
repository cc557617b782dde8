import pytest
from service import Service


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """Returns a function that starts shardkeepd with URLs among its roots, for this test's jobs."""
    started = []

    def start(*urls):
        started.append(Service(tmp_path, *urls))
        monkeypatch.setenv("SHARDKEEP_ADDRESS", started[-1].address)
        return started[-1]

    yield start
    for service in started:
        service.__exit__()
