"""Fine-tunes a Hugging Face model with FSDP2, and resumes from its latest checkpoint.

torchrun --nproc-per-node 4 train_fsdp.py RUN_DIR TEXT_FILE
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import shardkeep as dcp  # was: import torch.distributed.checkpoint as dcp

SEQUENCE_LENGTH = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--save-every", type=int, default=4)
    flags = parser.parse_args()

    # FSDP2 calls these on the CPU's stand-in for a stream, which lacks them in PyTorch 2.6.
    for method in {"record_event", "wait_event"} - vars(torch.cpu.Stream).keys():
        setattr(torch.cpu.Stream, method, lambda *_: None)
    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    text = flags.text.read_text()
    tokens = torch.tensor(AutoTokenizer.from_pretrained(flags.model)(text, verbose=False).input_ids)
    model = AutoModelForCausalLM.from_pretrained(flags.model).train()
    fully_shard(model, mesh=init_device_mesh("cpu", (world_size,)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    torch.manual_seed(rank)

    def state(step: int) -> dict[str, Any]:
        rng = dcp.PerRank(torch.get_rng_state())
        return {"model": model, "optimizer": optimizer, "step": step, "rng": rng}

    step = 0
    if dcp.load_latest(loaded := state(step), flags.run):
        step = loaded["step"]
        torch.set_rng_state(loaded["rng"].value)

    # Each step and rank has its own stretch of the text, so the step is the loader's position.
    windows: Any = tokens.unfold(0, SEQUENCE_LENGTH, SEQUENCE_LENGTH)
    order = (n % len(windows) for n in itertools.count(step * world_size + rank, world_size))
    # Without a generator of its own, the loader would draw from the one that dropout uses.
    loader = DataLoader(windows, sampler=order, num_workers=2, generator=torch.Generator())
    batches = iter(loader)
    while step < flags.steps:
        step += 1
        batch = next(batches)
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            print(f"step {step} loss {loss.item()!r}", flush=True)
        requested = dcp.should_save(step)
        if dcp.preempted():
            break
        if (requested or step % flags.save_every == 0) and step < flags.steps:
            dcp.async_save(state(step), checkpoint_id=flags.run / f"step-{step}")

    dcp.save(state(step), checkpoint_id=flags.run / f"step-{step}")
    if rank == 0:
        model.config.save_pretrained(flags.run)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
