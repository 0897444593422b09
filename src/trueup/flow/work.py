"""Runs bodies. This is all that an executor is handed, here or in another process."""

from __future__ import annotations

import inspect
import time
import traceback
from collections.abc import Sequence
from functools import partial
from types import CoroutineType
from typing import Any

from trueup import credentials
from trueup.calls.fleet import enclosing_state
from trueup.calls.many import DOOMING
from trueup.calls.visit import current_visit
from trueup.errors import CacheMiss, TrueupError
from trueup.flow import sources, values
from trueup.flow.context import AsyncContext, Context
from trueup.flow.entries import Entry
from trueup.flow.errors import GraphError, Halt, RunChanged, UnstorableValue
from trueup.flow.fleet.crew import WorkerLost, here, in_turn
from trueup.flow.job import Job, Outcome, Task, Trace
from trueup.flow.reuse import Reuse, rekeyed
from trueup.prompts.material import clip
from trueup.prompts.spec import CarryRef, FileRef, InputRef, ItemRef, Source
from trueup.prompts.template import PromptError

MAX_MESSAGE = 4000

# After one of these, a node's other items would only be paid for and fail as well.
_ENDS_THE_NODE = DOOMING | {"graph", "unstorable", "unsupported_type"}


def perform(job: Job, tasks: Sequence[Task]) -> list[Outcome]:
    """The outcomes of the first tasks: at least one, and as many as prove quick."""
    outcomes, visit = [], current_visit.get()
    job.rests_on = max(job.rests_on, tasks[0].rests_on)
    if visit and job.key_parts and not job.is_rekeyed and job.sitting.home != here():
        job.key_parts, job.is_rekeyed = rekeyed(job), True
    for task in in_turn(tasks):
        outcomes.append(outcome := _attempt(Trace(job, task)))
        if ends_the_node(outcome) or job.sitting.is_over:
            break
    if job.sitting.home == here():
        return outcomes
    if visit is None:
        job.sitting.loop.close()
    return [_sent_home(outcome)._replace(is_uncounted=visit is None) for outcome in outcomes]


def ends_the_node(outcome: Outcome) -> bool:
    return outcome.error is not None and outcome.entry["error"]["kind"] in _ENDS_THE_NODE


def lost(task: Task, error: WorkerLost) -> Outcome:
    entry = task.entry("failed")
    entry["seconds"] = 0.0
    note_error(entry, error)
    return Outcome(entry, error)


def note_error(entry: Entry, error: BaseException) -> None:
    """Describe a failure, and the last line of the user's code on its way."""
    if isinstance(error, CacheMiss):  # its diff reads the whole store, and quotes the prompt
        message = f"{error.args[0]} `trueup explain` says what changed."
    else:
        message = f"{'' if isinstance(error, TrueupError) else f'{type(error).__name__}: '}{error}"
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if sources.is_project(frame.f_code.co_filename)
    ]
    entry["error"] = {
        "kind": error.kind if isinstance(error, TrueupError) else "exception",
        "message": clip(credentials.scrub(message), MAX_MESSAGE).encode(errors="replace").decode(),
        "where": places[-1] if places else "",
    }


def _attempt(trace: Trace) -> Outcome:
    entry, node = trace.entry, trace.job.node
    outer = enclosing_state.set(trace.sitting.state.store)
    try:
        leading = [values.unpack(packed) for packed in trace.task.leading]
        ctx = (AsyncContext if trace.job.is_async else Context)(trace)
        for spec in node.prompt_specs:
            trace.prompts[spec.name] = trace.job.prompts.resolve(
                spec, partial(_look_up, trace.job, leading, ctx)
            )
        reuse = None if node.cache == "off" else Reuse(trace)
        if reuse is None or not reuse.restore():
            entry["value"] = _body(trace, ctx, leading)
            if reuse is not None:
                reuse.keep()
    except (Exception, Halt, BaseExceptionGroup) as error:
        entry.pop("value", None)
        if entry["status"] == "done":
            _fail(trace, error)
    finally:
        enclosing_state.reset(outer)
    if _lacks_files() and trace.sitting.home != here():
        for part in ("value", "failures", "due"):  # it is run again where the files are
            entry.pop(part, None)  # type: ignore[misc]
        entry["status"], trace.error = "running", None
    if trace.error is not None:
        note_error(entry, trace.error)
    entry["seconds"] = round(time.time() - entry["start"], 6)
    return Outcome(entry, trace.error, trace.missed, trace.session)


def _body(trace: Trace, ctx: Context | AsyncContext, leading: list[Any]) -> values.Packed:
    job, node = trace.job, trace.job.node
    inputs = job.inputs
    supplied = {"ctx": ctx, "inputs": inputs}
    named = {name: supplied[name] if name in supplied else inputs[name] for name in node.named}
    value = node.body(*leading, **named)
    if type(value) is CoroutineType:
        value = trace.sitting.loop.run(value)
    for name, effect in ctx.begun_effects if isinstance(ctx, AsyncContext) else ():
        if (stage := inspect.getcoroutinestate(effect)) != inspect.CORO_CLOSED:
            if stage == inspect.CORO_CREATED:
                effect.close()
            raise GraphError(f"The {node} is async, so it must await ctx.effect({name!r}, ...).")
    if trace.entry["status"] != "done" or _lacks_files():
        raise Halt  # the body caught what was meant to stop it
    if node.agent is not None:
        from trueup.flow import agent_node

        value = agent_node.perform(trace, value)
    try:
        packed = values.pack(value, f"The result of {trace.task.target}")
    except UnstorableValue as error:
        raise UnstorableValue(f"{error} See the {node}.") from None
    if trace.task.expected or not job.keeps_results:
        _hold_to_earlier(trace, packed)
    return packed


def _lacks_files() -> bool:
    return (visit := current_visit.get()) is not None and visit.lacks is not None


def _hold_to_earlier(trace: Trace, packed: values.Packed) -> None:
    """A result that a resume computes again must be the same, and so must an agent's files."""
    mark = values.digest([values.steady(packed), trace.entry.get("attachments")])
    if trace.task.expected not in (None, mark, values.digest(packed)):
        raise RunChanged(
            f"The result of {trace.task.target} could not be restored, and running it again gave "
            "another, on which the finished work does not rest. Start a new run."
        )
    trace.entry["expected"] = mark


def _fail(trace: Trace, error: BaseException) -> None:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    entry, node = trace.entry, trace.job.node
    if isinstance(error, PromptError):
        error.args = (f"In {trace.task.target}, of the {node}: {error}",)
    entry["status"], trace.error = "failed", error
    entry["failures"] = failures = trace.task.failures + 1
    if node.retry and (delay := node.retry.delay(failures, error)) is not None:
        entry["status"], entry["due"] = "retrying", time.time() + delay


def _look_up(job: Job, leading: list[Any], ctx: Context | AsyncContext, source: Source) -> Any:
    if isinstance(source, ItemRef | CarryRef):
        return leading[isinstance(source, CarryRef)]
    if isinstance(source, FileRef):
        try:
            return ctx.read_text(source.file)
        except OSError as error:
            raise PromptError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return (job.inputs if isinstance(source, InputRef) else job.params)[source.name]


def _sent_home(outcome: Outcome) -> Outcome:
    """Only trueup's errors are sure to survive the way from another process."""
    if isinstance(miss := outcome.error, CacheMiss):  # its diff would read the whole store
        return outcome._replace(error=CacheMiss(outcome.entry["error"]["message"], key=miss.key))
    if outcome.error is None or isinstance(outcome.error, TrueupError):
        return outcome
    return outcome._replace(error=RuntimeError(outcome.entry["error"]["message"]))
