"""``once="key"``: a step that runs at most once, held to that by a receipt."""

from __future__ import annotations

import json
import shlex
from typing import TYPE_CHECKING, Any, TypeVar

from trueup import credentials
from trueup.agents.driver import CLIInvoker
from trueup.agents.errors import AgentError, stored_error
from trueup.calls import fleet
from trueup.calls.events import log
from trueup.calls.io import IO
from trueup.errors import CacheMiss, InvalidReply, StoreError, TrueupError
from trueup.evidence import kept
from trueup.result import Failed, Ok, Result
from trueup.store.receipts import ONCE, Claim, Receipt, Receipts
from trueup.store.recording import Exchange
from trueup.usage import Line, Usage

if TYPE_CHECKING:
    from trueup.agents.step import AgentStep

T = TypeVar("T")


async def at_most_once(step: AgentStep[T], once: str, io: IO) -> Result[T]:
    task, key = step.task, f"{ONCE}{once}"
    store = task.shared if task.receipts is None else task.receipts
    receipts = Receipts.local() if store is None else Receipts.on(store)
    claim: Claim | Receipt | None
    try:
        if task.mode == "replay":
            claim = await fleet.off_the_loop(io, store, receipts.get, key)
        else:
            start = credentials.scrub(task.message.text)[:200]  # a cut key would not be found
            start = kept(start, task.evidence.request)
            claim = await fleet.claim(io, receipts, key, {"agent": task.identity, "prompt": start})
            if isinstance(claim, Receipt) and claim.state == "claimed":
                return Failed(await fleet.off_the_loop(io, store, _unknown, once, claim))
    except StoreError as error:
        return Failed(error)
    if isinstance(claim, Receipt) and claim.state in ("done", "failed"):
        return await _stored(step, once, claim)
    if task.mode == "replay":
        if task.tools.functions:
            return Failed(CacheMiss(f"The step {once!r} has not run, and replay runs no effect."))
        return await step.attempt(io)
    assert isinstance(claim, Claim)
    with claim:
        result = await step.attempt(io)
        try:
            await fleet.off_the_loop(io, store, _settle, step, claim, result)
        except StoreError as error:  # the work is done, and the claim stops it from running again
            log.error("The outcome of the step %r was not stored: %s", once, error)
    return result


def _settle(step: AgentStep[Any], claim: Claim, result: Result[Any]) -> None:
    exchange = step.exchange
    # Only these invokers put every tool call through the gate.
    is_gated = step.task.caller is not None or isinstance(step.task.invoker, CLIInvoker)
    is_idle = is_gated and not result.tool_counts and not result.attempts
    if result.error is not None and (not step.control.has_begun or is_idle):
        claim.release()
        return
    details = dict((exchange and exchange.details) or step.details(result))
    details.pop("transcript", None)  # it is among the sessions
    if result.session is not None:
        details["session"] = result.session.as_dict()
    said = kept(credentials.scrub(str(result.error)), step.evidence.strictest)
    outcome = {
        "accepted": step.accepted if result.ok else None,
        "failure": result.error and [result.error.kind, said],
        "usage": [line._asdict() for line in result.usage.lines + result.usage.saved_lines],
        "details": {
            name: value for name, value in credentials.scrub_data(details).items() if value
        },
    }
    (claim.done if result.ok else claim.failed)(outcome)


async def _stored(step: AgentStep[T], once: str, receipt: Receipt) -> Result[T]:
    outcome = receipt.outcome
    if receipt.reason is not None:  # a person decided, and may have given the value
        is_text = step.task.output is None and isinstance(outcome, str)
        accepted = outcome if is_text or outcome is None else json.dumps(outcome)
        said = f"The step {once!r} was resolved as failed: {receipt.reason}"
        outcome = {"accepted": accepted}
        if receipt.state == "failed":
            outcome = {"failure": ("task_failed", said), "details": {"reason": receipt.reason}}
    outcome = outcome or {}
    lines = [Line(**line) for line in outcome.get("usage", ())]
    usage = Usage.of((), lines)
    result: Result[T]
    try:
        if outcome.get("failure"):
            raise stored_error(*outcome["failure"])
        if outcome.get("accepted") is None:
            why = receipt.reason or "its answer held a credential"
            raise _done(once, f"there is no value to return ({why})")
        try:
            value = await step.contract.check(step.contract.reread(outcome["accepted"]))
        except InvalidReply as rejection:
            raise _done(once, f"today's checks reject its answer:\n{rejection}") from rejection
        result = Ok(value, (), usage)
        step.accepted = outcome["accepted"]
    except TrueupError as error:
        result = Failed(error, (), usage)
    result.cached = True
    step.restore(result, None, Exchange(None, None, (), (), details=outcome.get("details")))
    return result


def _done(once: str, but: str) -> AgentError:
    return AgentError(
        f"The step {once!r} is done and will not run again, but {but}", kind="already_done"
    )


def _unknown(once: str, receipt: Receipt) -> AgentError:
    message = (
        f"The step {once!r} began and left no outcome, so it was not run again. See what it did, "
        f"then decide: trueup resolve --once {shlex.quote(once)} --action retry|done|fail "
        "--reason TEXT"
    )
    if receipt.is_running:
        message = f"The step {once!r} is still running elsewhere. Ask again when it has ended."
    return AgentError(message, kind="outcome_unknown")
