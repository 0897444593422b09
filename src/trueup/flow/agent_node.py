"""Carries out the ``AgentTask`` that a body returned: stage, run or replay, note, publish."""

from __future__ import annotations

import inspect
import os
import time
from typing import Any

from trueup import runtime
from trueup.agents import staging
from trueup.agents.errors import StagingError
from trueup.agents.sessions import Session
from trueup.calls.fleet import off_the_loop
from trueup.calls.io import BLOCKING, IO, SUSPENDING
from trueup.errors import CacheMiss
from trueup.flow import calling, outputs, publication, values
from trueup.flow.agent_effect import AgentEffect
from trueup.flow.agent_task import AgentTask
from trueup.flow.errors import GraphError
from trueup.flow.job import Trace
from trueup.flow.staged_step import StagedStep
from trueup.result import Result


def perform(trace: Trace, work: object) -> Any:
    """The node's result."""
    if not isinstance(work, AgentTask):
        found = type(work).__name__
        raise GraphError(f"The agent {trace.job.node} must return an AgentTask, not a {found}.")
    trace.go_on()
    publication.check(trace, work.publish)
    inputs = {name: _input(trace, name, content) for name, content in work.files.items()}
    step, result = _staged(trace, work, inputs, trace.forced)
    # A model's turns are each recorded as answers, even if what they came to was refused.
    is_old_failure = result.cached and isinstance(result.error, StagingError)
    if is_old_failure and step.task.mode == "auto" and step.is_confined and step.scope is None:
        step, result = _staged(trace, work, inputs, True)
    value = result.unwrap()
    # Noted first, so that gc keeps them for a resume even if what follows fails.
    trace.entry["attachments"] = step.collected
    if trace.job.node.kind == "scan":
        _carry_on(step, result.session)
    if work.then is not None:
        value = work.then(value, dict(step.files))
    values.pack(value, f"The result of {trace.task.target}")  # a node that fails publishes nothing
    if step.publishes:
        publication.publish(trace, work.publish, step.files)
    return value


def _input(trace: Trace, name: str, content: object) -> bytes:
    if not isinstance(content, os.PathLike):
        return outputs.as_bytes(trace, name, content)
    try:
        return trace.read(content)
    except (OSError, ValueError) as error:
        raise StagingError(
            f"Cannot stage {name!r} from {os.fspath(content)!r}: "
            f"{getattr(error, 'strerror', error)}. Give the Path of a file, from the root."
        ) from error


def _carry_on(step: StagedStep, session: Session | None) -> None:
    trace = step.trace
    if session is not None:
        trace.entry["session"] = session.as_dict()
        trace.session = {**session.as_dict(), "transcript": session.transcript}
    elif step.publishes:
        raise GraphError(
            f"The {trace.job.node} has no session to carry on: {step.task.identity} returned "
            "no transcript. Return one in the AgentResponse, or use @dag.agent(over=)."
        )


def _staged(
    trace: Trace, work: AgentTask, inputs: dict[str, bytes], afresh: bool
) -> tuple[StagedStep, Result[Any]]:
    with staging.staged() as folder:
        step = StagedStep(trace, work, inputs, folder)
        doers = getattr(step.task.invoker, "invoke", None), work.extra_check, *work.tools
        if any(map(inspect.iscoroutinefunction, doers)):
            return step, trace.sitting.loop.run(_outcome(step, SUSPENDING, afresh))
        return step, runtime.run(_outcome(step, BLOCKING, afresh))


async def _outcome(step: StagedStep, io: IO, afresh: bool) -> Result[Any]:
    trace, sitting, task = step.trace, step.trace.sitting, step.task
    # In an experiment each cell has keys of its own, so that its recording is its receipt.
    is_effect = not step.is_confined and not sitting.rehearsal
    marker = None
    if task.mode == "refresh" or (afresh and task.mode == "auto"):
        # Once in a run: a resume must meet the same answer again.
        marker = f"logs/{sitting.run_id}/refreshed/{values.digest(trace.task.target)}"
        is_fresh = await off_the_loop(io, sitting.state.store, sitting.state.read, marker)
        task.mode = "auto" if is_fresh else "refresh"
    if task.caller is None:
        step.mode = "refresh" if is_effect and task.mode == "auto" else task.mode
    if sitting.dry:
        return await _forecast(step, io)
    if is_effect:
        result = await AgentEffect(step).result(io, lambda: _noted(step, io))
    else:
        result = await _noted(step, io)
    if marker and result.ok:
        await off_the_loop(io, sitting.state.store, sitting.state.create, marker, True)
    return result


async def _forecast(step: StagedStep, io: IO) -> Result[Any]:
    trace, task = step.trace, step.task
    if task.caller is not None:
        if step.has_functions:  # they may do anything
            trace.halt("unknown")
        if task.mode in ("off", "refresh"):
            step.forecast_as_new()
        task.mode = "replay"
    elif step.mode == "off":
        step.forecast_as_new()
    result = await _noted(step, io)
    if trace.missed:
        trace.halt("unknown")
    return result


async def _noted(step: StagedStep, io: IO) -> Result[Any]:
    """Note the step as a call, or each of a model's turns, since each has its own recording."""
    trace, task, start = step.trace, step.task, time.time()

    def note(key: str | None, result: Result[Any] | None) -> None:
        nonlocal start
        noted = calling.noted(trace, key, task.identity, step.contract.name, [task.message])
        noted["start"], start = start, time.time()
        noted["seconds"] = round(start - noted["start"], 6)
        noted["usage"] = list((step.control if result is None else result).usage.lines)
        if result is not None:
            calling.note_result(noted, result)
            noted["model"] = task.identity

    def on_turn(turn: Any, result: Result[Any]) -> None:
        note(turn.keys[0].digest, result)
        if trace.sitting.dry and isinstance(result.error, CacheMiss):
            trace.missed = turn.store, turn.keys[0]

    task.on_turn, result = on_turn, None
    try:
        result = await (step.attempt(io) if trace.sitting.dry else step.finish(io))
        return result
    finally:
        if task.caller is None:
            note(step.keys[0].digest if step.keys else None, result)
