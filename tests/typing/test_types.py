from pathlib import Path

from support.commands import python
from support.components import ROOT


def test_a_type_checker_infers_the_result():
    usage = Path(__file__).parent / "usage.py"
    done = python("-m", "mypy", "--strict", "--follow-imports=silent", usage, cwd=ROOT, timeout=600)
    assert done.stdout == "Success: no issues found in 1 source file\n"
