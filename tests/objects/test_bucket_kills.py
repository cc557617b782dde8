"""Runs the kill loop on a bucket. The last third of the kills come behind a faulty network."""

import random
import re

from kill_loop import RANKS, run_kill_loop
from object_servers import TOMBSTONE_BYTES
from service import Job, ask, cli
from soak import SEED, rounds

FAULTS = ["internal_error", "slow_down", "error_in_a_200", "reset", "lost_reply", "cut_reply"]
FAULTS += ["late_arrival", "flipped_bit"]


def test_an_acknowledged_save_survives_any_kill(minio, bucket, proxy, deploy):
    count, dice = rounds(18), random.Random(SEED)

    def any_fault(request):
        draw = dice.random()
        return "stall" if draw < 0.001 else dice.choice(FAULTS) if draw < 0.06 else None

    def before_launch(kills):
        if 3 * kills >= 2 * count - 6:
            proxy.choose = any_fault

    step = run_kill_loop(deploy(bucket), bucket, count, 0.4, before_launch, minio.delete)
    print(dict(proxy.fired))
    assert set(proxy.fired) >= set(FAULTS)
    proxy.choose = lambda request: None
    with Job(RANKS) as job:
        job.save(bucket, step)
        assert job.do("load", bucket / f"step-{step}") == "loaded"
    cli("gc", bucket, "--min-age", "0s")
    assert minio.uploads(bucket) == []
    objects = minio.objects(bucket)
    assert objects.pop(".shardkeep-retention")
    for name, size in objects.items():
        folder, rest = name.split("/", 1)
        assert re.fullmatch(r".metadata|shards-\w+/rank-\d+-\d+.safetensors", rest), name
        if rest != ".metadata":
            assert objects[f"{folder}/.metadata"] != TOMBSTONE_BYTES, name
        elif size != TOMBSTONE_BYTES:
            files = ask("show", bucket / folder)["file_count"]
            assert sum(other.startswith(f"{folder}/") for other in objects) == 1 + files
            cli("verify", bucket / folder)
