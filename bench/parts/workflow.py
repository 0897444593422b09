"""CPU per item of a map of validated calls, beside LangGraph and Hamilton.

Cold is a first run. Warm is the same run in a new process, from the cache on disk. Imports and a
rehearsal are not counted. The peers' call is one POST on ``http.client`` and one validation.
"""

from functools import partial

from parts import workflow_worker as worker

FLAT = 0.8  # the cost of an item may grow by a quarter, for noise
MAX_MIB = 500
OTHERS = [name for name in worker.LIBRARIES if name not in ("trueup", "LangGraph/cache-only")]


def measure(lab, name, items):
    """The folder stays until the end: on ext4, deleting it can slow the next round's writes."""
    python, folder, costs = lab.python(worker.LIBRARIES[name][0]), lab.folder(), {}
    for phase, requests in ("cold", items + worker.REHEARSED), ("warm", 0):
        with lab.requests(requests):
            output, mib = lab.weigh([python, "-m", worker.__name__, name, items, folder, lab.port])
        costs |= {f"{phase}_ms": float(output), "mib": max(mib, costs.get("mib", 0))}
    return costs


def rows(lab):
    items, many = lab.pick(5, 1000), lab.pick(10, 10_000, 100_000)
    contestants = {name: partial(measure, lab, name, items) for name in worker.LIBRARIES}
    race = lab.race(contestants, 3, keep=["LangGraph"])
    for phase in "cold", "warm":
        name, cost = f"Workflow, per item, {phase}", f"{phase}_ms"
        yield race.row(name, 2, cost=cost)
        yield race.row(f"{name}, cache-only LangGraph aside", 2, cost=cost, against=OTHERS)
    sizes = {"trueup": many, f"itself on {items:,}": items}
    large = lab.race({name: partial(measure, lab, "trueup", n) for name, n in sizes.items()}, 1)
    for phase in "cold", "warm":
        yield large.row(f"Workflow of {many:,} items, per item, {phase}", FLAT, cost=f"{phase}_ms")
    yield large.row(f"Workflow of {many:,} items, memory (MiB)", 1, cost="mib", limit=MAX_MIB)
