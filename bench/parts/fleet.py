"""``bench/fleet.py`` on two workers: the CPU per item of all its processes together."""

import fleet
import pytest
from table import Missing

KINDS = {
    "cold": "cold",
    "replayed": "warm",
    "effect": "with an effect",
    "limited": "with a limit and a budget",
}


def measure(lab):
    try:
        kinds = dict(fleet.rows(lab.pick(1, 2), lab.pick(10, 400, 3000), lab))
    except pytest.skip.Exception as absence:  # how the tests' servers say it
        raise Missing(absence.msg) from None
    return {kind: sum(costs[part] for part in fleet.PARTS) for kind, costs in kinds.items()}


def rows(lab):
    race = lab.race({"trueup": lambda: measure(lab)}, 1)
    for kind, name in KINDS.items():
        yield race.row(f"Workflow on Dask and PostgreSQL, per item, {name}", None, cost=kind)
