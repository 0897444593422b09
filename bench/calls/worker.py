"""Measures one adapter in a process of its own: a round for each line on standard input."""

from __future__ import annotations

import json
import os
import resource
import sys
import time
from typing import Any

from calls import baml, floors, libraries, ours  # noqa: F401 (they register the adapters)
from calls.setup import ADAPTERS, Adapter, Setup, define

BATCH = 10  # calls between two looks at the clock, and recordings that are replayed
FAN_OUT_CPU_S = 2.0  # no new calls start after this
STREAM_AGAIN_S = 2.0
CPU_CAP_S = 5.0


def cpu() -> float:
    """While a timer runs, Linux moves ``process_time`` only at each tick of the scheduler."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_utime + used.ru_stime


class Round:
    def __init__(self, adapter: Adapter, job: dict[str, Any]) -> None:
        self.adapter, self.job = adapter, job
        self.setup = Setup(schema=define(job["classes"]), **job["setup"])
        self.field, self.expected = next(iter(job["value"].items()))

    def prompts(self, start: int, count: int) -> list[str]:
        return [f"{self.job['prompt']} ({number})" for number in range(start, start + count)]

    def glance(self, value: Any) -> None:
        """The check of every result. Comparing all of it would cost as much as a replay."""
        if getattr(value, self.field) != self.expected:
            raise AssertionError(f"wrong result: {value!r:.200}")

    def check(self, value: Any) -> None:
        """The check of the results before and after the clock runs."""
        if value.model_dump() != self.job["value"]:
            raise AssertionError(f"wrong result: {value!r:.200}")

    def start_clock(self) -> float:
        import gc
        import signal

        gc.collect()
        signal.setitimer(signal.ITIMER_PROF, CPU_CAP_S)  # ends this process at the cap
        return cpu()

    def loop(self) -> dict[str, Any]:
        call, mode = self.adapter.build(self.setup), self.setup.mode
        batch = call if self.adapter.takes_many else lambda prompts: map(call, prompts)
        prompts, calls = self.prompts(0, BATCH), 0
        for _ in range(2 if mode == "hit" else 1):  # a miss, then a hit
            for value in batch(prompts):
                self.check(value)
        began = self.start_clock()
        while not calls or cpu() - began < self.job["seconds"]:
            calls += BATCH
            for value in batch(prompts if mode == "hit" else self.prompts(calls, BATCH)):
                self.glance(value)
        spent = cpu() - began
        self.check(value)
        requests = BATCH if mode == "hit" else (BATCH + calls) * (2 if mode == "repair" else 1)
        return {"ms": spent / calls * 1e3, "requests": requests}

    async def fan_out(self) -> dict[str, Any]:
        import asyncio
        from inspect import isawaitable

        call, lanes = self.adapter.build(self.setup), self.setup.concurrency

        async def lane(prompts: list[str], values: list[Any], until: float) -> None:
            for prompt in prompts:
                values.append(await call(prompt))
                if time.process_time() > until:
                    break

        async def all_of(prompts: list[str], until: float) -> list[Any]:
            if self.adapter.takes_many:
                values = call(prompts)
                return await values if isawaitable(values) else values
            values = []
            await asyncio.gather(*(lane(prompts[n::lanes], values, until) for n in range(lanes)))
            return values

        self.check(*await all_of(self.prompts(0, 1), 0))
        prompts = self.prompts(1, max(3 * lanes, self.job["least"]))
        began = self.start_clock()
        values = await all_of(prompts, began + FAN_OUT_CPU_S)
        spent = cpu() - began
        for value in values:
            self.check(value)
        return {"ms": spent / len(values) * 1e3, "requests": len(values) + 1}

    async def stream(self) -> dict[str, Any]:
        # What is loaded or built on first use is paid for once, so a quick stream is timed again.
        stream = self.adapter.build(self.setup)
        for number in (1, 2):
            began, count = self.start_clock(), 0
            partials = stream(*self.prompts(number, 1))
            if hasattr(partials, "__aiter__"):
                async for partial in partials:
                    count, last = count + 1, partial
            else:
                for partial in partials:
                    count, last = count + 1, partial
            spent = cpu() - began
            self.check(last)
            if spent > STREAM_AGAIN_S:
                break
        return {"ms": spent * 1e3, "partials": count, "requests": number}


def serve(name: str) -> None:
    import asyncio
    import signal

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a library may print
    for line in sys.stdin:
        round = Round(ADAPTERS[name], json.loads(line))
        special = {"async": round.fan_out, "stream": round.stream}.get(round.setup.mode)
        result = asyncio.run(special()) if special else round.loop()
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(result), file=answers, flush=True)


def once(name: str, job: str) -> None:
    """The CPU time from the start of the process to its first value."""
    round = Round(ADAPTERS[name], json.loads(job))
    value = round.adapter.build(round.setup)(*round.prompts(0, 1))
    spent = cpu()
    round.check(value)
    print(spent * 1e3, flush=True)
    os._exit(0)
