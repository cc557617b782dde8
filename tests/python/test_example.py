"""The FSDP2 example under torchrun. SHARDKEEP_TEST_MODEL names a model in place of a tiny one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from programs import REPO, in_own_network, run
from torch.utils._pytree import tree_flatten

import shardkeep as dcp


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
        assert torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b


def test_a_killed_run_resumes_exactly_and_exports(tmp_path):
    from transformers import AutoModelForCausalLM

    model, folder = model_folder(tmp_path), tmp_path / "run"

    def torchrun(ranks, steps):
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        example = [REPO / "client/examples/train_fsdp.py", folder, REPO / "docs/protocol.md"]
        # Its own process ids too, so that one signal kills every process of the job.
        alone = [
            "unshare",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "env",
            "GLOO_SOCKET_IFNAME=lo",
        ]
        return in_own_network(*alone, *launcher, *example, f"--model={model}", f"--steps={steps}")

    before = {}
    with subprocess.Popen(torchrun(4, 10**6), stdout=subprocess.PIPE, text=True) as job:
        for line in job.stdout:
            before |= losses(line)
            if 11 in before and dcp.latest(folder):
                job.kill()
                break
        before |= losses(job.stdout.read())
    for later in folder.glob("step-*"):
        if later.name not in ("step-4", "step-8"):
            shutil.rmtree(later)
    latest = Path(dcp.latest(folder))
    step = int(latest.name.removeprefix("step-"))
    keys = ["model", "optimizer", "step"]
    saved = dcp.read(latest, keys)

    after = losses(run(*torchrun(4, 11)).stdout)
    assert after == {one: before[one] for one in range(step + 1, 12)}

    for later in {"step-8", "step-11"} - {latest.name}:
        shutil.rmtree(folder / later)
    run(*torchrun(2, step))
    assert len(list(latest.glob("shards-*/*"))) == 2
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
