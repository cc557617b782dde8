"""The memory tier, as a Checkpointer with `local` uses it. Each node is a name and a folder."""

import datetime
import itertools
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from programs import REPO, run
from ranks import launch, on_ranks
from service import ask, browse, cli, eventually
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

import shardkeep
from shardkeep import Checkpointer, CheckpointError, CheckpointWarning
from shardkeep._runtime import connection
from shardkeep._runtime.save_costs import Costs

ROWS, COLUMNS = 12, 40_000
STATE_BYTES = ROWS * COLUMNS * 4


def state_at(number):
    whole = torch.arange(ROWS * COLUMNS, dtype=torch.float32).view(ROWS, COLUMNS) + number
    if not dist.is_initialized():
        return {"w": whole, "number": number}
    size = dist.get_world_size()
    shard = whole.chunk(size)[dist.get_rank()].clone()
    return {
        "w": DTensor.from_local(shard, init_device_mesh("cpu", (size,)), [Shard(0)]),
        "number": number,
    }


def tier(folder, nodes=None, run="run", **options):
    """`nodes` has a letter for each rank."""
    node = (nodes or "abcd")[dist.get_rank() if dist.is_initialized() else 0]
    if dist.is_initialized():
        os.environ["SHARDKEEP_NODE"] = node
    options = {"durable_every": 4, "on_preemption": None} | options
    return Checkpointer(run if "://" in run else folder / run, local=folder / node, **options)


def save(checkpointer, steps, offset=0):
    saves = []
    for step in steps:
        checkpointer.save(step, state_at(step + offset))
        saves.append(checkpointer.last_save)
    checkpointer.wait()
    return saves


def restore(checkpointer, number, **options):
    """Resumes, and checks that every byte is that of `state_at(number)`."""
    state = state_at(-1)
    report = checkpointer.restore(state, **options)
    assert state["number"] == number
    local = DTensor.to_local if dist.is_initialized() else torch.Tensor.detach
    assert torch.equal(local(state["w"]), local(state_at(number)["w"]))
    return report


def on_first_rank(action):
    dist.barrier()
    if dist.get_rank() == 0:
        action()
    dist.barrier()


def steps_in(folder):
    return sorted(int(one.parent.name[5:]) for one in folder.glob("step-*/.metadata"))


def bytes_in(folder):
    sizes = (
        os.path.getsize(os.path.join(top, name))
        for top, _, names in os.walk(folder)
        for name in names
    )
    return sum(sizes)


def crash_after_six_steps(folder):
    saves = save(tier(folder), range(1, 7))
    eventually(lambda: saves[3].level == "durable")
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture(scope="module")
def crashed_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed") / "job"
    launch(4, crash_after_six_steps, killed=range(4), folder=folder)
    shutil.copytree(folder, folder.with_name("kept"))
    return folder


@pytest.fixture
def crashed(crashed_once):
    """The job on the nodes a to d has replicated step 6, and has flushed step 4."""
    shutil.rmtree(crashed_once)
    return shutil.copytree(crashed_once.with_name("kept"), crashed_once)


@on_ranks(2)
def test_levels_rise_and_close_clears_the_nodes(tmp_path):
    with tier(tmp_path, every=10, durable_every=2) as checkpointer:
        assert checkpointer.restore(state_at(0)) is None
        saves = save(checkpointer, [10, 20, 30])
        eventually(lambda: saves[1].level == "durable")
        assert [one.level for one in saves] == ["replicated", "durable", "replicated"]
        assert steps_in(tmp_path / "run") == [20]
        [held] = ask("copies", tmp_path / "b")["runs"]
        assert (held["run"], held["in_use"]) == (str(tmp_path / "run"), True)
        eventually(lambda: len(ask("copies", tmp_path / "b")["runs"][0]["copies"]) == 1)
        assert "step-30  30    replicated" in cli("copies", tmp_path / "b").stdout
        assert {one.stat().st_mode & 0o077 for one in (tmp_path / "b").rglob("*")} == {0}
        dist.barrier()
    assert saves[2].level == "durable" and steps_in(tmp_path / "run") == [20, 30]
    dist.barrier()
    assert bytes_in(tmp_path / "a") == bytes_in(tmp_path / "b") == 0
    cli("verify", tmp_path / "run/step-30")
    assert torch.equal(
        shardkeep.read(tmp_path / "run/step-30")["w"], state_at(30)["w"].full_tensor()
    )
    assert restore(tier(tmp_path), 30).level == "durable"


def resume_from_the_nodes(folder, nodes, from_peers):
    report = restore(tier(folder, nodes), 6)
    assert (report.step, report.bytes_read) == (6, 0)
    own_bytes = STATE_BYTES // len(nodes)
    assert (report.bytes_from_peers >= own_bytes) == (dist.get_rank() in from_peers)
    assert report.bytes_from_peers + report.bytes_from_node >= own_bytes


@pytest.mark.parametrize(
    ("nodes", "from_peers"),
    [("abcd", []), ("abxd", [2]), ("bcda", [0, 1, 2, 3]), ("ab", []), ("aab", [])],
    ids=["same", "replaced", "moved", "half", "three ranks"],
)
def test_a_restart_reads_the_nearest_copy(crashed, nodes, from_peers):
    launch(len(nodes), resume_from_the_nodes, folder=crashed, nodes=nodes, from_peers=from_peers)


@pytest.mark.parametrize(
    ("nodes", "cause"), [("axcx", "files of ranks 1, 3"), ("xy", "no node of this job")]
)
def test_losing_a_node_with_its_peer_falls_back_and_says_so(crashed, nodes, cause):
    launch(len(nodes), fall_back, folder=crashed, nodes=nodes, cause=cause)


def fall_back(folder, nodes, cause):
    with pytest.warns(CheckpointWarning, match=f"{cause}.*falls back to the durable store"):
        report = restore(tier(folder, nodes), 4)
    assert report.level == "durable" and report.bytes_read > 0


def flip_a_byte(node, rank):
    [file] = node.glob(f"*/*/*/shards-*/rank-0000{rank}-0.safetensors")
    with file.open("r+b") as opened:
        opened.seek(200_000)
        opened.write(bytes([opened.read(1)[0] ^ 1]))


@on_ranks(4)
def test_a_damaged_copy_costs_a_read_from_the_next_place(crashed):
    on_first_rank(lambda: [flip_a_byte(crashed / node, rank) for rank, node in enumerate("abcd")])
    with pytest.warns(CheckpointWarning, match="read from another copy.*checksum fails"):
        assert restore(tier(crashed), 6).bytes_from_peers > 0
    on_first_rank(lambda: flip_a_byte(crashed / "d", 1))
    with pytest.warns(CheckpointWarning, match="passed over a checkpoint on the nodes"):
        restore(tier(crashed), 4)


@on_ranks(4)
def test_what_no_node_holds_comes_from_the_flushed_files(tmp_path):
    [saved] = save(tier(tmp_path), [4])
    eventually(lambda: saved.level == "durable")
    on_first_rank(
        lambda: [one.unlink() for one in tmp_path.glob("[bd]/*/*/*/shards-*/rank-00001*")]
    )
    report = restore(tier(tmp_path), 4)
    assert (report.level, report.bytes_read > 0) == ("durable", dist.get_rank() == 1)


@on_ranks(3)
def test_close_flushes_what_was_only_restored(crashed):
    with tier(crashed, "dab") as checkpointer:
        restore(checkpointer, 6)
    assert steps_in(crashed / "run") == [4, 6]
    assert torch.equal(shardkeep.read(crashed / "run/step-6")["w"], state_at(6)["w"].full_tensor())


def test_the_copies_of_another_run_or_history_are_never_taken(tmp_path, caplog):
    run = tmp_path / "run"

    def train(steps, offset=0):
        checkpointer = tier(tmp_path)
        saves = save(checkpointer, steps, offset)
        eventually(lambda: all(one.level == "durable" for one in saves if one.step % 4 == 0))
        return saves

    # A job of one node has no peer, and says so.
    assert train(range(1, 10))[-1].level == "local" and "on one node" in caplog.text
    assert restore(tier(tmp_path), 9).level == "local"
    shutil.copytree(run, tmp_path / "twin")
    with pytest.warns(CheckpointWarning, match="no node of this job holds"):
        restore(tier(tmp_path, run="twin"), 8)
    (tmp_path / "alias").symlink_to(run)
    restore(tier(tmp_path, run="alias/"), 9)

    # The job goes back to step 4 by itself. Its step 8 must now lose, even in the store.
    train([5, 6], offset=100)
    restore(tier(tmp_path), 106)
    with pytest.warns(CheckpointWarning, match="no node of this job holds"):
        restore(tier(tmp_path, "x"), 4)

    # A job without the memory tier continues the run.
    shardkeep.save(state_at(12), checkpoint_id=run / "step-12")
    restore(tier(tmp_path), 12)

    # A person goes back by removing the latest checkpoint.
    train([13])
    shutil.rmtree(run / "step-12")
    with pytest.warns(CheckpointWarning, match="step 12, which has been removed"):
        restore(tier(tmp_path), 4)

    train([5])
    shutil.rmtree(run)
    assert tier(tmp_path).restore(state_at(0)) is None


def test_a_checkpoint_of_another_series_wins_only_with_a_higher_step(tmp_path):
    run = tmp_path / "run"
    saves = save(tier(tmp_path), range(1, 8))
    eventually(lambda: saves[3].level == "durable")
    shardkeep.save({"ema": torch.ones(1)}, checkpoint_id=run / "ema-5")
    shardkeep.save(state_at(7 + 100), checkpoint_id=run / "best-step-7")
    restore(tier(tmp_path), 7)
    shardkeep.save(state_at(9), checkpoint_id=run / "other-9")
    restore(tier(tmp_path), 9)

    for name in ("ema-5", "best-step-7", "other-9"):
        shutil.rmtree(run / name)
    shardkeep.save(state_at(5 + 100), checkpoint_id=run / "step-5")
    with pytest.warns(CheckpointWarning, match="copy of step-7 is not used: step-5 was saved"):
        restore(tier(tmp_path), 105)


def test_a_history_that_was_rolled_back_is_not_even_the_last_resort(tmp_path):
    with tier(tmp_path) as checkpointer:
        save(checkpointer, [8])
    save(tier(tmp_path), [1], offset=100)
    with pytest.raises(CheckpointError, match="only checkpoints left .* rolled back"):
        tier(tmp_path, "x").restore(state_at(0))
    assert steps_in(tmp_path / "run") == [8]


def test_a_job_that_only_restores_leaves_the_copies_of_a_running_one(tmp_path):
    trainer = tier(tmp_path)
    save(trainer, [1, 2])
    with tier(tmp_path) as evaluation:
        restore(evaluation, 2)
    assert restore(tier(tmp_path), 2).bytes_read == 0
    save(trainer, [3])
    with pytest.warns(CheckpointWarning, match="did not close its Checkpointer"):
        restore(tier(tmp_path, "x"), 2)


def test_a_job_that_only_restores_leaves_a_newer_step_that_it_has_passed_over(tmp_path):
    trainer = tier(tmp_path)
    save(trainer, [1])
    trainer.save(2, state_at(2) | {"w": torch.full((ROWS, COLUMNS), torch.nan)})
    connection.close_all()
    with tier(tmp_path) as evaluation:
        restore(evaluation, 1, clean=True)
    with pytest.warns(CheckpointWarning, match="step-2 is not clean"):
        assert tier(tmp_path).restore(state_at(0)).step == 2


def test_a_run_that_is_away_is_not_made_anew(tmp_path):
    save(tier(tmp_path), [1])
    checkpointer = tier(tmp_path)
    restore(checkpointer, 1)
    (tmp_path / "run").rename(tmp_path / "away")
    with pytest.raises(CheckpointError, match="moved or deleted"):
        save(checkpointer, [2])
    assert not (tmp_path / "run/memory-tier.json").exists()
    shutil.rmtree(tmp_path / "run", ignore_errors=True)
    (tmp_path / "away").rename(tmp_path / "run")
    save(checkpointer, [3])
    restore(tier(tmp_path), 3)


@on_ranks(2)
def test_saves_go_on_after_a_local_folder_is_emptied(tmp_path):
    checkpointer = tier(tmp_path)
    save(checkpointer, [1])
    on_first_rank(lambda: shutil.rmtree(tmp_path / "b"))
    assert save(checkpointer, [2])[0].level == "replicated"
    assert restore(tier(tmp_path, "bx"), 2).bytes_read == 0


def test_a_job_that_another_has_replaced_cannot_flush(tmp_path):
    old, new = tier(tmp_path), tier(tmp_path, "b")
    save(old, [1, 2])
    save(new, [1], offset=100)
    with pytest.raises(CheckpointError, match="taken over the run"):
        old.close()
    with pytest.raises(CheckpointError, match="taken over the run"):
        save(old, [3])
    assert steps_in(tmp_path / "run") == []
    restore(tier(tmp_path, "b"), 101)


@on_ranks(2)
def test_a_budget_must_hold_two_generations_and_a_folder_belongs_to_one_node(tmp_path):
    with pytest.raises(CheckpointError, match="needs 3.9 MB .* two generations") as raised:
        save(tier(tmp_path, local_budget="3.5 MB"), [1])
    assert raised.value.code == "RESOURCE_EXHAUSTED"
    with pytest.raises(CheckpointError, match=r"cannot hold two generations.* next [\d.]+ kB"):
        save(tier(tmp_path, local_budget=1000), [1])
    with pytest.raises(CheckpointError, match="local_budget is .* has only"):
        save(tier(tmp_path, local_budget=2**60), [1])
    exact = int(str(raised.value).split("(")[-1].split()[0])
    # A manifest's size varies by some bytes from one save to the next.
    with tier(tmp_path, local_budget=exact + 100) as checkpointer:
        for step in range(1, 10):
            save(checkpointer, [step])
    assert steps_in(tmp_path / "run") == [4, 8, 9]

    shared = Checkpointer(
        tmp_path / "other", local=tmp_path / "a", durable_every=1, on_preemption=None
    )
    with pytest.raises(CheckpointError, match="'a' and 'b' see the same local folder"):
        save(shared, [1])


@on_ranks(2)
def test_a_diverged_step_never_pushes_out_the_last_clean_one(tmp_path):
    def diverge(checkpointer, steps):
        for step in steps:
            state = state_at(step)
            state["w"].to_local()[0, 0] = float("nan")
            checkpointer.save(step, state)
        checkpointer.wait()

    checkpointer = tier(tmp_path, durable_every=100)
    [_, clean] = save(checkpointer, [1, 2])
    # While the run is away, the clean step cannot be flushed, and must stay on the nodes.
    on_first_rank(lambda: (tmp_path / "run").rename(tmp_path / "away"))
    diverge(checkpointer, range(3, 8))
    assert clean.level == "replicated"
    on_first_rank(
        lambda: (
            shutil.rmtree(tmp_path / "run", True),
            (tmp_path / "away").rename(tmp_path / "run"),
        )
    )
    assert restore(tier(tmp_path), 2, clean=True).bytes_read == 0

    with tier(tmp_path, durable_every=100) as checkpointer:
        with pytest.warns(CheckpointWarning, match="step-7 is not clean"):
            checkpointer.restore(state_at(0))
        diverge(checkpointer, [8, 9])
    listed = ask("ls", tmp_path / "run")["checkpoints"]
    assert [(one["step"], one["clean"]) for one in listed] == [(2, True), (9, False)]
    assert listed[1]["divergence"]["first_step"] == 3


def train_while_the_store_hangs(folder, url, server, generations):
    records = []
    logging.getLogger("shardkeep").addFilter(lambda record: records.append(record.getMessage()))
    budget = int(generations * STATE_BYTES) + 100_000
    with tier(folder, run=url, durable_every=2, local_budget=budget) as checkpointer:
        first = save(checkpointer, [1, 2])[1]
        eventually(lambda: first.level == "durable")
        on_first_rank(lambda: os.kill(server, signal.SIGSTOP))
        saves = []
        for step in range(3, 13):
            checkpointer.save(step, state_at(step))
            saves.append(checkpointer.last_save)
        saves[-2].result()
        on_first_rank(lambda: check_size(folder, budget))
        levels = [one.level for one in saves[:-1]]
        on_first_rank(lambda: os.kill(server, signal.SIGCONT))
    # With room for only two generations, the flush of step 4 keeps later saves from replicating.
    assert levels == (["replicated"] * 9 if generations > 2 else ["replicated"] * 3 + ["local"] * 6)
    assert saves[1].level == saves[-1].level == "durable"
    assert (saves[3].level == "durable") == (generations > 2) and saves[5].level != "durable"
    if dist.get_rank() == 0:
        assert any("The newest durable checkpoint is step-2, which is" in one for one in records)


def check_size(folder, budget):
    time.sleep(0.2)
    assert max(bytes_in(folder / node) for node in "ab") <= budget


@pytest.mark.parametrize("generations", [2, 3])
def test_training_goes_on_within_the_budget_while_the_store_hangs(
    tmp_path, minio, bucket, generations
):
    try:
        launch(
            2,
            train_while_the_store_hangs,
            folder=tmp_path,
            url=bucket,
            server=minio.process.pid,
            generations=generations,
        )
    finally:
        minio.process.send_signal(signal.SIGCONT)


FAILING_PROGRAM = """
import os, signal, sys, torch, shardkeep
url, local, server = sys.argv[1:]
try:
    with shardkeep.Checkpointer(url, local=local, durable_every=2, local_budget="9MB") as saver:
        saver.save(1, {"w": torch.ones(1_000_000)})
        saver.wait()
        os.kill(int(server), signal.SIGSTOP)
        for step in range(2, 6):
            saver.save(step, {"w": torch.ones(1_000_000)})
        raise KeyError
except KeyError:
    sys.exit(7)
"""


def test_a_failed_program_exits_while_the_store_hangs(tmp_path, minio, bucket):
    command = [sys.executable, "-c", FAILING_PROGRAM, bucket, tmp_path, str(minio.process.pid)]
    try:
        assert subprocess.run(command, timeout=90, check=False).returncode == 7
    finally:
        minio.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("durable_every", [1000, 10**6], ids=["due", "asked for"])
@on_ranks(2)
def test_a_failed_flush_is_made_up_for(tmp_path, durable_every):
    checkpointer = tier(tmp_path, durable_every=durable_every)
    save(checkpointer, [999])
    on_first_rank(lambda: (tmp_path / "run/step-1000").touch())
    for step in range(1000, 1300):
        checkpointer.save(step, state_at(step), durable=step == 1000 != durable_every)
        if shardkeep.collectives.broadcast(steps_in(tmp_path / "run")):
            break
        time.sleep(0.1)
    checkpointer.wait()
    assert 1000 < steps_in(tmp_path / "run")[0] <= step


@on_ranks(2)
def test_a_preempted_job_flushes_and_keeps_its_copies(tmp_path):
    with (
        pytest.raises(SystemExit, match="143"),
        tier(tmp_path, every=10**6, on_preemption="exit") as checkpointer,
    ):
        for step in itertools.count(1):
            checkpointer.save(step, state_at(step))
            if (step, dist.get_rank()) == (2, 1):
                os.kill(os.getpid(), signal.SIGTERM)
    assert checkpointer.last_save.level == "durable" and steps_in(tmp_path / "run") == [step]
    assert restore(tier(tmp_path), step).bytes_read == 0
    # Nothing is lost on other nodes, so nothing draws a warning there.
    restore(tier(tmp_path, "xy"), step)


def test_only_old_copies_that_no_job_uses_are_swept(tmp_path):
    save(tier(tmp_path), [1])
    assert ask("sweep", tmp_path / "a", "--min-age", 0)["removed"] == []
    connection.close_all()
    assert ask("sweep", tmp_path / "a")["removed"] == []
    assert "would remove 1.9 MB" in cli("sweep", tmp_path / "a", "--min-age", "0s", "-n").stdout
    [held] = ask("copies", tmp_path / "a")["runs"]
    os.utime(held["folder"], (0, time.time() - 25 * 3600))
    with tier(tmp_path, run="other") as checkpointer:
        save(checkpointer, [1])
    assert not Path(held["folder"]).exists()


def test_operators_see_the_levels(tmp_path, service):
    launch(2, save_five_steps, folder=tmp_path)
    [job] = ask("status", service.root / "run")["jobs"]
    assert [(one["name"], one["level"]) for one in job["tier"]["checkpoints"]] == [
        ("step-5", "replicated"),
        ("step-4", "durable"),
    ]
    assert job["last_commit"]["step"] == 4 and job["tier"]["durable_age_seconds"] > 0
    assert [one["kind"] for one in ask("history")["attempts"]] == ["save"]
    text = " ".join(cli("status").stdout.split())
    assert "replicated step-5, saved" in text and "durable step-4, saved" in text
    metrics = service.metrics()
    steps = {
        name.split('level="')[1].split('"')[0]: value
        for name, value in metrics.items()
        if "tier_newest_step" in name
    }
    assert steps == {"local": 5, "replicated": 5, "durable": 4}
    assert metrics['shardkeep_attempts_total{kind="replication",outcome="succeeded"}'] == 5
    with browse(service.url) as page:
        page.get_by_text("step 5 is replicated").wait_for()
        assert "Durable\nstep-4, saved" in page.locator(".job").inner_text()


def save_five_steps(folder):
    saves = save(tier(folder, run="root/run"), range(1, 6))
    eventually(lambda: saves[3].level == "durable")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"durable_every": 5}, "need `local`"),
        ({"local": "/dev/shm"}, "durable_every is None"),
        ({"local": "/dev/shm", "durable_every": 0}, "durable_every is 0"),
        ({"local": "", "durable_every": 5}, "local is ''"),
        ({"local": "s3://bucket/x", "durable_every": 5}, "a folder on each node"),
        ({"local": "/dev/shm", "durable_every": 5, "local_budget": "much"}, "local_budget: .*much"),
        ({"local": "/dev/shm", "durable_every": 5, "local_budget": 0}, "positive size"),
    ],
)
def test_wrong_options_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        Checkpointer(tmp_path, **options)


def test_what_a_fast_save_cannot_do_is_refused_and_nothing_is_lost(tmp_path):
    with tier(tmp_path, asynchronous=False) as checkpointer:
        checkpointer.save(1, state_at(1), metrics={"loss": 0.5})
        assert checkpointer.last_save.level == "local"
        with pytest.raises(CheckpointError, match="does not take side_files"):
            checkpointer.save(2, state_at(2), side_files={"a": "b"})
        with pytest.raises(CheckpointError, match="directly in its run"):
            checkpointer.save(2, state_at(2), path=tmp_path / "step-2")
        with pytest.raises(CheckpointError, match="must have its step in it"):
            checkpointer.save(2, state_at(2), path=tmp_path / "run/best")
        with pytest.raises(CheckpointError, match="absent"):
            checkpointer.restore({"absent": torch.ones(1)})
    assert ask("ls", tmp_path / "run")["checkpoints"][0]["metrics"] == {"loss": 0.5}


@pytest.mark.parametrize(
    ("step", "stall", "save", "failures"),
    [(1, 0.2, 0.5, 7200), (10, 0.01, 2, 3600), (0.1, 0.1, 30, 600)],
)
def test_the_best_interval_loses_the_least_time(step, stall, save, failures):
    def lost_seconds(steps):
        period = max(steps * step + stall, save)
        return failures / period * (period - steps * step) + period / 2

    assert Costs(step, stall, save).best_interval(failures) == min(range(1, 5000), key=lost_seconds)


@on_ranks(2)
def test_all_ranks_get_the_same_best_interval(tmp_path):
    with tier(tmp_path) as checkpointer:
        with pytest.raises(ValueError, match="call it later"):
            checkpointer.best_interval(3600)
        save(checkpointer, range(1, 4))
        often, rarely = (
            checkpointer.best_interval(datetime.timedelta(days=days)) for days in (1, 100)
        )
    assert shardkeep.collectives.all_gather((often, rarely)) == [(often, rarely)] * 2
    assert 1 <= often < rarely


def test_the_example_resumes_from_the_step_before_the_failure():
    lines = run(sys.executable, REPO / "client/examples/lose_a_node.py").stdout.splitlines()
    resumes = [line for line in lines if "resumes from step 17" in line]
    assert len(resumes) == 4 and all(line.endswith(" 0 from the store") for line in resumes)
    assert (lines[0], lines[-1]) == (
        "step 17 is replicated; node 2 now fails",
        "step 20 is durable",
    )
