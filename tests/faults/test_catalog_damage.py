"""Damages RocksDB's files after the coordinator was killed, and starts it again."""

import collections
import random
import shutil

from service import Job, ask, cli
from soak import SEED, check_saving_resumes, rounds


def spoil(catalog, dice):
    name = dice.choice(["*.log", "*.log", "*.log", "*.sst", "MANIFEST-*", "CURRENT"])
    path = max(catalog.glob(name))
    data = bytearray(path.read_bytes())
    at = dice.randrange(len(data))
    kind = dice.choice(["flip", "flip", "zero", "truncate", "truncate", "remove"])
    if kind == "flip":
        data[at] ^= 1 << dice.randrange(8)
    elif kind == "zero":
        data[at : at + 512] = bytes(len(data[at : at + 512]))
    path.write_bytes(data[:at] if kind == "truncate" else data)
    if kind == "remove":
        path.unlink()


def files_under(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_nothing_is_deleted_whatever_the_catalog_has_forgotten(service, root, tmp_path):
    cli("retention", root, "--keep-last", 2)
    with Job(2) as job:
        job.save(root, 1)
        cli("pin", root / "step-1")
        service.stop()
        service.start()
        # After these saves, the catalog's log mentions checkpoints that are gone and shards that
        # were replaced.
        job.save(root, 2, 3, 4, 5, 5)
    cli("gc", root)
    before, sound, results = files_under(root), tmp_path / "sound", collections.Counter()
    service.process.kill()
    service.process.wait()
    service.catalog.rename(sound)

    for seed in range(SEED, SEED + rounds(20)):
        shutil.copytree(sound, service.catalog)
        spoil(service.catalog, random.Random(seed))
        try:
            service.start()
            results["started"] += 1
        except AssertionError:
            assert service.process.wait() == 1
            assert "No checkpoint depends on it" in service.log.read_text().splitlines()[-1], seed
            results["refused"] += 1
            shutil.rmtree(service.catalog)
            service.start()
        cli("scan")
        cli("gc", root, "--min-age", "0s")
        assert ask("latest", root)["step"] == 5
        assert files_under(root) == before, seed
        service.stop()
        shutil.rmtree(service.catalog)

    print(dict(results))
    assert len(results) == 2
    service.start()
    with Job(2) as job:
        assert [job.do("load", root / f"step-{step}") for step in (1, 4, 5)] == ["loaded"] * 3
        check_saving_resumes(job, root, 6)
