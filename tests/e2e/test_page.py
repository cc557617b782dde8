"""Tests the status page in headless Chromium.

SHARDKEEP_SCREENSHOT names a file in which to save the manual's picture of the page.
"""

import os
import subprocess

from programs import BIN
from service import PIPES, Job, browse, cli

PIXEL = """([canvas, x, y]) => [...canvas.getContext("2d").getImageData(x, y, 1, 1).data]"""
RED, AMBER = [209, 36, 47, 255], [217, 119, 6, 255]


def photograph(page, service, picture):
    """Takes a screenshot that shows /ckpt in place of the test's folder."""

    def shorten(route):
        route.fulfill(body=route.fetch().text().replace(str(service.root), "/ckpt"))

    page.route("**/api/*", shorten)
    page.reload()
    page.wait_for_selector("dt:text('Resumes from')")
    page.screenshot(path=picture, full_page=True)
    page.unroute_all(behavior="ignoreErrors")


def test_two_stragglers_stand_out_among_16384_ranks(service):
    run = service.root / "llama-405b"
    with Job(2, "llama-405b") as job:
        job.save(run, 1000, 2000)
    cli("retention", run, "--keep-last", "3", "--keep-every", "10000")
    variables = os.environ | {"SHARDKEEP_JOB": "llama-405b", "SHARDKEEP_LAUNCH": "second"}
    command = [BIN / "crowd", run / "step-3000", "16384", "9876", "2001"]
    with subprocess.Popen(command, env=variables, **PIPES) as crowd, browse(service.url) as page:
        try:
            page.wait_for_selector(".badge:text('rank 9876 is silent')")
            # A rank counts as slow only once most of the others have reported their progress.
            page.wait_for_selector(".laggards tr:has-text('2001')")
            rows = [row.split("\t")[:3] for row in page.locator(".laggards tr").all_inner_texts()]
            assert rows[1:] == [["9876", "silent", "node-1234"], ["2001", "slow", "node-0250"]]
            canvas = page.query_selector("canvas")
            for rank, color in ((9876, RED), (2001, AMBER)):
                x, y = 12 + rank % 256 * 4 + 2, 12 + rank // 256 * 4 + 2
                # Both the rank's cell and the ring around it have the color.
                assert page.evaluate(PIXEL, [canvas, x, y]) == color
                assert page.evaluate(PIXEL, [canvas, x + 9, y]) == color
            if picture := os.environ.get("SHARDKEEP_SCREENSHOT"):
                photograph(page, service, picture)
            page.hover("canvas", position={"x": 12 + 4 * 8 + 2, "y": 12 + 4 + 2})
            page.wait_for_selector("#tip:has-text('rank 264: working') >> text=node-0033")
        finally:
            crowd.kill()
    cli("abort", "llama-405b")


def test_names_stay_text_and_a_lost_coordinator_shows(service):
    markup = "<img src=x onerror=document.title=1><b>&amp;"
    run = service.root / markup
    with Job(1, markup) as job, browse(service.url) as page:
        page.wait_for_selector("text=No job has been heard")
        job.save(run, 1, 2)
        job.do("load", run / markup)
        cli("pin", run / "step-1")
        page.wait_for_selector("dt:text('Resumes from')")
        page.click("summary")
        page.wait_for_selector("#runs td:text('pinned')")
        page.wait_for_selector("#timeline .failed")
        assert page.inner_text("h3") == markup
        for part in ("#jobs", "#timeline", "#runs"):
            assert str(run) in page.inner_text(part)
        assert page.locator(".mark").count() == 3
        assert page.locator("img").count() == 0 and page.title() == "Shardkeep"

        service.stop()
        page.wait_for_selector("body.stale #connection:has-text('no answer since')")
        service.start()
        page.wait_for_selector("body:not(.stale)")
