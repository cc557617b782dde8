"""One job sends what it can to exhaust a real coordinator's memory, while another saves."""

import re
from pathlib import Path

import grpc
import pytest
from service import Job, Service

MIB = 1 << 20
JOB_MEMORY_MIB = 64
EMPTY_PLAN_FINGERPRINT = bytes.fromhex("99aa06d3014798d86001c324468d497f")


def number(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def encode(*fields):
    """Encodes a protobuf message from the values of its fields 1, 2, ... None omits a field."""
    return b"".join(
        number(8 * tag) + number(value)
        if isinstance(value, int)
        else number(8 * tag + 2) + number(len(value)) + value
        for tag, value in enumerate(fields, 1)
        if value is not None
    )


def request(root, launch, rank=0, tables=None, report=None):
    caller = encode(encode(b"greedy", launch.encode(), 1), rank)
    task = encode(1 << 18, bytes(root / "abuse"), b"", None, 600_000, 600_000)
    plan = encode(EMPTY_PLAN_FINGERPRINT, b"", tables) if report is None else None
    return encode(caller, task, None, None, plan, report)


def peak_mib(service):
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


@pytest.fixture
def service(tmp_path, monkeypatch):
    with Service(tmp_path, "--job-memory", f"{JOB_MEMORY_MIB}MiB") as running:
        monkeypatch.setenv("SHARDKEEP_ADDRESS", running.address)
        yield running


@pytest.fixture
def step(service):
    with grpc.insecure_channel(service.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel.unary_unary("/shardkeep.v1.Coordinator/Step")


def test_a_small_request_that_would_parse_into_gigabytes_is_refused_unparsed(service, root, step):
    empty_messages = encode(None, b"") * (16 * MIB)
    assert b"exceed the limit" in step(request(root, "table", tables=empty_messages))
    unknown_groups = b"\x7b\x7c" * (16 * MIB)
    for report in (empty_messages, unknown_groups):
        with pytest.raises(grpc.RpcError, match="memory for the request exceed the limit"):
            step(request(root, "report", report=report))
    assert peak_mib(service) < 250
    with Job(2) as job:
        job.save(root, 1)


def test_a_request_past_the_size_limit_is_refused(service, root, step):
    with pytest.raises(grpc.RpcError) as refusal:
        step(request(root, "large", tables=bytes(256 * MIB)))
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    with Job(2) as job:
        job.save(root, 1)


def test_calls_that_wait_hold_no_more_than_their_jobs_share(service, root, step):
    # Each rank sends a sound plan with 4 MB of table, and waits for ranks that never come.
    row = encode(None, encode(encode(encode(b"n" * 1000))))
    table = encode(encode(3)) + row * 4000
    calls = []
    with Job(2) as job:
        for rank in range(200):
            calls.append(step.future(request(root, f"launch-{rank // 20}", rank, table)))
            if rank % 5 == 4:
                job.save(root, rank // 100)
    assert b"--job-memory" in calls[0].result(timeout=100)
    # The coordinator was sent 800 MB. Besides the job's share, its memory holds its own code and
    # the requests that are just arriving.
    assert peak_mib(service) < 3 * JOB_MEMORY_MIB
