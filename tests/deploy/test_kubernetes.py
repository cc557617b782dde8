"""Tests the manifests. Each checker is also given a spoiled file, on which it must fail."""

import contextlib
import json
import re
import socket
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from deployment import (
    SHARED,
    SIDECAR,
    containers_of,
    coordinator_of,
    fetch,
    named,
    pod_of,
    spoiled,
    started,
)
from service import eventually


@pytest.mark.parametrize("version", ["1.29", "1.37"])
@pytest.mark.parametrize("path", [SHARED, SIDECAR], ids=lambda path: path.name)
def test_the_manifests_fit_the_strict_schemas(path, version):
    def versions_passed(text):
        resources = yaml.safe_load_all(text)
        return {kubernetes_validate.validate(one, version, strict=True) for one in resources}

    assert versions_passed(path.read_text()) == {version}
    with pytest.raises(kubernetes_validate.ValidationError, match="livelinessProbe"):
        versions_passed(spoiled(path, "livenessProbe", "livelinessProbe"))


def check_references(text):
    """Checks that the parts of a manifest agree with each other, which a schema cannot do."""
    *services, workload = yaml.safe_load_all(text)
    pod, coordinator = pod_of(text), coordinator_of(pod_of(text))
    flags = dict(flag.split("=") for flag in coordinator["args"])
    ports = {port["name"]: port["containerPort"] for port in coordinator["ports"]}
    for name, flag in [("grpc", "--listen"), ("http", "--http")]:
        assert flags[flag] == f"0.0.0.0:{ports[name]}", "port"
    for service in services:
        for port in service["spec"].get("ports", []):
            assert ports[port["targetPort"]] == port["port"], "port"

    volumes = {volume["name"] for volume in pod["volumes"]}
    volumes |= {one["metadata"]["name"] for one in workload["spec"].get("volumeClaimTemplates", [])}
    for container in containers_of(pod):
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        assert set(mounts) <= volumes, "volume"
        assert mounts["checkpoints"] == flags["--root"], "root"
    assert int(flags["--drain-seconds"]) < pod["terminationGracePeriodSeconds"], "grace"


@pytest.mark.parametrize("path", [SHARED, SIDECAR], ids=lambda path: path.name)
def test_the_parts_of_a_manifest_agree(path):
    check_references(path.read_text())
    for old, new, complaint in [
        ("containerPort: 7421", "containerPort: 8080", "port"),
        ("{name: tokens,", "{name: token,", "volume"),
        ("--root=/ckpt", "--root=/data", "root"),
        ("--drain-seconds=20", "--drain-seconds=600", "grace"),
    ]:
        with pytest.raises(AssertionError, match=f"^{complaint}"):
            check_references(spoiled(path, old, new))


def local_coordinator(path, folder):
    """Adapts the manifest's container to mounts under `folder` and free ports on loopback."""
    container = coordinator_of(pod_of(path.read_text()))
    text = json.dumps(container).replace("0.0.0.0", "127.0.0.1")
    for mount in (mount["mountPath"] for mount in container["volumeMounts"]):
        Path(f"{folder}{mount}").mkdir(parents=True)
        text = text.replace(f"={mount}", f"=FOLDER{mount}")
    for name in ("token", "read-token"):
        (folder / "etc/shardkeep" / name).write_text(f"the-{name}")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = {"7420": a.getsockname()[1], "7421": b.getsockname()[1], "FOLDER": folder}
    return json.loads(re.sub("|".join(ports), lambda match: str(ports[match[0]]), text))


def passed_probes(container):
    def passes(probe):
        if "exec" in probe:
            return subprocess.run(probe["exec"]["command"], capture_output=True).returncode == 0
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        with contextlib.suppress(OSError):
            fetch(f"http://127.0.0.1:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}")
            return True
        return False

    return sum(passes(container[f"{kind}Probe"]) for kind in ("startup", "readiness", "liveness"))


@pytest.mark.parametrize("path", [SHARED, SIDECAR], ids=lambda path: path.name)
def test_a_container_passes_its_probes_while_it_runs(path, tmp_path, monkeypatch, programs_on_path):
    monkeypatch.setenv("JOB_COMPLETION_INDEX", "0")
    container = local_coordinator(path, tmp_path)
    assert passed_probes(container) == 0
    with started(*container.get("command", ["shardkeepd"]), *container["args"]) as process:
        eventually(lambda: passed_probes(container) == 3, 30)
        process.terminate()
        assert process.wait(timeout=30) == 0


def test_the_sidecar_of_another_index_idles(tmp_path, monkeypatch, programs_on_path):
    monkeypatch.setenv("JOB_COMPLETION_INDEX", "1")
    container = local_coordinator(SIDECAR, tmp_path)
    with started(*container["command"], *container["args"]) as process:
        eventually(lambda: named("sleep", process.pid), 30)
        assert not named("shardkeepd", process.pid)
        assert passed_probes(container) == 3
        process.terminate()
        assert process.wait(timeout=30) == 0
