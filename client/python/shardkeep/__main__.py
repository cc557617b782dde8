"""Runs `python -m shardkeep convert SOURCE DESTINATION` and `python -m shardkeep doctor`."""

import argparse
import os
import sys
from pathlib import Path

from torch.distributed.checkpoint import CheckpointException

from shardkeep import _doctor
from shardkeep._convert import FORMATS, convert


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m shardkeep")
    commands = parser.add_subparsers(dest="command", required=True)
    _doctor.add_arguments(commands.add_parser("doctor", help=_doctor.HELP))
    command = commands.add_parser(
        "convert", help="convert among Shardkeep's checkpoints, DCP's and torch.save files"
    )
    command.add_argument("source", type=Path)
    command.add_argument("destination", type=Path, help="must not exist")
    command.add_argument(
        "--to",
        choices=FORMATS,
        help="by default torch for a name like model.pt, dcp from Shardkeep's, and else shardkeep",
    )
    command.add_argument("--rank", type=int, help="whose per-rank parts to keep")
    command.add_argument(
        "--weights-only",
        action=argparse.BooleanOptionalAction,
        help="refuse, or admit, pickled objects that can run code; by default only DCP's "
        "checkpoints may have them, with a warning",
    )
    flags = parser.parse_args()
    # Under the name of a running job, this process would supersede that job.
    os.environ.pop("SHARDKEEP_JOB", None)
    if flags.command == "doctor":
        return _doctor.run(flags.location, flags.json)
    try:
        written = convert(flags.source, flags.destination, flags.to, flags.rank, flags.weights_only)
    # An unpickler raises nearly any type for a damaged file.
    except (CheckpointException, Exception) as error:
        hint = " (see --no-weights-only)" if "weights_only" in str(error) else ""
        print(f"shardkeep: cannot convert {flags.source}{hint}: {error}", file=sys.stderr)
        return 1
    print(f"wrote {flags.destination} in the {written} format")
    return 0


if __name__ == "__main__":
    sys.exit(main())
