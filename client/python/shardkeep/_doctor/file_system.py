"""Tries what saves need of a file system, in a scratch folder that it then removes."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shardkeep import _native
from shardkeep._dcp import routing
from shardkeep._doctor import mount, round_trip
from shardkeep._doctor.finding import Finding, attempt, have_failure
from shardkeep._doctor.job import Job
from shardkeep._runtime import connection

_CHECK = "file system"
_RENAMES = 200
_WRITE_ADVICE = "Give a folder on a mounted file system that this user can write on every host."
_SHARE_ADVICE = "Give a folder that every host mounts at the same path."
_RENAME_ADVICE = "A crash could leave a broken checkpoint here. Save to a POSIX file system."
_SLOW_ADVICE = (
    "Try a higher SHARDKEEP_IO_THREADS. On Lustre, stripe the folder with `lfs setstripe -c 4`, "
    "and on NFS, mount with nconnect."
)


def check(job: Job, location: str, has_coordinator: bool) -> list[Finding]:
    name = job.broadcast(f".shardkeep-doctor-{secrets.token_hex(8)}")
    places: list[Path] = []
    findings = attempt(_CHECK, _WRITE_ADVICE, lambda: _locate(location, places))
    if not job.holds_for_all(not have_failure(findings)):
        return findings
    scratch = places[0] / name

    def step(advice: str, work: Callable[[], Iterator[Finding]], on_all: bool = True) -> bool:
        if on_all or job.rank == 0:
            findings.extend(attempt(_CHECK, advice, work))
        return job.holds_for_all(not have_failure(findings))

    try:
        is_sound = (
            step(_WRITE_ADVICE, lambda: _try_direct_io(scratch), on_all=False)
            and step(_SHARE_ADVICE, lambda: _write_own_file(scratch, job))
            and step(_SHARE_ADVICE, lambda: _find_all_files(scratch, job), on_all=False)
            and step(_RENAME_ADVICE, lambda: _try_renames(scratch), on_all=False)
        )
        if is_sound and has_coordinator:
            checkpoint = str(scratch / "checkpoint")
            step(
                round_trip.ADVICE,
                lambda: round_trip.save_and_load(_CHECK, checkpoint, job, _SLOW_ADVICE),
            )
    finally:
        if job.rank == 0:
            # A private coordinator writes into the folder as it ends.
            connection.close_all()
            shutil.rmtree(scratch, ignore_errors=True)
    return findings


def _locate(location: str, places: list[Path]) -> Iterator[Finding]:
    wanted = Path(os.fsdecode(routing.native_path(location))).resolve()
    places.append(next(one for one in (wanted, *wanted.parents) if one.exists()))
    if places[0] != wanted:
        text = f"{wanted} does not exist, so {places[0]} is checked in its place."
        yield Finding(_CHECK, "warning", text, "If a volume belongs there, mount it.")
    yield from mount.check(places[0])


def _try_direct_io(scratch: Path) -> Iterator[Finding]:
    scratch.mkdir()
    if alignment := _native.try_direct_write(bytes(scratch / "direct")):
        yield Finding(_CHECK, "ok", f"Direct I/O works, aligned to {alignment:,} bytes.")
    else:
        text = "Direct I/O is not available, so files go through the page cache."
        advice = "Saves are as safe, but push other data out of memory. No setting is needed."
        yield Finding(_CHECK, "warning", text, advice)


def _write_own_file(scratch: Path, job: Job) -> Iterator[Finding]:
    if _native.appears(bytes(scratch / "direct")):
        (scratch / f"rank-{job.rank}").touch()
    else:
        text = f"This host cannot see the file that rank 0 wrote in {scratch.parent}."
        yield Finding(_CHECK, "failure", text, _SHARE_ADVICE)


def _find_all_files(scratch: Path, job: Job) -> Iterator[Finding]:
    for rank in range(job.size):
        if not _native.appears(bytes(scratch / f"rank-{rank}")):
            raise OSError(f"Rank 0 cannot see the file that rank {rank} wrote in {scratch.parent}.")
    text = f"All {job.size} ranks see each other's files."
    if job.size == 1:
        text = "Run the doctor under torchrun on several hosts to check that they share it."
    yield Finding(_CHECK, "ok", text)


def _try_renames(scratch: Path) -> Iterator[Finding]:
    """Tries the operations on which a commit depends: rename, rmdir and exclusive creation."""
    pending, target = scratch / "pending", scratch / "target"
    draft, versions = pending / "draft", (b"a" * 5000, b"b" * 9000)
    pending.mkdir()
    target.write_bytes(versions[0])

    def replace_often() -> None:
        for count in range(_RENAMES):
            draft.write_bytes(versions[count % 2])
            draft.rename(target)

    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(replace_often)
        while not replacing.done():
            if _read_or_stale(target) not in (*versions, None):
                raise OSError("A file was absent or incomplete while a rename replaced it.")
        replacing.result()
    draft.touch()
    for refused, what in (
        (pending.rmdir, "A folder was removed although it held a file."),
        (lambda: draft.touch(exist_ok=False), "A file was created although its name was taken."),
    ):
        with contextlib.suppress(OSError):
            refused()
            raise RuntimeError(what)
    yield Finding(_CHECK, "ok", "A rename replaces a file atomically.")


def _read_or_stale(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        # NFS says so of a file that was replaced after it was opened.
        if error.errno != errno.ESTALE:
            raise
        return None
