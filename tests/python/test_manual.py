"""The manual's examples run, and their assertions hold."""

import os
import re

import pytest
from programs import REPO
from ranks import launch


def run_page(page, folder):
    os.chdir(folder)
    blocks = re.findall(r"```python\n(.*?)```", (REPO / page).read_text(), re.S)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("page", ["python", "runs", "optimizer", "collectives", "microbatch"])
def test_a_pages_examples(tmp_path, page):
    launch(2, run_page, page=f"docs/{page}.md", folder=tmp_path)


@pytest.mark.parametrize("page", ["divergence", "evaluators"])
def test_the_examples_for_one_process(tmp_path, page):
    launch(1, run_page, page=f"docs/{page}.md", folder=tmp_path)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [REPO / "README.md", *REPO.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [
                    re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
                ]
