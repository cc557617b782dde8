"""Defines what a check reports, and prints the findings of all ranks."""

import json
import textwrap
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from shardkeep import _native


class Finding(NamedTuple):
    check: str
    # A failure keeps Shardkeep from working. A warning costs speed or safety.
    level: Literal["ok", "warning", "failure"]
    text: str
    advice: str = ""


def attempt(check: str, advice: str, work: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """Runs a check. An exception becomes a finding, so this rank stays in step with the others."""
    findings: list[Finding] = []
    try:
        for finding in work():
            findings.append(finding)
    except Exception as error:
        findings.append(Finding(check, "failure", str(error) or repr(error), advice))
    return findings


def have_failure(findings: Iterable[Finding]) -> bool:
    return any(finding.level == "failure" for finding in findings)


def rate_text(bytes_per_s: float) -> str:
    return f"{bytes_per_s / 1e9:.3g} GB/s"


def render(by_rank: list[list[Finding]], as_json: bool) -> str:
    ranks_of: dict[Finding, list[int]] = {}
    for rank, findings in enumerate(by_rank):
        for finding in dict.fromkeys(findings):
            ranks_of.setdefault(finding, []).append(rank)
    checks = list(dict.fromkeys(finding.check for finding in ranks_of))
    ordered = sorted(ranks_of, key=lambda finding: checks.index(finding.check))
    if as_json:
        listed = [finding._asdict() | {"ranks": ranks_of[finding]} for finding in ordered]
        summary = {"ok": not have_failure(ordered), "world_size": len(by_rank)}
        return json.dumps(summary | {"findings": listed}, indent=2)
    lines = []
    for finding in ordered:
        ranks = ranks_of[finding]
        is_of_some = finding.level != "ok" and len(ranks) < len(by_rank)
        text = f"{_native.name_ranks(ranks)}: {finding.text}" if is_of_some else finding.text
        margin = f"{finding.level:<9}{finding.check:<13}"
        for paragraph in filter(None, (text, finding.advice)):
            plain = "".join(c if c.isprintable() else " " for c in paragraph)
            wrapped = textwrap.wrap(plain, 78, break_long_words=False, break_on_hyphens=False)
            for line in wrapped:
                lines.append(margin + line)
                margin = " " * len(margin)
    counts = [sum(one.level == level for one in ordered) for level in ("failure", "warning")]
    return "\n".join([*lines, "", "Failures: {}. Warnings: {}.".format(*counts)])
