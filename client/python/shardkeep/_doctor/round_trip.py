"""Saves a checkpoint from all ranks, loads it again, and reports the rates."""

import time
from collections.abc import Iterator

import torch

from shardkeep._doctor.finding import Finding, rate_text
from shardkeep._doctor.job import Job
from shardkeep.state_dict_loader import load
from shardkeep.state_dict_saver import save

ADVICE = "Correct that, and run the doctor again."
_RANK_BYTES = 256 << 20
_JOB_BYTES = 64 << 30
_SLOW_BYTES_PER_S = 200e6


def save_and_load(check: str, checkpoint: str, job: Job, slow_advice: str) -> Iterator[Finding]:
    count = min(_RANK_BYTES, _JOB_BYTES // job.size) // 4
    key = f"rank_{job.rank}"
    saved = torch.empty(count, dtype=torch.int32).random_()
    loaded = torch.ones_like(saved)
    rates = []
    for call, tensor in ((save, saved), (load, loaded)):
        start = time.monotonic()
        call({key: tensor}, checkpoint_id=checkpoint)
        rates.append(saved.nbytes * job.size / (time.monotonic() - start))
    if not torch.equal(saved, loaded):
        raise RuntimeError("A checkpoint loaded with other values than it was saved with.")
    if job.rank == 0:
        text = "A checkpoint of {:.3g} GB was saved at {}, and loaded exactly at {}."
        text = text.format(saved.nbytes * job.size / 1e9, *map(rate_text, rates))
        is_slow = min(rates) < _SLOW_BYTES_PER_S
        yield (
            Finding(check, "warning", text, slow_advice) if is_slow else Finding(check, "ok", text)
        )
