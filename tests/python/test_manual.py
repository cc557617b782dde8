"""The examples in the docs run, their assertions hold, and the links lead somewhere."""

import contextlib
import os
import re
import shlex
import sys
from unittest import mock

import pytest
import torch.distributed as dist
from programs import REPO
from ranks import launch

import shardkeep

TUTORIAL = REPO / "docs/tutorial.md"


def python_in(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    assert blocks
    return "\n".join(blocks)


def run_page(page, folder):
    os.chdir(folder)
    exec(python_in(REPO / f"docs/how-to/{page}.md"), {})


@pytest.mark.parametrize(
    "page", ["save-and-load", "runs", "preemption", "optimizer", "collectives", "microbatch"]
)
def test_a_pages_examples(tmp_path, page):
    launch(2, run_page, page=page, folder=tmp_path)


@pytest.mark.parametrize("page", ["divergence", "evaluators"])
def test_the_examples_for_one_process(tmp_path, page):
    launch(1, run_page, page=page, folder=tmp_path)


def run_tutorial_program(folder, flags):
    """Runs the tutorial's train.py in a rank whose process group `launch` has already made."""
    os.chdir(folder)
    rank = dist.get_rank()

    def crash_all_ranks(*_):
        """Stands in for torchrun, which stops the other ranks when rank 0 dies."""
        for pid in pids:
            kill(pid, 9)

    kill = os.kill
    pids = [None] * dist.get_world_size()
    dist.all_gather_object(pids, os.getpid())
    # This rank dies last, so that it can kill the others.
    pids.sort(key=lambda pid: pid == os.getpid())
    with (
        open(f"rank-{rank}.log", "w") as log,
        contextlib.redirect_stdout(log),
        mock.patch.object(sys, "argv", ["train.py", *flags]),
        mock.patch.object(dist, "init_process_group"),
        mock.patch.object(dist, "destroy_process_group"),
        # In place of pausing, wait for the pending save, as `latest` does.
        mock.patch("time.sleep", lambda _: shardkeep.latest("ckpt")),
        mock.patch("os.kill", crash_all_ranks),
    ):
        exec(python_in(TUTORIAL), {})


def test_the_tutorial_crashes_resumes_and_reshards(tmp_path):
    def run_command(ranks, flags, crashes=False):
        """Returns rank 0's first line, and its loss for each step."""
        size = int(ranks)
        killed = range(size) if crashes else ()
        launch(size, run_tutorial_program, killed, folder=tmp_path, flags=shlex.split(flags))
        first, *steps = (tmp_path / "rank-0.log").read_text().splitlines()
        return first, {int(line.split()[1]): line.split()[3] for line in steps}

    pattern = r"^\$ torchrun --nproc-per-node (\d+) train.py(.*)"
    crash, resume, reshard = re.findall(pattern, TUTORIAL.read_text(), re.M)

    first, before = run_command(*crash, crashes=True)
    assert first == "starting a new run" and max(before) == 25

    first, after = run_command(*resume)
    assert first.endswith("ckpt/step-20")
    assert [after[step] for step in range(21, 26)] == [before[step] for step in range(21, 26)]

    first, last = run_command(*reshard)
    assert reshard[0] == "3" and first.endswith("ckpt/step-50")
    assert float(last[51]) < float(before[1]) / 10
    kept = {folder.name for folder in tmp_path.glob("ckpt/step-*")}
    assert kept == {"step-80", "step-90", "step-100"}


def assert_exists(target, anchor, source):
    assert target.exists(), f"{source}: {target}"
    if anchor:
        text = re.sub(r"```.*?```", "", target.read_text(), flags=re.S)
        headings = re.findall(r"^#+ (.*)", text, re.M)
        anchors = [re.sub(r"[^\w-]", "", one.lower().replace(" ", "-")) for one in headings]
        assert anchor in anchors, f"{source}: {target}#{anchor}"


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [REPO / "README.md", *REPO.glob("docs/**/*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            assert_exists(page.parent / name if name else page, anchor, page)


def test_every_page_that_the_sources_mention_exists():
    for folder in ("client", "common", "deploy", "proto", "scripts", "server"):
        for path in filter(os.path.isfile, (REPO / folder).rglob("*")):
            text = path.read_text(errors="ignore")
            for name, anchor in re.findall(r"\b(docs/[\w/-]+\.md)#?([\w-]*)", text):
                assert_exists(REPO / name, anchor, path)


def test_the_readme_lists_every_page():
    readme = (REPO / "README.md").read_text()
    for page in REPO.glob("docs/**/*.md"):
        assert f"({page.relative_to(REPO)})" in readme
