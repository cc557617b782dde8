"""Tests TLS, tokens and the confinement to the coordinator's roots."""

import base64
import json
import os
import ssl
import urllib.error

import pytest
from programs import BIN, in_own_network, run
from service import Job, Service, ask, cli, make_credentials, tls_context


@pytest.fixture
def flags(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDKEEP_TLS_CA", str(tmp_path / "ca.pem"))
    return make_credentials(tmp_path)


@pytest.fixture
def guarded(tmp_path, flags, monkeypatch):
    with Service(tmp_path, *flags) as service:
        monkeypatch.setenv("SHARDKEEP_ADDRESS", service.address)
        yield service


def test_each_token_has_its_rights_and_none_is_logged(guarded, tmp_path):
    (tmp_path / "wrong").write_text("x" * 32)
    write, read, wrong = (["--token-file", tmp_path / name] for name in ("write", "read", "wrong"))
    folder, saved = guarded.root, guarded.root / "step-1"
    for name, answer in {
        "write": "saved",
        "read": "PERMISSION_DENIED",
        "wrong": "UNAUTHENTICATED",
    }.items():
        with Job(1, SHARDKEEP_TOKEN_FILE=str(tmp_path / name)) as job:
            assert job.do("save", saved).startswith(answer)
            assert job.do("step", 1).startswith(answer.replace("saved", "go on"))
    looks = [["status"], ["history"], ["latest", folder], ["gc", folder, "-n"], ["rm", saved, "-n"]]
    changes = [
        ["abort", "job"],
        ["request-save", "job"],
        ["pin", saved],
        ["unpin", saved],
        ["scan"],
    ]
    changes += [["rm", saved], ["gc", folder], ["retention", folder, "--keep-last", "1"]]
    for words in [*looks, *changes, ["status", "--watch"]]:
        assert "missing or wrong" in cli(*words, *wrong, status=5).stderr
    cli("status", status=5)
    for words in looks:
        cli(*words, *read)
    for words in changes:
        assert "read-only" in cli(*words, *read, status=5).stderr
    assert os.listdir(folder) == ["step-1"]
    cli("rm", saved, *write)
    for name in ("write", "read", "wrong"):
        assert (tmp_path / name).read_text().strip() not in guarded.log.read_text()


def test_the_tokens_guard_the_page_but_not_the_probes(guarded, tmp_path):
    tls = tls_context(tmp_path)
    write, read = ((tmp_path / name).read_text().strip() for name in ("write", "read"))
    routes = ["", "main.js", "metrics", "api/status", "api/runs", "api/history"]
    for route in routes:
        codes = [
            guarded.get(route, token, tls)[0]
            for token in (None, read[:-1], read + "0", read, write)
        ]
        assert codes == [401, 401, 401, 200, 200]
    assert guarded.metrics(token=read, tls=tls)["shardkeep_refused_requests_total"] == 3 * len(
        routes
    )
    login = base64.b64encode(f"anyone:{read}".encode()).decode()
    assert guarded.get("", tls=tls, Authorization=f"Basic {login}")[0] == 200
    assert guarded.get("api/status", write, tls, method="POST")[0] == 405
    assert guarded.get("healthz", tls=tls)[0] == guarded.get("readyz", tls=tls)[0] == 200


def test_the_coordinators_certificate_is_checked(guarded, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDKEEP_TOKEN_FILE", str(tmp_path / "read"))
    cli("status", "--tls-server-name", "coordinator.test")
    cli("status", "--tls-server-name", "other.test", status=4)
    assert "stranger.pem" in cli("status", "--tls-ca", tmp_path / "stranger.pem", status=4).stderr
    assert "not a PEM certificate" in cli("status", "--tls-ca", tmp_path / "read", status=1).stderr
    monkeypatch.delenv("SHARDKEEP_TLS_CA")
    assert "SHARDKEEP_TLS_CA" in cli("status", status=4).stderr
    assert all(json.loads(line) for line in guarded.log.read_text().splitlines())


def test_mutual_tls_admits_only_the_authoritys_clients(tmp_path, flags, monkeypatch):
    def identity(cert, key=None):
        return [
            "--tls-cert",
            tmp_path / f"{cert}.pem",
            "--tls-key",
            tmp_path / f"{key or cert}.key",
        ]

    with Service(tmp_path, *flags[:4], "--tls-client-ca", tmp_path / "ca.pem") as service:
        monkeypatch.setenv("SHARDKEEP_ADDRESS", service.address)
        files = {
            "SHARDKEEP_TLS_CERT": f"{tmp_path}/client.pem",
            "SHARDKEEP_TLS_KEY": f"{tmp_path}/client.key",
        }
        with Job(2, **files) as job:
            job.save(service.root, 1)
        assert ask("status", *identity("client"))["jobs"][0]["last_commit"]["step"] == 1
        assert "SHARDKEEP_TLS_CERT" in cli("status", status=4).stderr
        cli("status", *identity("stranger"), status=4)
        assert "key" in cli("status", *identity("client", "stranger"), status=1).stderr
        assert service.get("metrics", tls=tls_context(tmp_path, "client"))[0] == 200
        assert service.get("metrics", tls=tls_context(tmp_path))[0] == 403
        assert service.get("readyz", tls=tls_context(tmp_path))[0] == 200
        with pytest.raises((ssl.SSLError, urllib.error.URLError, ConnectionError)):
            service.get("metrics", tls=tls_context(tmp_path, "stranger"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--listen 0.0.0.0:0", "not a loopback address"),
        ("--http [::]:0", "--http: :: is not a loopback address"),
        ("--listen 0.0.0.0:0 --tls-cert server.pem --tls-key server.key", "not a loopback"),
        ("--read-token-file read", "needs --token-file"),
        ("--token-file read --read-token-file read", "same token"),
        ("--tls-cert server.pem", "go together"),
        ("--tls-client-ca ca.pem", "needs --tls-cert"),
        ("--tls-cert server.pem --tls-key client.key", "not the certificate's key"),
        ("--tls-cert server.key --tls-key server.key", "not a PEM certificate"),
        ("--tls-cert none --tls-key server.key", "No such file"),
    ],
)
def test_it_refuses_to_start_unprotected(tmp_path, flags, words, cause):
    # The coordinator runs in a network of its own, in case it does start.
    command = in_own_network(BIN / "shardkeepd", "--catalog", "c", "--root", ".", *words.split())
    assert cause in run(*command, cwd=tmp_path, status=1).stderr


def test_an_empty_name_turns_no_protection_off(tmp_path):
    flags = ["--listen", "127.0.0.1:0", "--catalog", "c", "--root", ".", "--token-file", ""]
    assert "empty" in run(BIN / "shardkeepd", *flags, cwd=tmp_path, status=2).stderr


def test_a_page_with_no_token_is_served_only_as_localhost(service):
    assert service.get("api/status", Host="localhost:8000")[0] == 200
    assert service.get("api/status", Host="rebound.test:8000")[0] == 403
    assert service.get("api/ranks?number=x")[0] == service.get("api/status?job=%ff")[0] == 400


@pytest.mark.parametrize("ranges", ["-99999", "5-1", "99999-", "0-1,-99999", "9" * 40 + "-"])
def test_odd_ranges_do_not_end_it(service, ranges):
    assert service.get("healthz", Range=f"bytes={ranges}")[0] in (200, 206, 416)
    assert service.get("healthz") == (200, "ok\n")


def test_no_request_reaches_outside_the_root(service, tmp_path):
    outside, run_folder = tmp_path / "root-not", service.root / "run"
    with Job(1) as job:
        job.save(run_folder, 1, 2)
        run_folder.rename(outside)
        before = sorted(outside.rglob("*"))
        (service.root / "out").symlink_to(outside)
        run_folder.mkdir()
        (run_folder / "step-1").symlink_to(outside / "step-1")
        for way in (outside, service.root / "out", service.root / "../root-not"):
            for words in (["status"], ["latest"], ["gc"], ["scan"], ["retention", "--keep-last=1"]):
                assert "outside the coordinator's roots" in cli(*words, way, status=5).stderr
            for verb in ("pin", "unpin", "rm"):
                cli(verb, way / "step-1", status=5)
            assert job.do("load", way / "step-1").startswith("PERMISSION_DENIED")
            assert service.get(f"api/checkpoints?run={way}")[0] == 403
        cli("rm", run_folder / "step-1", status=5)
        (run_folder / ".shardkeep-retention").symlink_to(outside / "planted")
        cli("retention", run_folder, "--keep-last=1")
        job.save(run_folder, 3)
        cli("gc", run_folder, "--min-age=0")
    assert [one["path"] for one in ask("scan")["runs"]] == [str(run_folder)]
    assert sorted(outside.rglob("*")) == before
