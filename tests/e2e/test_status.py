"""Tests what an operator learns from the commands, the RPCs, the metrics and the log."""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import subprocess

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from programs import BIN
from service import PIPES, Job, Service, ask, browse, cli, eventually


def in_flight():
    return [one for job in ask("status")["jobs"] for one in job["in_flight"]]


def channel_to(service):
    return grpc.insecure_channel(service.address, [("grpc.enable_http_proxy", 0)])


def test_status_answers_the_three_questions(root):
    assert "no job" in cli("status").stdout
    with Job(3, "llama") as job:
        job.save(root, 100)
        job.tell("save", root / "step-200", ranks=[0, 2])
        eventually(
            lambda: [t["ranks"] for one in in_flight() for t in one["tallies"]] == ["1", "0, 2"]
        )
        text = cli("status", f"{root}/").stdout
        assert re.search(rf"last commit +{root}/step-100, \S+ ago, 12.6 MB", text)
        assert re.search(rf"resumes from +{root}/step-100", text)
        assert f"save of {root}/step-200: gathering" in text
        assert re.search(rf"\n +1 +missing +{socket.gethostname()}", text)
        assert ask("status", "--job", "other")["jobs"] == ask("status", root.parent)["jobs"] == []

        assert "aborted the save" in cli("abort", "llama", "--reason", "stuck").stdout
        job.tell("save", root / "step-200", ranks=[1])
        assert all("an operator aborted it: stuck" in answer for answer in job.answers())
        assert "no attempt in flight" in cli("abort", "llama", status=1).stderr
        assert job.do("load", root / "step-100") == "loaded"

    load, failed, saved = ask("history", root)["attempts"]
    assert (load["kind"], load["done_bytes"]) == ("load", 3 * 4 << 20)
    assert (failed["state"], failed["code"], failed["step"]) == ("failed", "CANCELLED", 200)
    assert saved["total_bytes"] == ask("latest", root)["total_bytes"]
    assert sum(saved["phase_seconds"].values()) == pytest.approx(saved["seconds"])
    assert all(saved["phase_seconds"].values())
    assert ask("history", "--limit", "2")["attempts"] == [load, failed]
    assert "CANCELLED: save of" in cli("history").stdout


def test_metrics_and_the_log_follow_the_attempts(service, root):
    with Job(1, 'a"b') as job:
        job.save(root, 7, 8)
        assert "NOT_FOUND" in job.do("load", root / "none\x1b[2J")
    metrics = service.metrics()
    assert metrics['shardkeep_attempts_total{kind="save",outcome="succeeded"}'] == 2
    assert metrics['shardkeep_failures_total{code="NOT_FOUND",kind="load"}'] == 1
    assert metrics['shardkeep_phase_seconds_count{kind="save",phase="moving"}'] == 2
    assert metrics['shardkeep_bytes_total{kind="save"}'] == 2 * ask("latest", root)["total_bytes"]
    assert metrics['shardkeep_last_commit_step{training_job="a\\"b"}'] == 8
    assert "\x1b" not in cli("status").stdout + cli("history").stdout

    age = 'shardkeep_last_commit_age_seconds{training_job="a\\"b"}'
    service.stop()
    service.start()
    assert service.metrics()[age] > metrics[age] > 0
    records = [json.loads(line) for line in service.log.read_text().splitlines()]
    attempts = sorted(
        (r for r in records if r["event"] == "attempt"), key=lambda r: r["details"]["number"]
    )
    assert [(r["level"], r["details"]["step"]) for r in attempts] == [
        ("info", 7),
        ("info", 8),
        ("warning", None),
    ]


def test_watch_goes_on_through_a_restart(service, root):
    command = [BIN / "shardkeep", "status", "--watch", "--json", "--interval", "100ms"]
    with subprocess.Popen(command, **PIPES) as watch, Job(1) as job:
        try:
            assert json.loads(watch.stdout.readline())["jobs"] == []
            service.stop()
            service.start()
            job.save(root, 5)
            updates = (json.loads(line) for line in watch.stdout)
            seen = next(
                update for update in updates if update["jobs"] and update["jobs"][0]["last_commit"]
            )
            assert seen["runs"][0]["latest"]["step"] == 5
        finally:
            watch.kill()


def test_reflection_is_enough_to_call_it(service, root):
    with Job(1) as job, channel_to(service) as channel:
        job.save(root, 1, 2, 3)
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        assert pool.FindServiceByName("grpc.health.v1.Health").FindMethodByName("Check")
        method = pool.FindServiceByName("shardkeep.v1.Operator").FindMethodByName("ListCheckpoints")
        request, reply = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        call = channel.unary_unary(
            "/shardkeep.v1.Operator/ListCheckpoints", request.SerializeToString, reply.FromString
        )
        first = call(request(run=str(root), page={"size": 2}))
        second = call(request(run=str(root), page={"token": first.next_page_token}))
        assert [[one.step for one in page.checkpoints] for page in (first, second)] == [[1, 2], [3]]
        assert second.next_page_token == ""
        with pytest.raises(grpc.RpcError, match="malformed"):
            channel.unary_unary("/shardkeep.v1.Coordinator/Step")(b"\xff\xff")


def test_request_save_reaches_all_ranks_at_one_step(service):
    assert "should_save" in cli("request-save", "job", status=1).stderr
    with Job(3) as job:
        assert [job.do("step", step) for step in range(1, 6)] == ["go on"] * 5
        promise = ask("request-save", "job")
        assert ask("status")["jobs"][0]["save_requested"]
        saved = [step for step in range(6, 100) if job.do("step", step) == "save"]
        assert len(saved) == 1 and saved[0] <= promise["step"] + promise["within_steps"]
        job.ranks[2].terminate()
        assert [job.do("step", step) for step in range(100, 200)].count("save") == 1


def test_sigterm_lets_a_save_in_flight_finish(service, root):
    with Job(2) as job, channel_to(service) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        assert (
            check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.SERVING
        )
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            check(health_pb2.HealthCheckRequest(service="other"))
        assert service.get("readyz")[0] == 200
        job.tell("save", root / "step-1", ranks=[0])
        eventually(in_flight)
        service.process.terminate()
        eventually(lambda: service.get("readyz")[0] == 503)
        assert service.get("healthz")[0] == 200 and ask("status")["draining"]
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert check(health_pb2.HealthCheckRequest()).status == 2
        job.tell("save", root / "step-1", ranks=[1])
        assert job.answers() == ["saved", "saved"]
        assert service.process.wait(timeout=60) == 0


@pytest.mark.parametrize("cause", ["signal", "request"])
def test_the_drain_waits_for_a_save_that_is_due(service, root, cause):
    with Job(2) as job:
        job.do("step", 0)
        job.ranks[1].terminate() if cause == "signal" else cli("request-save", "job")
        service.process.terminate()
        eventually(lambda: service.get("readyz")[0] == 503)
        job.save(root, next(step for step in range(1, 99) if job.do("step", step) == "save"))
        assert service.process.wait(timeout=60) == 0
        assert "still in flight" not in service.log.read_text()


def test_a_rank_that_freezes_between_saves_is_named(service):
    with Job(3, "llama") as job:
        job.do("step", 1)
        job.ranks[1].send_signal(signal.SIGSTOP)
        assert eventually(lambda: ask("status", "llama")["jobs"][0]["absent"])[0]["rank"] == 1
        assert re.search(rf"\n +1 +silent +{socket.gethostname()}", cli("status").stdout)
        assert service.metrics()['shardkeep_lagging_rank{training_job="llama"}'] == 1
        with browse(service.url) as page:
            page.wait_for_selector(".badge:text('rank 1 is silent')")


def test_rank_0_says_that_it_is_waiting(service, capfd):
    service.stop()
    with Job(1):
        eventually(
            lambda: f"waiting for the coordinator at {service.address}" in capfd.readouterr().err
        )


def test_the_drain_is_bounded_and_the_save_goes_on_under_the_next(tmp_path):
    service = Service(tmp_path, "--drain-seconds", "0.3")
    with service, Job(2, SHARDKEEP_ADDRESS=service.address) as job:
        job.tell("save", service.root / "step-1", ranks=[0])
        job.tell("freeze", service.root / "step-1", ranks=[1])
        os.waitpid(job.ranks[1].pid, os.WUNTRACED)
        service.stop()
        assert "still in flight" in service.log.read_text()
        service.start()
        job.ranks[1].send_signal(signal.SIGCONT)
        assert job.answers() == ["saved", "saved"]


def test_no_coordinator_has_its_own_exit_code_and_the_folder_still_answers(service, root):
    with Job(1) as job:
        job.save(root, 1)
    service.stop()
    errors = cli("status", root, status=4).stderr
    assert f"no coordinator answered at {service.address}" in errors
    assert f"would resume from {root}/step-1" in errors
    for words in (["history"], ["abort", "job"], ["scan"], ["status", "--watch"], ["gc", root]):
        cli(*words, status=4)
    assert "its run is the folder above" in cli("status", root / "step-1", status=1).stderr
    cli("status", "", status=2)


def test_the_probes_answer_beside_thousands_of_connections(service):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    host, port = service.address.split(":")
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(1500):
            stack.enter_context(socket.create_connection((host, port)))
        eventually(lambda: len(os.listdir(f"/proc/{service.process.pid}/fd")) > 1500)
        assert service.get("healthz") == (200, "ok\n")
