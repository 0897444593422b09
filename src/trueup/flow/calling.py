"""A call made through ``ctx``: the ordinary call, forced or forecast, and noted in the journal."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TypeVar

from trueup.calls import modes
from trueup.calls.call import Plan
from trueup.calls.caller import LLMCaller
from trueup.calls.fleet import off_the_loop
from trueup.calls.io import BLOCKING, IO
from trueup.calls.loop import Contract
from trueup.calls.options import CallOptions
from trueup.calls.prompt import Prompt
from trueup.flow.entries import CallNote
from trueup.flow.errors import GraphError
from trueup.flow.job import Trace
from trueup.messages import Message
from trueup.result import Result

T = TypeVar("T")


def mode_of(caller: LLMCaller | None) -> modes.Mode:
    if caller is None:
        return modes.effective(None, offline=True)
    return modes.effective(caller.mode, offline=getattr(caller.transport, "offline", False))


def route_of(caller: LLMCaller, model: str) -> str:
    route = caller.transport.resolve(model)
    return f"{route} at {route.endpoint}" if route.endpoint else str(route)


async def ask(
    io: IO, trace: Trace, contract: Contract[T], prompt: Prompt, model: str, options: CallOptions
) -> Result[T]:
    trace.go_on()
    sitting, caller = trace.sitting, trace.job.caller
    if caller is None:
        raise GraphError(f"The {trace.job.node} makes a call, but its Dag has no caller.")
    call = Plan(caller, contract, model, options).call(prompt)
    if trace.forced and call.mode == "auto":
        call.mode = "refresh"
    marker = None
    if call.mode == "refresh":  # once in a run: a resume must meet the same answer again
        marker = f"logs/{sitting.run_id}/refreshed/{call.keys[0].digest}"
        if await off_the_loop(io, sitting.state.store, sitting.state.read, marker):
            call.mode, marker = "auto", None
    route = str(call.plan.chain[0][1])
    note = noted(trace, call.keys[0].digest, route, contract.name, call.messages)
    if trace.job.key_parts and call.keys[0].attachments:
        trace.unreusable = "a call has an attachment"
    if model != "default":
        note["alias"] = [model, route_of(caller, model)]
    try:
        if sitting.dry:
            result = await call.replay(io)
        else:
            result = call.complete() if io is BLOCKING else await call.finish(io)
    finally:
        note["usage"], note["seconds"] = call.spent, round(time.time() - note["start"], 6)
    if result is None:
        trace.missed = None if call.store is None else (call.store, call.keys[0])
        trace.halt("unknown")
    note_result(note, result)
    if not result.ok:
        trace.unreusable = "a call failed"
    elif marker:
        await off_the_loop(io, sitting.state.store, sitting.state.create, marker, True)
    return result


def note_result(note: CallNote, result: Result[T]) -> None:
    note["key"], note["model"] = result.key or note["key"], result.model or note["model"]
    if result.cached:
        note["cached"], note["usage"] = True, list(result.usage.saved_lines)
    else:
        note["attempts"] = len(result.attempts)
    if not result.ok:
        note["error"] = result.error.kind


def noted(
    trace: Trace, key: str | None, model: str, output: str, messages: Sequence[Message]
) -> CallNote:
    note = CallNote(
        key=key,
        model=model,
        output=output,
        cached=False,
        start=time.time(),
        seconds=0.0,
        usage=[],
    )
    if trace.prompts:
        texts = [message.text for message in messages]
        used = (p for p in trace.prompts.values() if any(p.text in text for text in texts))
        note["prompts"] = [prompt.lineage for prompt in used]
    trace.entry.setdefault("calls", []).append(note)
    return note
