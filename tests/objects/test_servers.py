"""Runs the stores' conformance suite, and a job's whole life, on each kind of server."""

import json

import pytest
from fake_bucket import FakeBucket
from fault_proxy import LoopbackServer, Reply
from object_servers import Url
from programs import BIN, REPO, run
from service import Job, ask, cli


@pytest.fixture(params=["minio", "seaweed", "fake GCS"])
def anywhere(request, point_at, monkeypatch):
    if request.param != "fake GCS":
        server = request.getfixturevalue(request.param)
        point_at(server.endpoint)
        yield server.new_folder()
        return
    token = Reply(200, json.dumps({"access_token": "token", "expires_in": 3600}).encode())
    with FakeBucket(is_google=True) as fake, LoopbackServer(lambda _: token) as tokens:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", fake.endpoint)
        monkeypatch.setenv("GCE_METADATA_HOST", tokens.endpoint.removeprefix("http://"))
        monkeypatch.setenv("CLOUDSDK_CONFIG", "/dev/null")
        yield Url("gs://bucket/folder")


def test_the_server_passes_the_conformance_suite(anywhere, monkeypatch):
    monkeypatch.setenv("SHARDKEEP_TEST_BUCKET", anywhere)
    done = run(BIN / "shardkeep_test", "--gtest_filter=*StoreConformance*/Server")
    assert done.stdout.count("[       OK ]") >= 18


def test_every_command_works_on_a_run(anywhere, deploy, tmp_path, monkeypatch):
    run_url = anywhere / "a run+=&%20é"
    service = deploy(anywhere)
    with Job(2) as job:
        job.save(run_url, 1, 2)
        cli("pin", run_url / "step-1")
        assert "pinned" in job.do("save", run_url / "step-1")
        cli("retention", run_url, "--keep-last", 2)
        job.save(run_url, 3, 4, 5, 5)
        assert job.do("load", run_url / "step-5") == "loaded"
    assert [one["path"] for one in ask("scan")["runs"]] == [run_url]
    assert run_url in cli("history").stdout
    assert json.loads(service.get("api/runs")[1])["runs"][0]["path"] == run_url
    assert "outside the coordinator's roots" in cli("gc", f"{anywhere}-beside", status=5).stderr
    for through_coordinator in (True, False):
        if not through_coordinator:
            monkeypatch.delenv("SHARDKEEP_ADDRESS")
        cli("gc", run_url, "--min-age", "0s")
        assert [one["step"] for one in ask("ls", run_url)["checkpoints"]] == [1, 4, 5]
        assert cli("latest", f"{run_url}/").stdout.strip() == run_url / "step-5"
    cli("score", run_url / "step-4", "accuracy=0.5")
    assert ask("show", run_url / "step-4")["scores"] == {"accuracy": 0.5}
    cli("verify", run_url / "step-4")
    cli("diff", "--contents", run_url / "step-4", run_url / "step-5", status=7)
    cli("export", run_url / "step-4", anywhere / "exported")
    cli("average", run_url / "step-4", run_url / "step-4", "--out", tmp_path / "mean")
    cli("diff", "--contents", anywhere / "exported", tmp_path / "mean")
    assert cli("wait", run_url, "--after", 4).stdout.strip() == run_url / "step-5"
    assert "pinned" in cli("rm", run_url / "step-1", status=1).stderr
    cli("unpin", run_url / "step-1")
    cli("rm", *(run_url / f"step-{step}" for step in (1, 4, 5)))
    cli("latest", run_url, status=6)


def test_the_demo_rides_out_a_restart_of_its_server(monkeypatch):
    monkeypatch.setenv("SHARDKEEP_BIN", str(BIN))
    output = run(REPO / "scripts/demo", "s3://demo/run", "--minio").stdout
    assert "Killed MinIO in the middle of the save" in output
    assert "s3://demo/run/step-200: OK" in output
    assert "had not changed, and were not written" in output


def test_unchanged_files_are_copied_by_the_server(anywhere, deploy):
    deploy(anywhere)
    with Job(2) as job:
        job.tell("frozen", 7)
        job.save(anywhere, 1, 2, 3, 4)
        assert ask("show", anywhere / "step-4")["reused_bytes"] >= 4 << 20
        cli("rm", anywhere / "step-3")
        assert job.do("load", anywhere / "step-4") == "loaded"
