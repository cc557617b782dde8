import json
import os
import pty
import subprocess

import pytest
from programs import BIN, run_ranks
from service import cli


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
    assert "URL" in cli(command, "s3://bucket/run", status=1).stderr
    assert "No such file" in cli(command, tmp_path / "absent", status=1).stderr
    assert "required" in cli(command, status=2).stderr
