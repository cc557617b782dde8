"""Tests the systemd unit. Each checker is also given a spoiled file, on which it must fail."""

import subprocess

from deployment import UNIT, spoiled
from programs import BIN


def test_systemd_accepts_the_unit_and_finds_it_confined(tmp_path):
    def analyze(text, *command):
        unit = tmp_path / UNIT.name
        unit.write_text(text.replace("/usr/local/bin", str(BIN)))
        done = subprocess.run(["systemd-analyze", *command, unit], capture_output=True, text=True)
        return done.returncode, done.stderr

    # An unknown key only causes a warning, so the output is checked too.
    verify = ["verify", "--recursive-errors=no"]
    assert analyze(UNIT.read_text(), *verify) == (0, "")
    assert "Restarts" in analyze(spoiled(UNIT, "Restart=", "Restarts="), *verify)[1]

    security = ["security", "--offline=true", "--threshold=25"]
    assert analyze(UNIT.read_text(), *security)[0] == 0
    assert analyze(spoiled(UNIT, "CapabilityBoundingSet=\n", ""), *security)[0] == 1
