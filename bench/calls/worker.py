"""Measures one adapter in one scenario, in a process of its own."""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

from calls import floors, libraries  # noqa: F401 (they register the adapters)
from calls.setup import (
    ADAPTERS,
    SCENARIOS,
    Scenario,
    Setup,
    define_schema,
)

LOOP_CPU_S = 0.4
LOOP_MAX_CALLS = 3000
FAN_OUT_CPU_S = 4.0  # no new calls start after this
STREAM_AGAIN_S = 2.0
CPU_CAP_S = 20.0


def check(result: Any, scenario: Scenario) -> None:
    ok = len(result.items) == scenario.items if scenario.items else result.age == 36
    if not ok:
        raise AssertionError(f"wrong result: {result!r:.200}")


def measure_cold(build: Any, setup: Setup, scenario: Scenario) -> dict[str, Any]:
    check(build(setup)("Describe the record."), scenario)
    return {"cpu_ms": time.process_time() * 1e3, "requests": 1}


def measure_loop(build: Any, setup: Setup, scenario: Scenario) -> dict[str, Any]:
    call, warmup, calls = build(setup), 10, 0
    for index in [*range(warmup)] * (2 if scenario.mode == "hit" else 1):  # miss, then hit
        check(call(f"Describe record {index}."), scenario)
    wall, cpu = time.perf_counter(), time.process_time()
    while calls < LOOP_MAX_CALLS and time.process_time() - cpu < LOOP_CPU_S:
        for index in range(warmup):
            number = index if scenario.mode == "hit" else warmup + calls
            check(call(f"Describe record {number}."), scenario)
            calls += 1
    per_call = {"hit": 0, "sync": 1, "repair": 2}[scenario.mode]
    return {
        "cpu_ms": (time.process_time() - cpu) / calls * 1e3,
        "wall_ms": (time.perf_counter() - wall) / calls * 1e3,
        "requests": warmup * max(per_call, 1) + calls * per_call,
    }


async def measure_fan_out(build: Any, setup: Setup, scenario: Scenario) -> dict[str, Any]:
    import asyncio

    call, done = build(setup), 0
    each = max(3, 256 // scenario.concurrency)
    check(await call("Warm up."), scenario)

    async def lane(number: int) -> None:
        nonlocal done
        for index in range(each):
            check(await call(f"Describe record {number}.{index}."), scenario)
            done += 1
            if time.process_time() - cpu > FAN_OUT_CPU_S:
                break

    wall, cpu = time.perf_counter(), time.process_time()
    await asyncio.gather(*map(lane, range(scenario.concurrency)))
    return {
        "cpu_ms": (time.process_time() - cpu) / done * 1e3,
        "calls_per_s": done / (time.perf_counter() - wall),
        "requests": done + 1,
    }


async def measure_stream(build: Any, setup: Setup, scenario: Scenario) -> dict[str, Any]:
    async def drain(partials: Any) -> tuple[int, Any]:
        count, last = 0, None
        if hasattr(partials, "__aiter__"):
            async for partial in partials:
                count, last = count + 1, partial
        else:
            for partial in partials:
                count, last = count + 1, partial
        return count, last

    await drain(build(setup._replace(model="items1"))("Warm up."))
    stream = build(setup)
    # A client that is built on first use pays for that once, so a quick stream is timed again.
    for number in (1, 2):
        wall, cpu = time.perf_counter(), time.process_time()
        count, last = await drain(stream(f"Describe the records of shop {number}."))
        spent = time.process_time() - cpu
        check(last, scenario)
        if time.perf_counter() - wall > STREAM_AGAIN_S:
            break
    return {"cpu_ms": spent * 1e3, "partials": count, "requests": 1 + number}


def worker() -> None:
    name, scenario_name, port, directory = sys.argv[1:]
    scenario = SCENARIOS[scenario_name]
    schema = define_schema(nested=scenario.items > 0)
    setup = Setup(scenario.mode, scenario.model, schema, int(port), directory)
    special = {"cold": measure_cold, "async": measure_fan_out, "stream": measure_stream}
    if scenario.mode != "cold":
        import signal

        signal.setitimer(signal.ITIMER_PROF, CPU_CAP_S)  # ends this process at the cap
    result = special.get(scenario.mode, measure_loop)(ADAPTERS[name].build, setup, scenario)
    if not isinstance(result, dict):
        import asyncio

        result = asyncio.new_event_loop().run_until_complete(result)
    print(json.dumps(result), flush=True)
    os._exit(0)  # client shutdown is not part of the measurement
