"""Starts `shardkeep doctor`, which is in Python, and answers for it if PyTorch will not load."""

import argparse
import json


def main(arguments: list[str]) -> int:
    try:
        from shardkeep import _doctor
    except (ImportError, OSError) as error:
        advice = "Correct that, and run the doctor again."
        finding = {"check": "PyTorch", "level": "failure", "text": str(error), "advice": advice}
        report = {"ok": False, "world_size": 1, "findings": [finding | {"ranks": [0]}]}
        as_text = "{level}  {check}  {text}. {advice}".format_map(finding)
        print(json.dumps(report, indent=2) if "--json" in arguments else as_text)
        return 1
    parser = argparse.ArgumentParser(prog="shardkeep doctor", description=_doctor.HELP)
    _doctor.add_arguments(parser)
    flags = parser.parse_args(arguments)
    return _doctor.run(flags.location, flags.json)
