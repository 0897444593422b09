"""Real components that some tests need. CI sets TRUEUP_TEST_ALL, so that none is skipped."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"


def need(present, what, how):
    if not present:
        give_up = pytest.fail if os.environ.get("TRUEUP_TEST_ALL") else pytest.skip
        give_up(f"{what} is not installed; run `{how}`")
