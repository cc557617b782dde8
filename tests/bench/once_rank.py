"""One process of `scripts/bench once`. Usage: once_rank.py FUNCTION WORD...

It prints its figures as one line of JSON.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader

import shardkeep

TENSOR_BYTES = 8 << 20


def library(who: str) -> Any:
    return dcp if who.startswith("DCP") else shardkeep


def lora(name: str, run: str, saves: str) -> object:
    """Fine-tunes a model, and after each step saves it with each library in turn."""
    import peft
    import transformers

    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad])
    rows = []
    for step in range(1, int(saves) + 1):
        tokens = torch.randint(base.config.vocab_size, (1, 32))
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        moments = (one for own in optimizer.state.values() for one in own.values())
        row = {"changed": sum(one.nbytes for one in (*optimizer.state, *moments))}
        for who, threads in (("Shardkeep", 0), ("DCP", 1), ("DCP, 4 threads", 4)):
            path = Path(run, who, f"step-{step}")
            writer = dcp.FileSystemWriter(path, thread_count=threads) if threads else None
            start = time.perf_counter()
            library(who).save(state, checkpoint_id=path, storage_writer=writer)
            row[who] = time.perf_counter() - start
            # This counts what the file system has, and does not take the library's word for it.
            files = [one.stat() for one in path.rglob("*") if one.is_file()]
            row[f"{who} wrote"] = sum(one.st_size for one in files if one.st_nlink == 1)
            shutil.rmtree(path.with_name(f"step-{step - 1}"), ignore_errors=True)
            os.sync()
        rows.append(row)
    return rows


def changing(run: str, size_bytes: str) -> None:
    """For each line of input, changes every tensor, saves, and prints the processor time."""
    state = {str(i): torch.randn(TENSOR_BYTES // 4) for i in range(int(size_bytes) // TENSOR_BYTES)}
    for step, _ in enumerate(sys.stdin):
        for tensor in state.values():
            tensor.add_(1)
        start = time.process_time()
        shardkeep.save(state, checkpoint_id=f"{run}/step-{step}")
        taken = time.process_time() - start
        shutil.rmtree(f"{run}/step-{step - 1}", ignore_errors=True)
        os.sync()
        print(taken, flush=True)


def whole_state(size_bytes: str, scale: int) -> dict[str, torch.Tensor]:
    count = int(size_bytes) // TENSOR_BYTES
    return {str(i): torch.full((TENSOR_BYTES // 4,), (i + 1.0) * scale) for i in range(count)}


def replica(who: str, action: str, url: str, size_bytes: str, store: str) -> object:
    """Saves or loads a state that is whole on each rank."""
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world_size)
    state = whole_state(size_bytes, 1 if action == "save" else 0)
    options: dict[str, Any] = {"checkpoint_id": url}
    if who == "DCP" and action == "load":
        # With a cache, s3fs would read ahead past each tensor, which the cap would punish.
        options = {"storage_reader": FsspecReader(url, default_cache_type="none")}
    dist.barrier()
    start = time.perf_counter()
    report = getattr(library(who), action)(state, **options)
    taken = time.perf_counter() - start
    if any(not tensor.eq(int(name) + 1).all() for name, tensor in state.items()):
        sys.exit(f"{who} has loaded wrong numbers")
    dist.barrier()
    return [taken, getattr(report, "bytes_read", 0), getattr(report, "bytes_from_peers", 0)]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
