"""Strikes the requests of saves and loads with each fault that a network or a server can have."""

import itertools
import threading

import pytest
from fake_bucket import FakeBucket
from fault_proxy import RESET, LoopbackServer, Reply, refusal
from object_servers import SECRET, free_ports
from service import Job, ask, cli, eventually

import shardkeep


def is_commit(request):
    is_manifest = request.body.startswith(b"SHARDKEEP\r")
    return request.method == "PUT" and request.path.endswith("/.metadata") and is_manifest


def is_part(request):
    return "partNumber" in request.query


@pytest.mark.parametrize(
    "fault",
    [
        "internal_error",
        "slow_down",
        "error_in_a_200",
        "reset",
        "lost_reply",
        "cut_reply",
        "flipped_bit",
    ],
)
def test_the_first_try_of_every_request_may_fail(fault, minio, bucket, proxy, deploy):
    deploy(bucket)
    failed = set()

    def first_try(request):
        failed.symmetric_difference_update(
            [key := (request.method, request.target, request.headers.get("range"))]
        )
        return fault if key in failed else None

    proxy.choose = first_try
    with Job(2) as job:
        job.save(bucket, 1)
        assert job.do("load", bucket / "step-1") == "loaded"
    assert proxy.fired[fault] > 20
    cli("rm", bucket / "step-1")
    cli("gc", bucket)
    assert minio.uploads(bucket) == []


def test_a_straggler_is_sent_again(bucket, proxy, deploy):
    deploy(bucket)
    with Job(1) as job:
        job.save(bucket, 1)
        proxy.once("stall", is_part)
        job.save(bucket, 2)
        assert job.do("load", bucket / "step-2") == "loaded"
    assert proxy.fired["stall"] == 1


@pytest.mark.parametrize("overwrites", [False, True])
def test_a_commit_that_arrives_after_it_was_reported_as_failed_changes_nothing(
    overwrites, minio, bucket, proxy, deploy, monkeypatch
):
    monkeypatch.setenv("SHARDKEEP_STORAGE_PATIENCE", "0.3s")
    deploy(bucket)
    with Job(2) as job:
        job.tell("number", 7)
        job.save(bucket, *[1] * overwrites)
        job.tell("number", 8)
        # The first manifest is the commit's. The fence rewrites the one that is in place.
        proxy.choose = (
            lambda one: "hold"
            if is_commit(one) and (not proxy.held or one.body == proxy.held[0].body)
            else None
        )
        assert job.do("save", bucket / "step-1").startswith("UNAVAILABLE")
        assert {proxy.forward(request).status for request in proxy.held} == {412}
        assert job.do("read", bucket / "step-1").startswith("7" if overwrites else "NOT_FOUND")
    eventually(lambda: len(minio.objects(bucket)) == 1 + 2 * overwrites)


def test_a_commit_that_cannot_be_fenced_is_in_doubt_and_keeps_its_shards(
    bucket, proxy, deploy, monkeypatch
):
    monkeypatch.setenv("SHARDKEEP_STORAGE_PATIENCE", "0.3s")
    service = deploy(bucket)
    proxy.choose = lambda request: "hold" if is_commit(request) else RESET if proxy.held else None
    with Job(2) as job:
        assert job.do("save", bucket / "step-1").startswith("UNKNOWN")
        service.stop()
    proxy.choose = lambda request: None
    assert proxy.forward(proxy.held[0]).status == 200
    cli("verify", bucket / "step-1")


def test_of_two_jobs_that_save_to_one_place_one_wins_whole(bucket, proxy, deploy):
    deploy(bucket)
    waiting, second_has_come = [], threading.Event()

    def meet(request):
        """Keeps the first commit back until the other job's commit is on its way too."""
        if is_commit(request):
            waiting.append(request)
            second_has_come.wait(3) if len(waiting) == 1 else second_has_come.set()

    proxy.choose = meet
    with Job(2, "first") as first, Job(2, "second") as second:
        for number, job in enumerate((first, second)):
            job.tell("number", number)
            job.tell("save", bucket / "step-1")
        answers = [set(job.answers()) for job in (first, second)]
        winner = int(first.do("read", bucket / "step-1"))
    assert answers[winner] == {"saved"} and len(answers[1 - winner]) == 1


def test_the_uploads_of_killed_ranks_are_gone_after_gc(minio, bucket, proxy, deploy, monkeypatch):
    service = deploy(bucket)
    proxy.choose = lambda request: "stall" if is_part(request) else None
    with Job(2) as job:
        job.tell("save", bucket / "step-1")
        eventually(lambda: proxy.fired["stall"] >= 2)
        service.process.kill()
    monkeypatch.delenv("SHARDKEEP_ADDRESS")
    cli("gc", bucket)
    assert len(minio.uploads(bucket)) == 2, "a young save may still be under way"
    cli("gc", bucket, "--min-age", "0s")
    assert minio.uploads(bucket) == [] and minio.objects(bucket) == {}


def test_a_server_that_ignores_conditions_is_named_before_a_byte_is_written(point_at, deploy):
    with FakeBucket(is_google=False) as fake:
        point_at(fake.endpoint)
        deploy("s3://bucket")
        with Job(2) as job:
            answer = job.do("save", "s3://bucket/run/step-1")
        assert f"{fake.endpoint}/bucket ignores conditional writes" in answer
        assert fake.objects == {} and not any(map(is_part, fake.requests))


def test_a_wrong_bucket_key_or_endpoint_is_named(bucket, point_at, monkeypatch):
    def error(url=bucket, status=1):
        text = cli("latest", url, status=status).stderr
        assert SECRET not in text
        return text

    assert "NoSuchBucket" in error("s3://bukcet/run")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET + "-wrong")
    assert "SignatureDoesNotMatch" in error(status=5)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "nobody")
    assert "InvalidAccessKeyId" in error(status=5)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no AWS credentials were found" in error(status=5)
    # Were this patience applied, the command would outlast the limit of `cli`.
    monkeypatch.setenv("SHARDKEEP_STORAGE_PATIENCE", "1h")
    point_at(closed := f"http://127.0.0.1:{free_ports(1)[0]}")
    assert f"at {closed}: cannot connect" in error()
    for reply in (Reply(404, b"Not found"), Reply(200, b"<html/>", {"content-type": "text/html"})):
        with LoopbackServer(lambda _, reply=reply: reply) as web:
            point_at(web.endpoint)
            assert "is the endpoint right?" in error()
    point_at("ftp://127.0.0.1")
    assert "AWS_ENDPOINT_URL" in error()


def test_a_request_goes_to_the_region_that_the_server_names(bucket, proxy, minio, monkeypatch):
    minio.write(bucket / "file", b"")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    moved = refusal(301, "PermanentRedirect")._replace(headers={"x-amz-bucket-region": "us-east-1"})
    proxy.choose = (
        lambda request: moved if "eu-west-1" in request.headers["authorization"] else None
    )
    assert ask("ls", bucket)["checkpoints"] == []
    regions = [request.headers["authorization"].split("/")[2] for request in proxy.requests]
    assert [region for region, _ in itertools.groupby(regions)] == ["eu-west-1", "us-east-1"]


def test_listings_are_followed_over_many_pages(minio, bucket, deploy):
    deploy(bucket)
    with Job(1) as job:
        job.save(bucket, 1, 2)
    for number in range(1100):
        minio.write(bucket / f"step-1/!note-{number}", b"")
    assert [one["state"] for one in ask("ls", bucket)["checkpoints"]] == ["committed"] * 2
    cli("rm", bucket / "step-1")
    assert not any("shards" in name for name in minio.objects(bucket / "step-1"))


def test_a_score_that_cannot_be_read_protects_its_checkpoint(bucket, proxy, monkeypatch):
    for step in (1, 2, 3, 4):
        shardkeep.save({"step": step}, checkpoint_id=bucket / f"step-{step}", no_dist=True)
        cli("score", bucket / f"step-{step}", f"loss={step}")
    monkeypatch.setenv("SHARDKEEP_STORAGE_PATIENCE", "0")
    proxy.choose = lambda one: "slow_down" if "step-1/.shardkeep-score" in one.path else None
    cli("retention", bucket, "--keep-best", "1", "--metric", "loss")
    assert "cannot be read" in cli("gc", bucket).stdout
    assert "503" in cli("cp", bucket / "step-1", bucket / "copy/step-1", status=1).stderr
    assert [shardkeep.checkpoint_format(bucket / f"step-{n}") for n in (1, 3)] == [
        "shardkeep",
        None,
    ]


def test_the_first_request_of_a_process_may_stall(bucket, proxy):
    shardkeep.save({"a": 1}, checkpoint_id=bucket / "step-1", no_dist=True)
    proxy.once("stall", lambda request: True)
    assert cli("latest", bucket).stdout.strip() == bucket / "step-1"
    assert proxy.fired["stall"] == 1


def test_a_bucket_that_asks_for_md5_gets_it(bucket, proxy):
    asked = Reply(400, b"<Error><Code>InvalidRequest</Code><Message>Content-MD5</Message></Error>")
    proxy.choose = (
        lambda one: asked if one.method == "PUT" and "content-md5" not in one.headers else None
    )
    shardkeep.save({"a": 1}, checkpoint_id=bucket / "step-1", no_dist=True)
    assert shardkeep.read(bucket / "step-1") == {"a": 1}
