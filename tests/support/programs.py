"""Runs the built programs."""

import os
import re
import subprocess
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SHARDKEEP_BUILD", REPO / "build"))
BIN = BUILD / "bin"


def run(*command, status=0, timeout=200, **options):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run_ranks(world_size, *command, status=0):
    """Returns what each rank printed."""
    launch = {"SHARDKEEP_LAUNCH": os.urandom(8).hex(), "WORLD_SIZE": str(world_size)}
    ranks = [
        subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | launch | {"RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(world_size)
    ]
    outputs = [rank.communicate(timeout=200)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [status] * world_size, outputs
    return outputs


def example(page, number=0, language="python"):
    """Returns a code block of a how-to guide."""
    text = (REPO / "docs/how-to" / page).read_text()
    return re.findall(f"```{language}\n(.*?)```", text, re.S)[number]


def has_namespaces(*kinds):
    command = ["unshare", "--map-root-user", *kinds, "true"]
    return subprocess.run(command, capture_output=True).returncode == 0


def in_own_network(*command):
    """For programs that listen on every interface, as torchrun does."""
    if not has_namespaces("--net"):
        pytest.skip("needs a network namespace")
    start = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"']
    return [*start, "sh", *command]
