"""Python's own types, as each format version stored them. Run this file to add a version's."""

import collections
import io
import shutil
import sys
from pathlib import Path, PurePath

import numpy as np
import torch
from service import Service, ask
from states import assert_same, numbered

import shardkeep

FIXTURES = Path(__file__).parents[1] / "fixtures"


def sample(version=1):
    """The fixtures hold this, so it must never change."""
    tied = dict.fromkeys(["embedding", "head"], numbered(40, 30)) if version >= 2 else {}
    return tied | {
        "model": collections.OrderedDict(w=numbered(2, 3, dtype=torch.bfloat16)),
        "state": {0: {"step": torch.tensor(7.0)}, (1, "odd key"): numbered(2)},
        "counts": collections.Counter(a=2),
        "lists": collections.defaultdict(list, a=[1]),
        "window": collections.deque([1, 2], maxlen=3),
        "pairs": {1.5: "x", None: (2,)},
        "sets": [{1}, frozenset("a")],
        "numbers": [2**70, -0.0, 1 + 2j, range(1, 9, 2), torch.Size([2, 3])],
        "text": ["h\u00e9", "\udcff", b"\0", bytearray(b"a"), Path("a/b"), PurePath("c")],
        "torch": [torch.float16, torch.device("cpu")],
        "numpy": [np.arange(3, dtype=np.int16), np.float32(0.5)],
        "buffer": io.BytesIO(b"bytes"),
    }


def test_each_versions_values_come_back_with_their_types():
    versions = [folder.name.removeprefix("run-") for folder in FIXTURES.glob("run-*")]
    assert versions
    for version in versions:
        assert_same(shardkeep.read(FIXTURES / f"python-{version}"), sample(int(version)))


def test_what_the_first_release_itself_wrote_still_opens(tmp_path):
    """The programs of commit 0d49302 wrote this checkpoint and this catalog."""
    shutil.copytree(FIXTURES / "release-0d49302", tmp_path, dirs_exist_ok=True)
    assert_same(shardkeep.read(tmp_path / "root/step-1"), sample())
    with Service(tmp_path) as service:
        (attempt,) = ask("history", "--address", service.address)["attempts"]
        assert (attempt["kind"], attempt["state"], attempt["step"]) == ("save", "succeeded", 1)


if __name__ == "__main__":
    shardkeep.save(
        sample(int(sys.argv[1])), checkpoint_id=FIXTURES / f"python-{sys.argv[1]}", no_dist=True
    )
