"""Tests the Dockerfile. Each checker is also given a spoiled file, on which it must fail."""

import re
import shlex
import shutil
from pathlib import Path

import dockerfile
import pytest
from deployment import DEPLOY, DOCKERFILE, shellcheck, spoiled
from programs import BIN, REPO, run


def check_dockerfile(text):
    steps = dockerfile.parse_string(text)
    stages = [i for i, step in enumerate(steps) if step.cmd == "FROM"]
    assert len(stages) > 1, "one stage"
    last = {step.cmd: step for step in steps[stages[-1] :]}
    # Kubernetes can verify runAsNonRoot only for a numeric user.
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", last["USER"].value[0]), "root"
    assert last["ENTRYPOINT"].json, "a shell would keep SIGTERM from it"
    shellcheck("\n".join(["#!/bin/sh", *(step.value[0] for step in steps if step.cmd == "RUN")]))


def test_the_dockerfile_parses_and_drops_root():
    check_dockerfile(DOCKERFILE.read_text())
    for old, new, complaint in [
        ("USER 10001:10001", "USER root", "root"),
        ('["shardkeepd"]', "shardkeepd", "SIGTERM"),
        ('"$(nproc)"', '"$(nproc"', "SC1073"),
        ("ENV SHARDKEEP_LISTEN=0.0.0.0:7420", "ENV A=b c", "Syntax error"),
    ]:
        with pytest.raises((AssertionError, dockerfile.GoParseError), match=complaint):
            check_dockerfile(spoiled(DOCKERFILE, old, new))


def test_the_build_context_is_enough_to_configure(tmp_path):
    for name in re.findall(r"^!(.*)", (REPO / ".dockerignore").read_text(), re.M):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to((REPO / name).resolve(strict=True))
    configure = shlex.split(re.search(r"cmake -S [^\\]*", DOCKERFILE.read_text())[0])
    run(*configure, cwd=tmp_path)
    targets = re.search(r'ninja .*" ([^\\]*)', DOCKERFILE.read_text())[1].split()
    generated = (tmp_path / "build/build.ninja").read_text()
    assert targets and all(f"\nbuild {target}: phony" in generated for target in targets)
    (tmp_path / "proto").unlink()
    assert "proto" in run(*configure, cwd=tmp_path, status=1).stderr


def test_the_runtime_packages_hold_every_linked_library():
    programs = [BIN / "shardkeepd", BIN / "shardkeep"]
    needed = set(re.findall(r"NEEDED +(\S+)", run("objdump", "-p", *programs).stdout))

    # A dependency may be a name that another package provides.
    installed = run("dpkg-query", "--show", "--showformat=${binary:Package} ${Provides}\n").stdout

    def lacking(*linked):
        depends = run(DEPLOY / "docker/runtime-packages", *linked).stdout
        names = set(re.findall(r"(?:^|, )([\w.+-]+)", depends))
        rows = [re.split(r"[ ,:]", line) for line in installed.splitlines()]
        packages = [row[0] for row in rows if names & set(row)]
        files = run("dpkg-query", "--listfiles", *packages).stdout
        return needed - {Path(file).name for file in files.splitlines()}

    assert lacking(*programs) == set()
    assert any("rocksdb" in name for name in lacking(shutil.which("true")))
