"""Tries what saves need of a bucket, under a scratch prefix that it then removes."""

import os
import secrets
from collections.abc import Iterator

from shardkeep import _native
from shardkeep._dcp import routing
from shardkeep._doctor import round_trip
from shardkeep._doctor.finding import Finding, attempt, have_failure
from shardkeep._doctor.job import Job
from shardkeep._runtime import connection

_CHECK = "bucket"
_ACCESS_ADVICE = "Check the bucket's name, AWS_ENDPOINT_URL and the credentials on every host."
_SLOW_ADVICE = "Try a higher SHARDKEEP_IO_THREADS, and a bucket in the job's own region."
_REMOVAL_ADVICE = "Retention and gc need to delete objects, and to list and abort uploads."


def check(job: Job, url: str, has_coordinator: bool) -> list[Finding]:
    name = job.broadcast(f".shardkeep-doctor-{secrets.token_hex(8)}")
    findings = attempt(_CHECK, _ACCESS_ADVICE, lambda: _list(url))
    if not job.holds_for_all(not have_failure(findings)) or not has_coordinator:
        return findings
    checkpoint = f"{url}/{name}/checkpoint"
    findings += attempt(
        _CHECK,
        round_trip.ADVICE,
        lambda: round_trip.save_and_load(_CHECK, checkpoint, job, _SLOW_ADVICE),
    )
    if job.holds_for_all(not have_failure(findings)) and job.rank == 0:
        # A private coordinator writes into the run as it ends.
        connection.close_all()
        findings += attempt(_CHECK, _REMOVAL_ADVICE, lambda: _remove(checkpoint))
    return findings


def _list(url: str) -> Iterator[Finding]:
    _native.list_folder(routing.native_path(url))
    yield Finding(_CHECK, "ok", "The credentials are accepted, and the bucket can be listed.")


def _remove(checkpoint: str) -> Iterator[Finding]:
    _native.remove_trial(os.fsencode(checkpoint))
    yield Finding(_CHECK, "ok", "The server honours conditional writes, and a removal works.")
