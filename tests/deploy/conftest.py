import os

import pytest
from deployment import VENV
from programs import BIN


@pytest.fixture
def programs_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{VENV}:{os.environ['PATH']}")
