"""Tests the commands that manage a run, both on its folder and through the coordinator."""

import json
import os
import shutil
import subprocess

import programs
import pytest
from programs import BIN, has_namespaces, run_ranks
from service import PIPES, Job, ask, cli, eventually


@pytest.fixture
def job(service):
    with Job(1) as started:
        yield started


@pytest.fixture(params=["folder", "coordinator"])
def either_way(request, job, monkeypatch):
    if request.param == "folder":
        monkeypatch.delenv("SHARDKEEP_ADDRESS")


def names(folder):
    return sorted(name for name in os.listdir(folder) if name[0] != ".")


def test_rules_are_a_union_and_a_dry_run_tells_the_truth(either_way, job, root):
    job.save(root, 9, 10, 11, 12, 13, 14, 15, 16)
    assert "removed 0 folders" in cli("gc", root).stdout
    rules = ["--keep-last", "2", "--keep-every", "010", "--keep-best", "1", "--metric", "digit"]
    cli("retention", root, *rules, "--maximize")
    assert "last 2, every 10, best 1 by digit (highest)" in cli("retention", root).stdout
    cli("pin", root / "step-12")
    dry = ask("gc", root, "--dry-run")["items"]
    assert len(names(root)) == 8
    assert ask("gc", root)["items"] == dry
    assert names(root) == ["step-10", "step-12", "step-15", "step-16", "step-9"]
    job.save(root, 17)
    eventually(lambda: "step-15" not in names(root))
    cli("retention", root, "--keep-all")
    job.save(root, 18)
    assert "step-16" in names(root) and "keeps: all" in cli("retention", root).stdout


@pytest.mark.parametrize(
    "flags",
    ["--keep-last 0", "--keep-last -1", "--keep-best 1", "--metric x", "--keep-all --keep-last 1"],
)
def test_rules_that_make_no_sense_are_refused(tmp_path, flags):
    cli("retention", tmp_path, *flags.split(), status=2)
    assert os.listdir(tmp_path) == []


def test_rm_takes_only_unpinned_checkpoints(either_way, job, root):
    job.save(root, 1, 2, 3)
    (root / "notes").mkdir()
    (root / "notes/.metadata").write_text("another program's")
    (root / "step-3/.metadata").write_text("rot")
    cli("pin", root / "step-1")
    assert "pinned" in cli("ls", root).stdout
    assert "unpin" in cli("rm", root / "step-1", status=1).stderr
    for wrong in (root, root / "notes", root / "none"):
        cli("rm", wrong, status=1)
    cli("pin", root, status=1)
    (root / "latest").symlink_to("step-2")
    assert "is a link" in cli("rm", root / "latest", status=1).stderr
    assert "link" in cli("ls", root).stdout
    (root / "latest").unlink()
    cli("retention", root / "typo", "--keep-last", "1", status=1)
    assert "would remove 1 folder" in cli("rm", "-n", root / "step-2").stdout
    cli("unpin", root / "step-1")
    cli("rm", *(root / f"step-{step}" for step in (1, 2, 3)))
    assert os.listdir(root) == ["notes"] and os.listdir(root / "notes") == [".metadata"]


@pytest.mark.parametrize("name", ["a b", "проверка 検査", "-x'$(y)\\", os.fsdecode(b"\xff\xfe")])
def test_paths_work_as_people_write_them(either_way, job, root, name):
    job.save(root / name, 1, 2)
    (root / "link").symlink_to(name)
    for spelling in (f"./{name}/", f"{root}//{name}/.", "link", f"link/step-1/../../{name}"):
        assert cli("latest", spelling, cwd=root).stdout == f"{root / name}/step-2\n"
    cli("pin", "link/step-1/", cwd=root)
    cli("retention", ".", "--keep-last", "1", cwd=root / name)
    job.save(root / "link", 3)
    eventually(lambda: names(root / name) == ["step-1", "step-3"])


def test_latest_says_when_there_is_none_or_only_damage(either_way, job, root):
    cli("latest", root, status=6)
    cli("latest", root / "none", status=6)
    job.save(root, 1, 2)
    next((root / "step-2").glob("shards-*/*")).unlink()
    done = cli("latest", root)
    assert done.stdout == f"{root}/step-1\n" and "lacks 1 of its 1 file" in done.stderr
    (root / "step-1/.metadata").write_bytes(b"")
    cli("latest", root, status=3)


def test_what_verify_finds_is_remembered_until_it_passes(either_way, job, root):
    job.save(root, 1, 2)
    shard = next((root / "step-2").glob("shards-*/*"))
    sound = shard.read_bytes()
    shard.write_bytes(sound[:5000] + b"\xff" + sound[5001:])
    cli("verify", root / "step-2", status=3)
    cli("retention", root, "--keep-last", "1")
    cli("gc", root)
    assert ask("latest", root)["step"] == 1
    shard.write_bytes(sound)
    cli("verify", root / "step-2")
    assert ask("latest", root)["step"] == 2


def test_wait_gives_the_next_commit(either_way, job, root):
    cli("wait", root / "run", "--timeout", "0.1", status=6)
    job.save(root / "run", 20, 30)
    assert ask("wait", root / "run", "--after", "010")["step"] == 20
    cli("wait", root / "run", "--after", "30", "--timeout", "0", status=6)
    with subprocess.Popen([BIN / "shardkeep", "wait", root / "run"], **PIPES) as waiting:
        # The test cannot tell when the command has first listed the run, so it saves until the
        # command ends. The step is a lower one, as in a job that has rolled back.
        eventually(lambda: job.save(root / "run", 25) or waiting.poll() is not None)
        assert (waiting.stdout.read(), waiting.returncode) == (f"{root}/run/step-25\n", 0)


def test_gc_spares_a_save_in_flight_and_finds_one_that_died(service, root):
    with Job(1) as job:
        job.save(root, 1)
        job.tell("freeze", root / "step-2")
        os.waitpid(job.ranks[0].pid, os.WUNTRACED)
        assert "is using it" in cli("gc", root, "--min-age", "0").stdout
        assert "is using it" in cli("rm", root / "step-2", status=1).stderr
        service.process.kill()
        service.process.wait()
    service.start()
    assert "may be a save that is under way" in cli("gc", root).stdout
    assert "never committed" in cli("gc", root, "--min-age", "0").stdout
    assert names(root) == ["step-1"]


def test_the_catalog_follows_the_storage(service, job):
    def known():
        status, text = service.get("api/runs")
        assert status == 200
        return {
            os.path.relpath(run["path"], service.root): (
                run["checkpoint_count"],
                run["latest"]["step"],
            )
            for run in json.loads(text)["runs"]
        }

    root = service.root
    for name in "abc":
        job.save(root / name, 1, 2)
    cli("pin", root / "b/step-1")
    cli("retention", root / "b", "--keep-last", "1")
    assert known() == {"a": (2, 2), "b": (2, 2), "c": (2, 2)}
    shutil.rmtree(root / "a/step-2")
    shutil.copytree(root / "b/step-2", root / "a/copy")
    (root / "deep").mkdir()
    (root / "b").rename(root / "deep/b")
    shutil.rmtree(root / "c/step-2")
    (root / "loop").symlink_to(".")
    scanned = ask("scan")
    assert scanned["forgotten"] == [str(root / "b")]
    assert known() == {"a": (2, 2), "c": (1, 1), "deep/b": (2, 2)}
    assert ask("latest", root / "a")["path"] == str(root / "a/copy")

    service.stop()
    shutil.rmtree(service.catalog)
    service.start()
    assert known() == {}
    assert ask("scan")["runs"] == scanned["runs"]
    job.save(root / "deep/b", 3)
    eventually(lambda: names(root / "deep/b") == ["step-1", "step-3"])
    cli("scan", root / "none", status=1)


def test_diff_compares_names_dtypes_and_shapes(job, root):
    job.save(root, 1, 2)
    assert ask("diff", root / "step-1", root / "step-2")["differences"] == []
    with Job(2) as wider:
        wider.save(root, 3)
    [wide] = ask("diff", root / "step-1", root / "step-3", status=7)["differences"]
    assert wide == {"name": "w", "a": "float32 [1048576]", "b": "float32 [2097152]"}
    run_ranks(1, BIN / "quickstart", root / "other")
    rows = [
        line.split()
        for line in cli("diff", root / "step-1", root / "other", status=7).stdout.splitlines()
    ]
    assert ["model.weight", "-", "float32", "[4,", "6]"] in rows


def test_tightening_the_retention_frees_a_disk_that_is_full(service, tmp_path):
    if not has_namespaces("--mount"):
        pytest.skip("needs a mount namespace")
    with Job(1) as job:
        job.save(service.root / "run", 1, 2, 3)
    script = """
        unset SHARDKEEP_ADDRESS
        mount -t tmpfs -o size=16m none "$2" && cp -r "$1" "$2"
        cat /dev/zero >"$2/filler" 2>/dev/null || true
        "$0" retention "$2/run" --keep-last 1 >&2
        ls -A "$2/run"
    """
    (disk := tmp_path / "disk").mkdir()
    start = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script]
    done = programs.run(*start, BIN / "shardkeep", service.root / "run", disk)
    assert done.stdout.split() == [".shardkeep-retention", "step-3"]
    assert "removed" in done.stderr and "step-1" in done.stderr
