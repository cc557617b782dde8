"""The FSDP2 example under torchrun. SHARDKEEP_TEST_MODEL names a model in place of a tiny one."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import torch
from programs import REPO, in_own_network, run
from states import bits
from torch.utils._pytree import tree_flatten

import shardkeep as dcp

# Each rank takes seconds to import transformers, so the short form of the test has fewer.
RANKS = 4 if os.environ.get("SHARDKEEP_TEST_MODEL") else 2


def model_folder(tmp_path):
    import transformers

    if name := os.environ.get("SHARDKEEP_TEST_MODEL"):
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    else:
        letters = {chr(code): code for code in range(127)}
        tokenizer = transformers.GPT2Tokenizer(vocab=letters, merges=[])
        config = transformers.GPT2Config(vocab_size=131, n_embd=66, n_layer=2, n_head=2)
        model = transformers.GPT2LMHeadModel(config)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def losses(output):
    return {int(step): loss for step, loss in re.findall(r"step (\d+) loss (\S+)", output)}


def assert_equal(one, other):
    (leaves, shape), (expected, expected_shape) = tree_flatten(one), tree_flatten(other)
    assert shape == expected_shape
    for a, b in zip(leaves, expected, strict=True):
        assert torch.equal(bits(a), bits(b)) if isinstance(a, torch.Tensor) else a == b


def torchrun(tmp_path, model, ranks, steps):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    example = [
        REPO / "client/examples/train_fsdp.py",
        tmp_path / "run",
        REPO / "docs/reference/protocol.md",
    ]
    # Its own process ids too, so that one signal kills every process of the job.
    alone = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = ["env", "GLOO_SOCKET_IFNAME=lo", *launcher, *example]
    return in_own_network(*alone, *command, f"--model={model}", f"--steps={steps}")


def test_a_run_resumes_exactly_after_a_kill_and_after_a_preemption(tmp_path):
    from transformers import AutoModelForCausalLM

    model, folder = model_folder(tmp_path), tmp_path / "run"

    def started(ranks, steps):
        command = torchrun(tmp_path, model, ranks, steps)
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    before = {}
    with started(RANKS, 10**6) as job:
        for line in job.stdout:
            before |= losses(line)
            if 11 in before and dcp.latest(folder):
                job.kill()
                break
        before |= losses(job.stdout.read())
    for later in folder.glob("step-*"):
        if later.name not in ("step-4", "step-8"):
            shutil.rmtree(later)
    resumed_at = int(dcp.latest(folder).rpartition("-")[2])

    after = {}
    with started(RANKS, 10**6) as job:
        for line in job.stdout:
            if losses(line).keys() == {11}:
                (launcher,) = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
                os.kill(int(launcher), signal.SIGTERM)
            after |= losses(line)
    again = range(resumed_at + 1, 12)
    assert min(after) == again[0] and [after[one] for one in again] == [
        before[one] for one in again
    ]
    step = max(after)
    latest = folder / f"step-{step}"
    assert dcp.latest(folder) == str(latest) and len(list(latest.glob("shards-*/*"))) == RANKS

    # With no step left to take, three ranks load the state and save it again.
    keys = ["model", "optimizer", "step"]
    saved = dcp.read(latest, keys)
    run(*torchrun(tmp_path, model, 3, step))
    assert len(list(latest.glob("shards-*/*"))) == 3
    assert_equal(dcp.read(latest, keys), saved)

    run(
        Path(sys.executable).parent / "shardkeep",
        "export",
        latest,
        tmp_path / "hf",
        "--prefix",
        "model",
    )
    shutil.copy(folder / "config.json", tmp_path / "hf")
    assert_equal(
        dict(AutoModelForCausalLM.from_pretrained(tmp_path / "hf").state_dict()),
        dict(saved["model"]),
    )
