"""Checks the tests: takes one safeguard out of a copy of the source at a time, and runs the test
that must then fail. Arguments choose mutants by a word of their names."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
FOLDER = "common/store/posix/checkpoint_folder.cc"
POWER = "simulation_test", "*WhateverAPowerLoss*"
SCHEDULES = "simulation_test", "*Schedules.KeepEveryPromise*"
THAW = "simulation_test", "*AThawedCoordinator*"
CLEANER = "simulation_test", "*ACleanerRelies*"
RIVALS = "shardkeep_test", "LifecycleTest.APin*"
DAMAGE = "shardkeep_test", "RandomDamage.*"
SLOT = "common/store/object/manifest_slot.cc"
BUCKET = "simulation_test", "*KeepEveryPromise/Objects"
SCHEDULE_COUNT = 10_000
OK = "absl::OkStatus()"

# Each mutant has a file, a text in that file, the replacement for the text, and the test to run.
MUTANTS = {
    "rewrite of a bucket's manifest": (
        SLOT,
        "state.has_manifest() ? !claims.empty() :",
        "state.has_manifest() ? false :",
        BUCKET,
    ),
    "rewrite of a bucket's tombstone": (
        SLOT,
        "!claims.empty() : state.is_tombstone()",
        "!claims.empty() : false",
        BUCKET,
    ),
    "condition of a bucket's commit": (
        SLOT,
        "Put(path_, bytes, state->version)",
        "Put(path_, bytes, {})",
        BUCKET,
    ),
    "check of a bucket's mark": (
        "common/store/object/object_folder.cc",
        "FindEntry(listing, AbandonedMarkName(id)) ||",
        "",
        BUCKET,
    ),
    "guard of a bucket's uploads": (
        "common/store/object/object_blobs.cc",
        "if (is_pending) return writer",
        "return writer",
        BUCKET,
    ),
    "sync of a shard file": ("client/io/shard_writer.cc", "file->Finish()", OK, POWER),
    "sync of the manifest": ("common/store/posix/file_system.cc", "file->Finish()", OK, POWER),
    "sync of the folders above": (FOLDER, "files_->SyncFolder(folder)", OK, POWER),
    "sync after the rename": (FOLDER, "files_->SyncFolder(path_); !", f"{OK}; !", POWER),
    "sync before pruning": (
        "common/lifecycle/run_manager.cc",
        "store.Confirm(path, manifest->commit().id())",
        OK,
        CLEANER,
    ),
    "sync of another's removal": (
        "common/store/posix/checkpoint_removal.cc",
        "if (!IsRemoval(entry) ||",
        "if (true ||",
        CLEANER,
    ),
    "sync in the kernel": (
        "common/store/posix/local_file.cc",
        "fsync(file_.fd())",
        "0",
        ("shardkeep_test", "Syncs.*"),
    ),
    "check on launches": ("server/catalog/change.h", "launch.superseded()", "false", SCHEDULES),
    "fence of earlier saves": (FOLDER, "Fence(other)", OK, THAW),
    "fence of removals": (
        FOLDER,
        "past_removals, FenceRemovals()",
        "past_removals, absl::StatusOr<std::vector<std::string>>(absl::in_place)",
        RIVALS,
    ),
    "fence of pins": (FOLDER, "FencePins()", OK, RIVALS),
    "fence of a lease": (
        "common/store/posix/checkpoint_removal.cc",
        "SK_RETURN_IF_ERROR(FenceRemovals().status());\n  return files_->KindOf",
        "return files_->KindOf",
        ("shardkeep_test", "LiveRunTest.ALeaseStops*"),
    ),
    "sync of the catalog": (
        "server/catalog/catalog.cc",
        "FromRocksDb(db_->SyncWAL())",
        OK,
        ("shardkeep_test", "Syncs.*"),
    ),
    "doubt after a report": (
        "client/protocol/exchange.cc",
        "reported_plan_id_ = plan_id_;",
        "",
        SCHEDULES,
    ),
    "checksum of a block": (
        "client/io/checked_file.cc",
        "Crc32c({out",
        "false && Crc32c({out",
        DAMAGE,
    ),
    "checksum of a file": (
        "client/io/checked_file.cc",
        "if (FileChecksum",
        "if (false && FileChecksum",
        DAMAGE,
    ),
    "checksum of the manifest": (
        "common/format/manifest_file.cc",
        "if (Hash64(covered)",
        "if (false && Hash64(covered)",
        ("shardkeep_test", "ManifestTest.EveryFlippedBit*"),
    ),
}


def passes(copy, test):
    program, name = test
    built = subprocess.run([copy / "scripts/build", program], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr[-4000:]
    # The tests stop at their first failure.
    variables = os.environ | (
        {"SHARDKEEP_ROUNDS": str(SCHEDULE_COUNT)} if test in (SCHEDULES, BUCKET) else {}
    )
    command = [copy / "build/bin" / program, f"--gtest_filter={name}"]
    done = subprocess.run(command, env=variables, capture_output=True)
    assert b"[ RUN      ]" in done.stdout, f"{name} has not run"
    return done.returncode == 0


def main(copy, words):
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=REPO, text=True).splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPO / name, copy / name)
    chosen = [name for name in MUTANTS if not words or set(words) & set(name.split())]
    assert chosen, f"no mutant is named so: {list(MUTANTS)}"
    for test in {MUTANTS[name][3] for name in chosen}:
        assert passes(copy, test), f"{test} fails with nothing taken out"
    survivors = []
    for name in chosen:
        file, old, new, test = MUTANTS[name]
        text = (copy / file).read_text()
        assert text.count(old) == 1, f"{file} must have {old!r} once"
        (copy / file).write_text(text.replace(old, new))
        survived = passes(copy, test)
        (copy / file).write_text(text)
        print(
            f"without the {name}, {test[1]} {'STILL PASSES' if survived else 'fails'}", flush=True
        )
        survivors += [name] * survived
    return len(survivors)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), sys.argv[1:]))
