"""Checks the CUDA driver, and measures how fast each GPU copies."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import torch

from shardkeep import _native
from shardkeep._doctor.finding import Finding, attempt, rate_text
from shardkeep._doctor.job import Job

_TRIAL_BYTES = 256 << 20
# Half of what 16 lanes of PCIe 3 carry. Any GPU that people train on has more.
_SLOW_BYTES_PER_S = 6e9
_SLOW_ADVICE = (
    "Saves will stall training for longer. Check the link's width and generation with "
    "`nvidia-smi -q`, and bind each rank to its GPU's NUMA node."
)
_DRIVER_ADVICE = "Check that `nvidia-smi` works here, and that the driver is version 525 or later."


def check(job: Job) -> list[Finding]:
    # Each item is a GPU's kind and its copy rates to the host, from the host and within itself.
    measured: list[tuple[str, float, float, float]] = []
    findings = attempt("GPU", _DRIVER_ADVICE, lambda: _check_own(job, measured))
    by_kind: dict[str, list[list[float]]] = {}
    for of_rank in job.gather(measured):
        for kind, *rates in of_rank:
            by_kind.setdefault(kind, []).append(rates)
    for kind, all_rates in by_kind.items():
        medians = (rate_text(statistics.median(rates)) for rates in zip(*all_rates, strict=True))
        text = "{} x {}: the median copy to the host runs at {}, from the host at {}, and within "
        text += "the GPU at {}."
        findings.append(Finding("GPU", "ok", text.format(len(all_rates), kind, *medians)))
    return findings


def _check_own(job: Job, measured: list[tuple[str, float, float, float]]) -> Iterator[Finding]:
    if torch.version.hip is not None:
        text = "This PyTorch is for AMD's GPUs, whose tensors Shardkeep copies through PyTorch."
        yield Finding("GPU", "warning", text, "Leave host memory for a second copy of the state.")
        return
    if not torch.cuda.is_available():
        yield _explain_absence()
        return
    # The ranks of a host share its GPUs out among themselves.
    local_rank = int(os.environ.get("LOCAL_RANK", job.rank))
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", job.size))
    count = torch.cuda.device_count()
    for ordinal in range(local_rank % count, count, local_ranks):
        torch.empty(1, device=f"cuda:{ordinal}")  # Shardkeep makes no context of its own.
        gpu = _native.examine_gpu(ordinal, _TRIAL_BYTES)
        kind = (
            f"{torch.cuda.get_device_name(ordinal)}, with a driver for CUDA {gpu['cuda_version']}"
        )
        measured.append((kind, gpu["to_host"], gpu["to_gpu"], gpu["within"]))
        for warning in gpu["warnings"]:
            advice = "Checkpoints are still exact. A newer driver may bring the fast path back."
            yield Finding("GPU", "warning", f"{warning[0].upper()}{warning[1:]}.", advice)
        if (slowest := min(gpu["to_host"], gpu["to_gpu"])) < _SLOW_BYTES_PER_S:
            text = f"GPU {ordinal} of {job.host} copies at only {rate_text(slowest)}."
            yield Finding("GPU", "warning", text, _SLOW_ADVICE)


def _explain_absence() -> Finding:
    if not any(Path("/dev").glob("nvidia[0-9]*")):
        return Finding("GPU", "ok", "There is no NVIDIA GPU here. Host tensors need none.")
    if torch.version.cuda is None:
        text = "This host has an NVIDIA GPU, but this PyTorch was built without CUDA."
        return Finding("GPU", "warning", text, "Install a build of PyTorch for CUDA.")
    text = f"This host has an NVIDIA GPU, but PyTorch's CUDA {torch.version.cuda} cannot use it."
    advice = "Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` shows that CUDA version or later."
    return Finding("GPU", "failure", text, advice)
