"""One rank raises at each point of a call in turn, and the job goes on."""

import gc
import itertools
import os
import random
import shutil
import sys
import threading
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import launch, on_ranks
from soak import SEED
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import shardkeep as dcp
from shardkeep import collectives

PACKAGE = os.path.dirname(dcp.__file__)
# The long form tries every point with each exception on each of three ranks. The short one tries
# each point once, with an exception and a rank that the seed chooses.
LONG = bool(os.environ.get("SHARDKEEP_ROUNDS"))
ERRORS = (MemoryError, KeyboardInterrupt)


class Injector:
    """Sees each line of the package that runs, and each function that one of them enters."""

    def __init__(self, point=None, error=None):
        self.point, self.error = point, error
        self.points = {}
        # Tracing is slow, so an injector that has a point looks only at that point's file.
        self.prefix = PACKAGE + (point[0] if point else "")
        self.fired = False
        # Python 3.11 frees a trace function that raises, even while an outer frame is about to call
        # it, as happens when the garbage collector runs a finalizer. This reference prevents that.
        self._trace = self._trace

    def __enter__(self):
        # An injector with an error and no point belongs to a rank that is not the victim.
        if self.point or not self.error:
            sys.settrace(self._trace)
            threading.settrace(self._trace)
        return self

    def __exit__(self, *_):
        sys.settrace(None)
        threading.settrace(None)
        self.point = None
        gc.enable()

    def _trace(self, frame, event, _):
        code = frame.f_code
        if not code.co_filename.startswith(self.prefix):
            return None
        thread = threading.current_thread()
        in_main = thread is threading.main_thread()
        # A save's thread gets no signal, and its own first function has nobody above it to tell.
        if event in ("call", "line") and (
            in_main or thread.name == "shardkeep-save" and code.co_name != "run"
        ):
            point = (code.co_filename.removeprefix(PACKAGE), frame.f_lineno, in_main)
            self.points[point] = None
            if point == self.point and not self.fired:
                self.fired = True
                raise self.error
        return self._trace


class Job:
    def __init__(self, folder):
        self.run, self.path = folder / "run", folder / "run/step-1"
        self.mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    def state(self, number):
        local = torch.full((2,), float(number))
        return {
            "w": DTensor.from_local(local, self.mesh, [Shard(0)]),
            "model": {"b": local.clone()},
            "own": dcp.PerRank([number]),
        }

    def stored(self):
        """The one number that all of the checkpoint holds."""
        state = dcp.read(self.path, rank=dist.get_rank())
        (number,) = {*state["w"].tolist(), *state["model"]["b"].tolist(), *state["own"]}
        return number

    def save(self, number):
        return dcp.save(self.state(number), checkpoint_id=self.path)

    def async_save(self, number):
        return dcp.async_save(self.state(number), checkpoint_id=self.path).result

    def load(self, _):
        self.target = self.state(-1)
        return dcp.load(self.target, checkpoint_id=self.path)

    def load_latest(self, _):
        self.target = self.state(-1)
        return dcp.load_latest(self.target, self.run)


def everyones(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def outcome_of(call, injector, number):
    try:
        with injector:
            result = call(number)
            if callable(result):
                # Waiting for the future is not a part of the call, but its thread is.
                sys.settrace(None)
                result()
    except KeyboardInterrupt:
        return "interrupted"
    except (dcp.CheckpointError, MemoryError) as error:
        return "left waiting" if getattr(error, "code", "") == "DEADLINE_EXCEEDED" else "failed"
    return "succeeded"


def disconnect():
    dist.barrier()
    for connection in dcp._runtime.connection._connections.values():
        connection._leave_after = 0
    dcp._runtime.connection.close_all()
    dist.barrier()


def raise_at_each_point(folder, verb, first_call=False, past_damage=False):
    warnings.simplefilter("ignore")
    dcp._errors.log.disabled = True
    sys.unraisablehook = lambda _: None
    job, rank, size = Job(Path(folder)), dist.get_rank(), dist.get_world_size()
    call, numbers = getattr(job, verb), itertools.count(1)
    job.save(stored := 0)
    if past_damage and rank == 0:
        shutil.copytree(job.path, job.run / "step-2")
        (job.run / "step-2/.metadata").write_bytes(b"damaged")
    dist.barrier()

    def points_of_a_call():
        assert outcome_of(call, tracer := Injector(), 0) == "succeeded"
        return list(tracer.points)

    known = []
    if verb == "load_latest" and not LONG:
        # The short form leaves out the points that it shares with load.
        call = job.load
        known = points_of_a_call() + points_of_a_call()
        call = job.load_latest
    points_of_a_call()
    if first_call:
        known = points_of_a_call()
        disconnect()
    points = everyones([one for one in points_of_a_call() if one not in known])
    trials = [(point, r, error) for r in range(size) for point in points[r] for error in ERRORS]
    trials = [(point, r, error) for point, r, error in trials if point[2] or error is MemoryError]
    dice = random.Random(SEED)
    dice.shuffle(trials)
    if not LONG:
        trials = list({trial[0]: trial for trial in trials}.values())[: 25 if first_call else None]

    seen = []
    for point, victim, error in trials:
        if first_call:
            disconnect()
        number = next(numbers)
        injector = Injector(point if rank == victim else None, error)
        outcome = outcome_of(call, injector, number)
        outcomes, fired = zip(*everyones((outcome, injector.fired)), strict=True)
        story = f"seed {SEED}: {error.__name__} on rank {victim} at {point} gave {outcomes}"
        # An interrupt is no outcome: it may come just after the call as well as within it.
        agreed, *contrary = set(outcomes) - {"interrupted"}
        assert not contrary and agreed != "left waiting", story
        assert collectives.all_gather(number) == [number] * size, story
        if verb.endswith("save"):
            stored = number if agreed == "succeeded" else stored
            assert job.stored() == stored, story
            dist.barrier()
        elif outcome == "succeeded":
            loaded = {*job.target["w"].to_local().tolist(), *job.target["own"].value}
            assert loaded == {stored}, story
        if fired[victim]:
            seen.append(agreed)
    assert len(seen) > 0.8 * len(trials) and seen.count("failed") > len(seen) / 3, seen
    assert outcome_of(call, Injector(), 0) == "succeeded"
    if rank == 0:
        print(f"{verb}: {len(seen)} exceptions, {seen.count('failed')} failed the call", flush=True)
    disconnect()
    # Nothing is left that would keep the process from exiting.
    for thread in threading.enumerate():
        if thread is not threading.main_thread() and not thread.daemon:
            thread.join(60)
            assert not thread.is_alive()


@pytest.mark.parametrize(
    "verb, options",
    [
        ("save", {}),
        ("save", {"first_call": True}),
        ("async_save", {}),
        ("load", {}),
        ("load_latest", {}),
        ("load_latest", {"past_damage": True}),
    ],
)
def test_all_ranks_agree_and_no_commit_is_a_mixture(tmp_path, monkeypatch, verb, options):
    # A rank that is never told of a failure would otherwise hold the test for ten minutes.
    monkeypatch.setenv("SHARDKEEP_TIMEOUT_S", "20")
    size, seconds = (3, 3600) if LONG else (2, 300)
    launch(size, raise_at_each_point, seconds=seconds, folder=tmp_path, verb=verb, **options)


@on_ranks(2)
def test_a_wrong_argument_on_one_rank_fails_that_call_alone(tmp_path):
    job, is_wrong = Job(tmp_path), dist.get_rank() == 1
    for call, wrong, error in [
        (dcp.save, {"checkpoint_id": ""}, ValueError),
        (dcp.async_save, {"no_such_option": 1}, TypeError),
        (dcp.load, {"checkpoint_id": None}, RuntimeError),
    ]:
        job.save(1)
        arguments = {"checkpoint_id": job.path} | (wrong if is_wrong else {})
        with pytest.raises(error if is_wrong else dcp.CheckpointError) as raised:
            call(job.state(2), **arguments).result()
        assert is_wrong or "rank 1" in str(raised.value) and job.stored() == 1


class Gathering:
    """Makes a call of its own within a save."""

    def state_dict(self):
        return {"ranks": collectives.all_gather(dist.get_rank())}

    def load_state_dict(self, state):
        self.loaded = state


@on_ranks(2)
def test_a_call_within_a_call_that_one_rank_never_reaches(tmp_path):
    job = Job(tmp_path)
    first = {"first": (lambda: None) if dist.get_rank() else 0}
    with pytest.raises(dcp.CheckpointError, match="cannot be pickled"):
        dcp.save(first | {"then": Gathering()}, checkpoint_id=job.path)
    dcp.save(job.state(2) | {"then": Gathering()}, checkpoint_id=job.path)
    assert job.stored() == 2


@on_ranks(2)
def test_a_call_whose_recovery_raises_too_is_counted_by_the_next(tmp_path):
    job = Job(tmp_path)
    job.save(1)

    def exhausted(*_):
        raise MemoryError

    with pytest.MonkeyPatch.context() as patch, pytest.raises((dcp.CheckpointError, MemoryError)):
        if dist.get_rank() == 1:
            patch.setattr(dcp._runtime.calls, "group_of", exhausted)
        job.save(2)
    job.save(3)
    assert job.stored() == 3
