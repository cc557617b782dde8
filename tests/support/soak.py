"""What the fault tests of real processes share: their size, their seed and their last check."""

import os
import re

from service import cli

SEED = int(os.environ.get("SHARDKEEP_SEED", 1))


def rounds(usual):
    return int(os.environ.get("SHARDKEEP_ROUNDS", usual))


def check_saving_resumes(job, run, step):
    """A clean save and load, after which gc leaves checkpoints and nothing else."""
    job.save(run, step)
    assert job.do("load", run / f"step-{step}") == "loaded"
    cli("gc", run, "--min-age", "0s")
    for entry in run.iterdir():
        if entry.name == ".shardkeep-retention":
            continue
        names = sorted(path.name for path in entry.iterdir() if path.name != ".shardkeep-pin")
        assert len(names) == 2 and names[0] == ".metadata", f"{entry} holds {names}"
        for path in (entry / names[1]).iterdir():
            assert re.fullmatch(r"rank-\d+-\d+.safetensors", path.name), path
        cli("verify", entry)
