"""The worst case of ``bench/growth.py``, which has the figures of each."""

import json
import sys

from growth import CASES, FACTOR, TOLERATED
from lab import HERE
from table import compared


def rows(lab):
    options = lab.pick(["--quick", next(iter(CASES))], ["--quick"], [])
    with lab.process([sys.executable, HERE / "growth.py", "--json", *options]) as script:
        cases = list(map(json.loads, script.stdout))
        if all(case["linear"] for case in cases):  # otherwise its status says just that
            script.finish()
    for cost in "cpu", "memory":
        worst = max(cases, key=lambda case: case[f"{cost}_ratio"])
        work = f"Growth of {cost} at {FACTOR} times the size, worst of {len(cases)} cases (times)"
        row = compared(work, worst[f"{cost}_ratio"], "the limit", TOLERATED, 1)
        row.note, row.figures = worst["case"], {case["case"]: case for case in cases}
        yield row
