import json
import os
import pty
import subprocess

import pytest
from programs import BIN, run, run_ranks
from service import Service, ask, cli


@pytest.fixture
def saved(root):
    run_ranks(2, BIN / "quickstart", root / "step-100")
    return root / "step-100"


def test_ls_orders_by_step_and_shows_what_is_wrong(root, saved):
    for name in ("step-20", "step-30"):
        run_ranks(1, BIN / "quickstart", root / name)
    (root / "step-30" / ".metadata").write_bytes(b"")
    (root / "step-200" / f"shards-{'0' * 32}").mkdir(parents=True)
    (root / "logs").mkdir()
    listed = json.loads(cli("ls", "--json", f"{root}/").stdout)
    assert [(one["name"], one["state"]) for one in listed["checkpoints"]] == [
        ("step-200", "incomplete"),
        ("step-30", "damaged"),
        ("step-20", "committed"),
        ("step-100", "committed"),
    ]
    assert listed["latest"] == str(saved)
    last = cli("ls", ".", cwd=root).stdout.splitlines()[-1].split()
    assert (last[0], last[-1]) == ("step-100", "latest")
    assert "shardkeep show" in cli("ls", saved, status=1).stderr


def test_show_gives_tensors_and_layouts(saved):
    shown = json.loads(cli("--json", "show", saved, "--prefix", "model").stdout)
    assert (shown["step"], shown["world_size"]) == (100, 2)
    [entry] = shown["entries"]
    assert (entry["path"], entry["dtype"], entry["shape"]) == (
        ["model", "weight"],
        "float32",
        [4, 6],
    )
    assert shown["layouts"][0]["boxes"] == [
        {"offsets": [0, 0], "sizes": [2, 6], "rank": 0},
        {"offsets": [2, 0], "sizes": [2, 6], "rank": 1},
    ]
    text = cli("show", "--boxes", saved).stdout
    assert "2 boxes, cut along dimension 0" in text
    assert "[2:4, 0:6]" in text


def test_verify_reports_every_damaged_file(saved):
    assert json.loads(cli("verify", saved, "--json").stdout)["ok"]
    first, second = sorted(saved.glob("shards-*/*"))
    first.unlink()
    data = bytearray(second.read_bytes())
    data[4096] ^= 1
    second.write_bytes(data)
    report = json.loads(cli("verify", saved, "--json", status=3).stdout)
    assert [problem["file"] for problem in report["problems"]] == [str(first), str(second)]
    assert "'model.weight'" in cli("verify", saved, status=3).stdout


def test_verify_draws_a_bar_only_on_a_terminal(saved):
    assert cli("verify", saved).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([BIN / "shardkeep", "verify", saved], stderr=terminal, check=True)
    assert b"#] 100%" in os.read(screen, 4096)


def test_names_cannot_drive_the_terminal(root):
    run_ranks(1, BIN / "quickstart", root / "step\x1b[2J-1")
    assert "step\\x1b[2J-1" in cli("ls", root).stdout


@pytest.mark.parametrize("command", ["ls", "show", "verify"])
def test_bad_arguments_get_a_message(command, tmp_path):
    assert "URL" in cli(command, "hdfs://host/run", status=1).stderr
    assert "No such file" in cli(command, tmp_path / "absent", status=1).stderr
    assert "required" in cli(command, status=2).stderr


@pytest.mark.parametrize("scheme", ["file://", "file://localhost", "file:"])
def test_every_path_may_be_a_file_url(root, saved, scheme):
    run_url, url = f"{scheme}{root}", f"{scheme}{saved}"
    assert (
        cli("latest", run_url).stdout == cli("wait", run_url, "--after", 0).stdout == f"{saved}\n"
    )
    for command in ("ls", "retention", "gc", "status", "history", "scan"):
        cli(command, run_url)
    for command in ("show", "verify", "pin", "unpin"):
        assert str(saved) in cli(command, url, "--json").stdout
    cli("export", url, f"{run_url}/out", "--verbatim")
    assert ask("diff", url, f"{run_url}/out", "--prefix", "model", "--contents")["alike"] == 1
    assert ask("show", saved.as_uri())["path"] == str(saved)
    assert "the host 'node-1'" in cli("rm", f"file://node-1{saved}", status=1).stderr
    cli("rm", url)
    assert not saved.exists()


def test_the_coordinators_paths_and_tokens_may_be_file_urls(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    (tmp_path / "more").mkdir()
    url = f"file://localhost{tmp_path}"
    with Service(tmp_path, "--root", f"{url}/more", "--token-file", f"{url}/token") as service:
        scan = ["scan", tmp_path / "more", "--address", service.address]
        cli(*scan, status=5)
        cli(*scan, "--token-file", f"{url}/token")
        cli(*scan, env=os.environ | {"SHARDKEEP_TOKEN_FILE": f" {url}/token\r"})


def test_sizes_and_times_take_units(saved, tmp_path):
    for number, size in enumerate(["1.5GB", "2GiB", "500 MB", "4096"]):
        assert (
            len(ask("export", saved, tmp_path / str(number), "--max-file-size", size)["files"]) == 2
        )
    assert "within 0.06s" in cli("wait", saved.parent, "--timeout", "0.001m", status=6).stderr
    assert (
        "'1,5GB' is not a size"
        in cli("export", saved, tmp_path, "--max-file-size=1,5GB", status=2).stderr
    )
    assert "'soon' is not a time" in cli("gc", tmp_path, "--min-age=soon", status=2).stderr


def test_the_coordinators_sizes_and_times_take_units():
    def private(*flags, status=0, **variables):
        command = [BIN / "shardkeepd", "--private", os.getpid(), "--listen=127.0.0.1:0", "--root=/"]
        return run(*command, *flags, status=status, input="", env=os.environ | variables)

    assert "listening" in private("--job-memory", "1.5GB", "--drain-seconds", "20s").stdout
    assert (
        "listening"
        in private(SHARDKEEP_JOB_MEMORY="500 MB\r", SHARDKEEP_DRAIN_SECONDS="1.5m").stdout
    )
    assert "below the minimum" in private("--job-memory", "1.5kB", status=2).stderr
    assert "above the maximum" in private("--drain-seconds", "12d", status=2).stderr
    complaint = private(SHARDKEEP_JOB_MEMORY="lots", status=2).stderr
    assert "'lots' is not a size" in complaint and "SHARDKEEP_JOB_MEMORY" in complaint
