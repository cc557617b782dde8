import os

import pytest
from fault_proxy import FaultProxy
from object_servers import Minio, Seaweed, settings_for
from service import Service

# No test may find the user's own buckets, or ask the machine for credentials.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "GCE_"))]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def point_at(monkeypatch):
    """Returns a function that sends this test's requests for s3:// URLs to an endpoint."""

    def point(endpoint):
        for name, value in settings_for(endpoint).items():
            monkeypatch.setenv(name, value)

    return point


@pytest.fixture
def bucket(minio, point_at):
    """Returns the URL of a new folder on MinIO."""
    point_at(minio.endpoint)
    return minio.new_folder()


@pytest.fixture
def proxy(minio, bucket, point_at):
    """Puts a FaultProxy between this test and `bucket`."""
    with FaultProxy(minio) as running:
        point_at(running.endpoint)
        yield running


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
