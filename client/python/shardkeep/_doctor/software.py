"""Checks the versions of PyTorch and Shardkeep."""

from collections.abc import Iterator

import torch
from torch.distributed.launcher.api import LaunchConfig

from shardkeep import _native
from shardkeep._doctor.finding import Finding
from shardkeep._doctor.job import Job
from shardkeep._torch_version import NEWEST_TESTED, RELEASE


def check(job: Job) -> Iterator[Finding]:
    versions = f"PyTorch {torch.__version__} and Shardkeep {_native.VERSION}"
    first = job.broadcast(versions)
    if versions != first:
        text = f"{versions} are installed, but rank 0 has {first}."
        yield Finding("PyTorch", "warning", text, "Give all hosts the same environment.")
    elif RELEASE > NEWEST_TESTED:
        text = "{} are installed, and Shardkeep is tested up to PyTorch {}.{}."
        advice = "Upgrade Shardkeep, or save and resume a short run before a long one."
        yield Finding("PyTorch", "warning", text.format(versions, *NEWEST_TESTED), advice)
    else:
        yield Finding("PyTorch", "ok", f"{versions} work together.")
    if not hasattr(LaunchConfig, "shutdown_timeout"):
        text = "This torchrun kills its ranks 30 s after SIGTERM, whatever they are saving."
        advice = (
            "If a step and a save take longer, upgrade PyTorch, or have the scheduler warn the job "
            "earlier, as the Slurm recipe does before the time limit."
        )
        yield Finding("PyTorch", "warning", text, advice)
