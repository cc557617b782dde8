"""Checks that the flags, commands and variables that deploy/ uses exist."""

import re
import shlex

import pytest
from deployment import (
    DEPLOY,
    MANUAL,
    SBATCH,
    SHARED,
    SIDECAR,
    UNIT,
    coordinator_of,
    pod_of,
    spoiled,
)
from programs import BIN, REPO, run


def flags_given(text, program):
    """Returns the flags that follow the program's name on the same logical line."""
    lines = re.findall(rf"(?:^|[\s/'`]){program} ([^\n`|]*)", text.replace("\\\n", " "))
    return {flag for line in lines for flag in re.findall(r"(?<!\S)--[\w-]+", line)}


def flags_known(*command):
    return set(re.findall(r"--[\w-]+", run(*command, "--help").stdout))


@pytest.mark.parametrize("path", [SHARED, SIDECAR, SBATCH, UNIT], ids=lambda path: path.name)
def test_the_flags_of_shardkeepd_exist(path):
    def unknown(text):
        if path.suffix == ".yaml":
            text = shlex.join(["shardkeepd", *coordinator_of(pod_of(text))["args"]])
        return flags_given(text, "shardkeepd") - flags_known(BIN / "shardkeepd")

    assert unknown(path.read_text()) == set()
    assert unknown(spoiled(path, "--drain-seconds", "--drain")) == {"--drain"}


@pytest.mark.parametrize("path", [SBATCH, MANUAL], ids=lambda path: path.name)
def test_the_commands_of_shardkeep_exist(path):
    commands = re.findall(r"^  ([a-z-]+) ", run(BIN / "shardkeep", "--help").stdout, re.M)

    def unknown(text):
        names = set()
        for command in re.findall(r"(?:^|['`]|-- )shardkeep ([a-z-]+)", text, re.M):
            if command in commands:
                given = flags_given(text, f"shardkeep {command}")
                names |= given - flags_known(BIN / "shardkeep", command)
            else:
                names.add(command)
        return names

    assert unknown(path.read_text()) == set()
    assert unknown(spoiled(path, "request-save", "save-now")) == {"save-now"}
    assert unknown(spoiled(path, "request-save", "request-save --soon")) == {"--soon"}


def test_the_variables_are_read_by_the_sources():
    sources = [
        path.read_text()
        for folder in ("client", "common", "server")
        for path in (REPO / folder).rglob("*")
        if path.suffix in (".cc", ".h", ".py")
    ]
    known = set(re.findall(r'"(SHARDKEEP_\w+)"', "".join(sources)))

    def unknown(text):
        return set(re.findall(r"\bSHARDKEEP_\w+", text)) - known

    for path in [MANUAL, *DEPLOY.glob("*/*")]:
        assert unknown(path.read_text()) == set(), path
    assert unknown(spoiled(SIDECAR, "_ADDRESS", "_ADDR")) == {"SHARDKEEP_ADDR"}
