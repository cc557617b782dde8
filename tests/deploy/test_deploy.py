"""The files in deploy/, under their own checkers and against the real programs.

scripts/checkers installs the checkers. Each check is also given a spoiled file, and must fail.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import dockerfile
import kubernetes_validate
import pytest
import yaml
from programs import BIN, REPO, in_own_network, run, run_ranks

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
MANUAL = REPO / "docs/deploy.md"


def spoiled(path, old, new):
    text = path.read_text()
    assert old in text
    return text.replace(old, new)


def eventually(condition, timeout_s=100):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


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


@pytest.fixture
def programs_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{VENV}:{os.environ['PATH']}")


# Flags and variables


def flags_given(text, program):
    """Those after the program's name on one logical line."""
    lines = re.findall(rf"(?:^|[\s/'`]){program} ([^\n`|]*)", text.replace("\\\n", " "))
    return {flag for line in lines for flag in re.findall(r"(?<!\S)--[\w-]+", line)}


def flags_known(*command):
    return set(re.findall(r"--[\w-]+", run(*command, "--help").stdout))


@pytest.mark.parametrize("path", [SHARED, SIDECAR, SBATCH, UNIT], ids=lambda path: path.name)
def test_the_flags_of_shardkeepd_exist(path):
    def unknown(text):
        if path.suffix == ".yaml":
            text = shlex.join(["shardkeepd", *coordinator_of(pod_of(text))["args"]])
        return flags_given(text, "shardkeepd") - flags_known(BIN / "shardkeepd")

    assert unknown(path.read_text()) == set()
    assert unknown(spoiled(path, "--drain-seconds", "--drain")) == {"--drain"}


@pytest.mark.parametrize("path", [SBATCH, MANUAL], ids=lambda path: path.name)
def test_the_commands_of_shardkeep_exist(path):
    commands = re.findall(r"^  ([a-z-]+) ", run(BIN / "shardkeep", "--help").stdout, re.M)

    def unknown(text):
        names = set()
        for command in re.findall(r"(?:^|['`]|-- )shardkeep ([a-z-]+)", text, re.M):
            if command in commands:
                given = flags_given(text, f"shardkeep {command}")
                names |= given - flags_known(BIN / "shardkeep", command)
            else:
                names.add(command)
        return names

    assert unknown(path.read_text()) == set()
    assert unknown(spoiled(path, "request-save", "save-now")) == {"save-now"}
    assert unknown(spoiled(path, "request-save", "request-save --soon")) == {"--soon"}


def test_the_variables_are_read_by_the_sources():
    sources = [
        path.read_text()
        for folder in ("client", "common", "server")
        for path in (REPO / folder).rglob("*")
        if path.suffix in (".cc", ".h", ".py")
    ]
    known = set(re.findall(r'"(SHARDKEEP_\w+)"', "".join(sources)))

    def unknown(text):
        return set(re.findall(r"\bSHARDKEEP_\w+", text)) - known

    for path in [MANUAL, *DEPLOY.glob("*/*")]:
        assert unknown(path.read_text()) == set(), path
    assert unknown(spoiled(SIDECAR, "_ADDRESS", "_ADDR")) == {"SHARDKEEP_ADDR"}


# Docker


def shellcheck(script, status=0):
    return run("shellcheck", "-", input=script, status=status).stdout


def check_dockerfile(text):
    steps = dockerfile.parse_string(text)
    stages = [i for i, step in enumerate(steps) if step.cmd == "FROM"]
    assert len(stages) > 1, "one stage"
    last = {step.cmd: step for step in steps[stages[-1] :]}
    # Kubernetes can prove runAsNonRoot only for a number.
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", last["USER"].value[0]), "root"
    assert last["ENTRYPOINT"].json, "a shell would keep SIGTERM from it"
    shellcheck("\n".join(["#!/bin/sh", *(step.value[0] for step in steps if step.cmd == "RUN")]))


def test_the_dockerfile_parses_and_drops_root():
    check_dockerfile(DOCKERFILE.read_text())
    for old, new, complaint in [
        ("USER 10001:10001", "USER root", "root"),
        ('["shardkeepd"]', "shardkeepd", "SIGTERM"),
        ('"$(nproc)"', '"$(nproc"', "SC1073"),
        ("ENV SHARDKEEP_LISTEN=0.0.0.0:7420", "ENV A=b c", "Syntax error"),
    ]:
        with pytest.raises((AssertionError, dockerfile.GoParseError), match=complaint):
            check_dockerfile(spoiled(DOCKERFILE, old, new))


def test_the_build_context_is_enough_to_configure(tmp_path):
    for name in re.findall(r"^!(.*)", (REPO / ".dockerignore").read_text(), re.M):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to((REPO / name).resolve(strict=True))
    configure = shlex.split(re.search(r"cmake -S [^\\]*", DOCKERFILE.read_text())[0])
    run(*configure, cwd=tmp_path)
    targets = re.search(r'ninja .*" ([^\\]*)', DOCKERFILE.read_text())[1].split()
    generated = (tmp_path / "build/build.ninja").read_text()
    assert targets and all(f"\nbuild {target}: phony" in generated for target in targets)
    (tmp_path / "proto").unlink()
    assert "proto" in run(*configure, cwd=tmp_path, status=1).stderr


def test_the_runtime_packages_hold_every_linked_library():
    programs = [BIN / "shardkeepd", BIN / "shardkeep"]
    needed = set(re.findall(r"NEEDED +(\S+)", run("objdump", "-p", *programs).stdout))

    # A dependency may be a name that another package provides.
    installed = run("dpkg-query", "--show", "--showformat=${binary:Package} ${Provides}\n").stdout

    def lacking(*linked):
        depends = run(DEPLOY / "docker/runtime-packages", *linked).stdout
        names = set(re.findall(r"(?:^|, )([\w.+-]+)", depends))
        rows = [re.split(r"[ ,:]", line) for line in installed.splitlines()]
        packages = [row[0] for row in rows if names & set(row)]
        files = run("dpkg-query", "--listfiles", *packages).stdout
        return needed - {Path(file).name for file in files.splitlines()}

    assert lacking(*programs) == set()
    assert any("rocksdb" in name for name in lacking(shutil.which("true")))


# Kubernetes


def pod_of(text):
    return list(yaml.safe_load_all(text))[-1]["spec"]["template"]["spec"]


def containers_of(pod):
    return pod.get("initContainers", []) + pod["containers"]


def coordinator_of(pod):
    return next(one for one in containers_of(pod) if one["name"] == "shardkeepd")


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
    """What a schema cannot see."""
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
    """The manifest's container, with its mounts under `folder` and free ports on loopback."""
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


def named(name, ancestor):
    pids = []
    for pid in family(ancestor):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == name:
                pids.append(pid)
    return pids


# systemd


def test_systemd_accepts_the_unit_and_finds_it_confined(tmp_path):
    def analyze(text, *command):
        unit = tmp_path / UNIT.name
        unit.write_text(text.replace("/usr/local/bin", str(BIN)))
        done = subprocess.run(["systemd-analyze", *command, unit], capture_output=True, text=True)
        return done.returncode, done.stderr

    # An unknown key draws only a warning.
    verify = ["verify", "--recursive-errors=no"]
    assert analyze(UNIT.read_text(), *verify) == (0, "")
    assert "Restarts" in analyze(spoiled(UNIT, "Restart=", "Restarts="), *verify)[1]

    security = ["security", "--offline=true", "--threshold=25"]
    assert analyze(UNIT.read_text(), *security)[0] == 0
    assert analyze(spoiled(UNIT, "CapabilityBoundingSet=\n", ""), *security)[0] == 1


# Slurm

TRAINER = """
import pathlib, sys, time
import torch, torch.distributed as dist
import shardkeep

run = pathlib.Path(sys.argv[1])
dist.init_process_group("gloo")
for step in range(1, 2000):
    if shardkeep.should_save(step):
        reason = "preempted" if shardkeep.preempted() else "requested"
        shardkeep.save({"w": torch.ones(4)}, checkpoint_id=run / f"{reason}-{step}")
        (run.parent / f"{reason}.{dist.get_rank()}").touch()
        if shardkeep.preempted():
            break
    if step == 10:
        (run.parent / f"training.{dist.get_rank()}").touch()
    time.sleep(0.05)
dist.destroy_process_group()
"""

# Like the real one, it stays until its tasks have ended.
SRUN = """
trap '' TERM
while [[ $1 == --* ]]; do shift; done
for node in 0 1; do
  SLURM_NODEID=$node env --default-signal=TERM "$@" &
  tasks+=($!)
done
for task in "${tasks[@]}"; do wait "$task" || status=$?; done
exit "${status:-0}"
"""


@pytest.fixture
def slurm(tmp_path, monkeypatch, programs_on_path):
    """Returns a function that adds a stand-in. The two nodes are both loopback."""
    for name in ("bin", "scratch"):
        (tmp_path / name).mkdir()

    def stand_in(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    stand_in("scontrol", "printf '127.0.0.1\\n127.0.0.2\\n'")
    stand_in("srun", SRUN)
    for name, value in {
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "TMPDIR": tmp_path / "scratch",
        "GLOO_SOCKET_IFNAME": "lo",
        "RANKS_PER_NODE": 1,
        "SLURM_JOB_ID": 42,
        "SLURM_JOB_NAME": "lm",
        "SLURM_JOB_NODELIST": "node[1-2]",
        "SLURM_JOB_NUM_NODES": 2,
    }.items():
        monkeypatch.setenv(name, str(value))
    return stand_in


@pytest.mark.parametrize(
    "path", [SBATCH, DEPLOY / "docker/runtime-packages"], ids=lambda path: path.name
)
def test_shellcheck_accepts_the_scripts(path):
    assert shellcheck(path.read_text()) == ""
    assert "SC2086" in shellcheck(path.read_text() + "\ncat $1\n", status=1)


def test_a_slurm_job_saves_at_the_warning_and_again_when_terminated(slurm, tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    run_dir = tmp_path / "my run"

    def both_ranks(event):
        assert job.poll() is None or event == "preempted"
        return len(list(tmp_path.glob(f"{event}.*"))) == 2

    with started(*in_own_network(SBATCH, run_dir, tmp_path / "train.py", run_dir)) as job:
        eventually(lambda: both_ranks("training"))
        assert (run_dir / ".token-42").stat().st_mode & 0o777 == 0o600
        job.send_signal(signal.SIGUSR1)
        eventually(lambda: both_ranks("requested"))

        # The worst order: the coordinator is gone before any rank hears.
        (first,) = named("shardkeepd", job.pid)
        others = [pid for pid in family(job.pid) if pid != first]
        send(signal.SIGTERM, [first])
        eventually(lambda: first not in family(job.pid))
        send(signal.SIGTERM, others)
        job.wait(timeout=100)

    assert both_ranks("preempted")
    for reason in ("requested", "preempted"):
        (checkpoint,) = run_dir.glob(f"{reason}-*")
        assert "OK" in run(BIN / "shardkeep", "verify", checkpoint).stdout


def test_a_slurm_job_passes_on_its_status_and_leaves_nothing(slurm, tmp_path):
    slurm("torchrun", 'echo "node $*"; exit 7')
    # `run` would not return while a coordinator held its pipes.
    output = run(*in_own_network(SBATCH, tmp_path / "run", "train.py"), status=7).stdout
    assert sorted(re.findall(r"^node (.*)", output, re.M)) == [
        f"--node-rank={node} --nnodes=2 --nproc-per-node=1 --master-addr=127.0.0.1 train.py"
        for node in (0, 1)
    ]
    assert [*(tmp_path / "run").iterdir(), *(tmp_path / "scratch").iterdir()] == []


def test_a_slurm_job_does_not_train_without_a_coordinator(slurm, tmp_path):
    slurm("shardkeepd", "exit 1")
    slurm("srun", "echo training")
    done = run(*in_own_network(SBATCH, tmp_path / "run", "train.py"), status=1)
    assert "shardkeepd did not start" in done.stderr
    assert "training" not in done.stdout


# Prometheus and Grafana


def rules_of(text):
    return [rule for group in yaml.safe_load(text)["groups"] for rule in group["rules"]]


def queries_of(text):
    """The dashboard's PromQL, as Grafana sends it when every variable is set to All."""
    dashboard = json.loads(text)
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    values = {"__rate_interval": "5m"}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            queries.append(f"count by ({label}) ({selector})")
            values[variable["name"]] = variable["allValue"]
    return [re.sub(r"\$(\w+)", lambda match: values[match[1]], query) for query in queries]


def promtool(*command, status=0):
    done = run(PROMTOOL, *command, status=status)
    return done.stdout + done.stderr


def test_promtool_accepts_the_configuration_and_the_rules(tmp_path):
    config = DEPLOY / "prometheus/prometheus.yml"
    # The full check would look for the token's file.
    assert "SUCCESS" in promtool("check", "config", "--syntax-only", config)
    assert "SUCCESS" in promtool("check", "rules", "--lint-fatal", ALERTS)

    bad = tmp_path / "bad.yml"
    bad.write_text(spoiled(config, "credentials_file", "token_file"))
    assert "token_file" in promtool("check", "config", "--syntax-only", bad, status=1)
    bad.write_text(spoiled(ALERTS, " unless ", " except "))
    assert "parse error" in promtool("check", "rules", bad, status=1)


def test_each_alert_fires_and_stays_quiet_when_it_should(tmp_path):
    tests = shutil.copy(DEPLOY / "prometheus/alerts_test.yml", tmp_path)
    shutil.copy(ALERTS, tmp_path)
    assert "SUCCESS" in promtool("test", "rules", tests)

    # So each alert has a case that expects it.
    rules = yaml.safe_load(ALERTS.read_text())
    for rule in rules["groups"][0]["rules"]:
        rule["expr"] = "no_such_metric"
    (tmp_path / ALERTS.name).write_text(yaml.safe_dump(rules))
    names = {rule["alert"] for rule in rules_of(ALERTS.read_text())}
    assert set(re.findall(r"alertname: (\w+)", promtool("test", "rules", tests, status=1))) == names
    cases = yaml.safe_load(Path(tests).read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" not in check} == names


def test_each_alert_is_in_the_manual_and_points_into_the_runbook():
    headings = re.findall(r"^#+ (.*)", (REPO / "docs/operations.md").read_text(), re.M)
    anchors = {f"docs/operations.md#{heading.lower().replace(' ', '-')}" for heading in headings}
    rules = rules_of(ALERTS.read_text())
    assert {rule["annotations"]["runbook"] for rule in rules} <= anchors
    listed = re.findall(r"^\| `(Shardkeep\w+)`", MANUAL.read_text(), re.M)
    assert listed == [rule["alert"] for rule in rules]


@pytest.fixture(scope="module")
def scrape(tmp_path_factory):
    """/metrics of a job that has committed one save, and misses a rank in the next."""
    folder = tmp_path_factory.mktemp("scrape")
    model = folder / "model.safetensors"
    run(BIN / "demo_rank", "make", model)
    flags = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--catalog", folder / "catalog"]
    with (
        started(BIN / "shardkeepd", *flags, "--root", folder, stdout=subprocess.PIPE) as daemon,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SHARDKEEP_ADDRESS", daemon.stdout.readline().split()[-1])
        patch.setenv("SHARDKEEP_JOB", "lm")
        url = daemon.stdout.readline().split()[-1] + "metrics"
        run_ranks(2, BIN / "demo_rank", "save", model, folder / "step-1")
        alone = ["env", "SHARDKEEP_LAUNCH=alone", "RANK=0", "WORLD_SIZE=2"]
        with started(*alone, BIN / "demo_rank", "save", model, folder / "step-2"):
            return eventually(lambda: "\nshardkeep_lagging_rank{" in (text := fetch(url)) and text)


def series_of(scrape):
    """(name, labels, value), with what Prometheus itself adds."""
    target = {"job": "shardkeep", "instance": "a"}
    series = [("up", target, 1.0)]
    for name, labels, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)", scrape, re.M):
        series.append((name, dict(re.findall(r'(\w+)="(.*?)"', labels)) | target, float(value)))
    return series


def unknown_names(scrape, query, template):
    """The metrics, labels and label values of a query and its legend that no series has."""
    unknown = set()
    labels = set(re.findall(r"\{\{ *(?:\$labels\.)?(\w+) *\}\}", template))
    for group in re.findall(r"\bby \((.*?)\)", query):
        labels |= set(group.split(", "))
    selectors = re.findall(r"\b(shardkeep_\w+|up)\b(?:\{(.*?)\})?", query)
    assert selectors, query
    for metric, matchers in selectors:
        found = [labels for name, labels, _ in series_of(scrape) if name == metric]
        if not found:
            unknown.add(metric)
            continue
        unknown |= (labels | set(re.findall(r"(\w+)[=!]", matchers))) - found[0].keys()
        for label, value in re.findall(r'(\w+)="(.*?)"', matchers):
            unknown |= {value} - {one.get(label) for one in found}
    return unknown


def test_the_alerts_name_what_a_scrape_has(scrape):
    def unknown(text):
        pairs = [(rule["expr"], rule["annotations"]["summary"]) for rule in rules_of(text)]
        return set().union(*(unknown_names(scrape, *pair) for pair in pairs))

    assert unknown(ALERTS.read_text()) == set()
    for old, new in [
        ("shardkeep_failed_saves", "shardkeep_lost_saves"),
        ("DATA_LOSS", "DAMAGED"),
        ("training_job", "run"),
    ]:
        assert unknown(spoiled(ALERTS, old, new)) == {new}


def test_the_dashboard_names_what_a_scrape_has(scrape):
    def unknown(text):
        targets = [target for panel in json.loads(text)["panels"] for target in panel["targets"]]
        pairs = [(target["expr"], target["legendFormat"]) for target in targets]
        pairs += [(query, "") for query in queries_of(text)]
        return set().union(*(unknown_names(scrape, *pair) for pair in pairs))

    assert unknown(DASHBOARD.read_text()) == set()
    assert unknown(spoiled(DASHBOARD, "{{state}}", "{{status}}")) == {"status"}
    assert unknown(spoiled(DASHBOARD, "by (code)", "by (cause)")) == {"cause"}


def test_every_query_of_the_dashboard_finds_data_in_a_scrape(scrape, tmp_path):
    inputs = [
        {
            "series": name + "{" + ",".join(f'{k}="{v}"' for k, v in labels.items()) + "}",
            "values": f"{value:f} {value:f}",
        }
        for name, labels, value in series_of(scrape)
    ]

    def evaluate(text, status):
        checks = [{"expr": f"absent({query})", "eval_time": "1m"} for query in queries_of(text)]
        case = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
        (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [case]}))
        return promtool("test", "rules", tmp_path / "test.yml", status=status)

    assert "SUCCESS" in evaluate(DASHBOARD.read_text(), 0)
    assert "histogram_quantile" in evaluate(spoiled(DASHBOARD, "by (le, ", "by ("), 1)
    assert "parse error" in evaluate(spoiled(DASHBOARD, "sum by", "sum per"), 1)


def test_promtool_accepts_a_scrape(scrape):
    assert run(PROMTOOL, "check", "metrics", input=scrape).stderr == ""
    bad = scrape.replace("shardkeep_bytes_total", "shardkeep_bytes")
    assert "_total" in run(PROMTOOL, "check", "metrics", input=bad, status=3).stderr
