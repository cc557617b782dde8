"""The files in deploy/, and what their tests share."""

import contextlib
import os
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import yaml
from programs import REPO, run

DEPLOY = REPO / "deploy"
VENV = Path(sys.executable).parent
PROMTOOL = VENV / "promtool"
DOCKERFILE = DEPLOY / "docker/Dockerfile"
SHARED = DEPLOY / "kubernetes/shared.yaml"
SIDECAR = DEPLOY / "kubernetes/sidecar.yaml"
SBATCH = DEPLOY / "slurm/train.sbatch"
UNIT = DEPLOY / "systemd/shardkeepd.service"
ALERTS = DEPLOY / "prometheus/alerts.yml"
DASHBOARD = DEPLOY / "grafana/dashboard.json"
MANUAL = REPO / "docs/how-to/deploy.md"


def spoiled(path, old, new):
    text = path.read_text()
    assert old in text
    return text.replace(old, new)


def family(pid):
    """A process and its descendants, parents first."""
    members = [pid]
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for child in listing.read_text().split():
                members += family(int(child))
    return members


def send(signal_number, pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal_number)


@contextlib.contextmanager
def started(*command, **options):
    with subprocess.Popen([str(word) for word in command], text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                send(signal.SIGKILL, family(process.pid))


def fetch(url, token=None):
    request = urllib.request.Request(url)
    if token:
        request.add_header("Authorization", f"Bearer {token}")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=30) as response:
        return response.read().decode()


def shellcheck(script, status=0):
    return run("shellcheck", "-", input=script, status=status).stdout


def named(name, ancestor):
    pids = []
    for pid in family(ancestor):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == name:
                pids.append(pid)
    return pids


def pod_of(text):
    return list(yaml.safe_load_all(text))[-1]["spec"]["template"]["spec"]


def containers_of(pod):
    return pod.get("initContainers", []) + pod["containers"]


def coordinator_of(pod):
    return next(one for one in containers_of(pod) if one["name"] == "shardkeepd")
