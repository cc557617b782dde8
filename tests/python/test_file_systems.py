"""File systems that are not ext4: passing errors, stale caches, and other rules for direct I/O.

The scenes run in one program, whose C library and whose coordinator's are made to misbehave.
"""

import errno
import itertools
import os
import sys
import warnings
from pathlib import Path

import odd_file_system
import pytest
import torch
from programs import REPO, run
from service import eventually

import shardkeep as dcp

SHARDKEEP = Path(sys.executable).parent / "shardkeep"


def state(number, count=100_000):
    return {"w": torch.arange(count, dtype=torch.int32) + number, "step": number}


def save_and_resume(folder, number, count=100_000):
    dcp.save(state(number, count), checkpoint_id=folder / f"step-{number // 2}")
    resume(folder, number, count)


def resume(folder, number, count=100_000):
    dcp.load_latest(loaded := state(-1, count), folder)
    assert loaded["step"] == number and torch.equal(loaded["w"], state(number, count)["w"])
    assert not list(folder.rglob("damaged"))


def passing_errors(folder, odd):
    """Each call of an overwrite and of a resume fails once, in turn."""
    faults = [(errno.ENOENT, 0), (errno.ESTALE, 0), (errno.EIO, 1)]
    for (error, takes_effect), number in zip(faults, itertools.count(0, 2), strict=False):
        for call in itertools.count(1):
            odd.reset()
            dcp.save(state(number), checkpoint_id=folder / f"{error}/step-{number // 2}")
            odd.reset(countdown=call, error=error, takes_effect=takes_effect)
            try:
                save_and_resume(folder / str(error), number + 1)
            except BaseException as failure:
                raise AssertionError(f"call {call} gave {errno.errorcode[error]}") from failure
            if not odd.fired:
                break
        assert call > 100


def stale_caches(folder, odd):
    for number, lookups in enumerate([0, 6]):
        odd.reset(hidden=b"rank-", failing_lookups=lookups)
        dcp.save(state(number), checkpoint_id=folder / f"step-{number}")
        assert odd.fired
        odd.reset(hidden=b"rank-", failing_lookups=lookups)
        resume(folder, number)
    # The second hides the manifest and the shard files alike, as a listing from mid-save would.
    for name in (b".metadata", b"et"):
        odd.reset(hidden=name, failing_lookups=6)
        resume(folder, number)
        assert odd.failing_lookups < 0
    odd.reset(hidden=b"rank-", failing_lookups=6)
    run(SHARDKEEP, "verify", folder / f"step-{number}")
    assert odd.failing_lookups < 0

    # An earlier save to the same path is fenced, although its draft is not listed.
    (pending := folder / "step-7" / f"shards-{'0' * 32}" / "pending").mkdir(parents=True)
    (pending / ".metadata").touch()
    odd.reset(hidden=b".metadata")
    dcp.save(state(7), checkpoint_id=folder / "step-7")
    assert odd.fired and not pending.exists()

    # A removal that cannot list its files is finished after a later commit.
    dcp.set_retention(folder, keep_last=1)
    odd.reset(hidden=b"rank-")
    with pytest.warns(dcp.CheckpointWarning, match="could not remove"):
        dcp.save(state(8), checkpoint_id=folder / "step-8")
    odd.reset()
    dcp.save(state(9), checkpoint_id=folder / "step-9")
    eventually(lambda: [one.name for one in folder.glob("step-*")] == ["step-9"])


def a_long_absence(folder, odd):
    """It is reported, and leaves no mark behind once it has passed."""
    for number in (0, 2):
        save_and_resume(folder, number)
    odd.reset(hidden=b"rank-", failing_lookups=10**6)
    with pytest.raises(dcp.CheckpointError, match="is missing"):
        dcp.load_latest(state(-1), folder)
    run(SHARDKEEP, "verify", folder / "step-1", status=3)
    odd.reset()
    resume(folder, 2)


def direct_io(folder, odd):
    # The file's last write is then one page, which a larger sector refuses at any address.
    count = (20 << 20) // 4 + 1
    for alignment in (512, 16 << 10, 64 << 10):
        odd.reset(stated_alignment=alignment, real_alignment=alignment)
        save_and_resume(folder, 0, count)
        assert odd.direct_bytes > 4 * count and not odd.fired, alignment
        # Its header is not padded so far.
        save_and_resume(folder, 1)
        assert not odd.fired, alignment
    odd.reset(stated_alignment=1 << 20, real_alignment=1 << 20)
    save_and_resume(folder, 0, count)
    assert not odd.fired and not odd.direct_bytes

    refusals = [{"real_alignment": 16 << 10}, {"real_alignment": 1 << 30}]
    refusals += [{"refuses_direct_flag": 1}]
    refusals += [{"fallocate_error": one} for one in (errno.EOPNOTSUPP, errno.EINVAL, errno.EPERM)]
    for number, refusal in enumerate(refusals):
        odd.reset(**refusal)
        save_and_resume(folder, number, count)
        assert odd.fired, refusal
    odd.reset(fallocate_error=errno.EDQUOT)
    with pytest.raises(dcp.CheckpointError, match="quota"):
        save_and_resume(folder, 99)


SCENES = [passing_errors, stale_caches, a_long_absence, direct_io]


def test_saves_commit_and_nothing_good_is_called_damaged(tmp_path):
    variables = odd_file_system.environment(tmp_path) | {"PYTHONPATH": str(REPO / "tests/support")}
    # Some scenes save one state again and again, and count its writes.
    variables["SHARDKEEP_INCREMENTAL"] = "never"
    assert run(sys.executable, __file__, env=variables).stdout.count("passed") == len(SCENES)


if __name__ == "__main__":
    warnings.simplefilter("error", dcp.CheckpointWarning)
    shared = odd_file_system.settings(os.environ["ODD_SETTINGS"])
    for scene in SCENES:
        shared.reset()
        scene(Path(os.environ["ODD_ROOT"], scene.__name__), shared)
        print(scene.__name__, "passed", flush=True)
