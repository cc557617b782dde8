"""`shardkeep doctor`: checks a new cluster once, alone or under torchrun, and says what to do."""

import argparse
import os

from shardkeep import _native
from shardkeep._doctor import bucket, file_system, gpu, network, software
from shardkeep._doctor.finding import Finding, have_failure, render
from shardkeep._doctor.job import Job

HELP = "check PyTorch, the GPUs, host names and a file system, alone or under torchrun"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "location", nargs="?", help="the folder or URL that is to hold the checkpoints"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(location: str | None, as_json: bool) -> int:
    """Returns the exit code. Only rank 0 prints or fails, so torchrun does not cut it short."""
    # A launch under a real job's name would supersede that job.
    os.environ.pop("SHARDKEEP_JOB", None)
    os.environ.setdefault("SHARDKEEP_TIMEOUT_S", "120")
    try:
        job = Job()
        gathered = job.gather(_examine(job, location))
    except (OSError, RuntimeError, ValueError) as error:
        advice = "Check that every host started, and can reach MASTER_ADDR at MASTER_PORT."
        gathered = [[Finding("ranks", "failure", f"The ranks cannot talk: {error}", advice)]]
    by_rank = [[Finding(*fields) for fields in findings] for findings in gathered]
    if by_rank:
        print(render(by_rank, as_json), flush=True)
    return int(any(map(have_failure, by_rank)))


def _examine(job: Job, location: str | None) -> list[Finding]:
    findings = [*software.check(job), *gpu.check(job), *network.check_names(job)]
    findings += (connected := network.check_coordinator(job))
    has_coordinator = job.holds_for_all(not have_failure(connected))
    if location is None:
        advice = "Run `shardkeep doctor FOLDER` with the folder that is to hold the checkpoints."
        return [*findings, Finding("file system", "warning", "It was not checked.", advice)]
    storage = bucket if _native.is_object_url(os.fsencode(location)) else file_system
    found: list[Finding] = storage.check(job, location, has_coordinator)
    return findings + found
