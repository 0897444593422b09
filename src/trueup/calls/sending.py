"""Gets one reply: within the limit and the budget, and through transient failures."""

from __future__ import annotations

import copy
import time
from typing import TYPE_CHECKING, Any

from trueup import credentials
from trueup.attempts import Problem
from trueup.calls.copies import share
from trueup.calls.io import IO
from trueup.errors import ProviderError, TrueupError
from trueup.messages import Reply, Request
from trueup.usage import FAILED, NO_USAGE, UNREPORTED, Line, Usage

if TYPE_CHECKING:
    from tenacity import RetryCallState

    from trueup.calls.call import Call
    from trueup.transports import Transport

FIRST_DELAY = 0.5
MAX_DELAY = 30.0
MAX_RETRY_AFTER = 120.0  # a longer wait is for the program to decide on

# After these the provider may have generated a reply, and billed it.
_MAYBE_BILLED = ("timeout", "stream_cut", "bad_response")


async def send(
    call: Call[Any], io: IO, transport: Transport, request: Request, problems: tuple[Problem, ...]
) -> Reply:
    try:
        return await _try(call, io, transport, request, problems)
    except ProviderError as error:
        if not _worth_retrying(error):
            raise
        first = error

    import tenacity  # it costs more than a whole replay, so it joins only after a failure

    back_off = tenacity.wait_random_exponential(FIRST_DELAY, MAX_DELAY, min=FIRST_DELAY / 2)

    def delay(state: RetryCallState) -> float:
        return back_off(state) if last.retry_after is None else last.retry_after

    async def pause(seconds: float) -> None:
        call.emit("retry", error=last, delay=seconds)
        if call.caller.limit is not None and last.kind == "rate_limit":
            call.caller.limit.pause(seconds)
        await io.sleep(seconds)

    last = first
    async for trial in tenacity.AsyncRetrying(
        stop=tenacity.stop_after_attempt(call.caller.retries + 1),
        retry=tenacity.retry_if_exception(_worth_retrying),
        wait=delay,
        sleep=pause,
        reraise=True,
    ):
        with trial:
            if trial.retry_state.attempt_number == 1:
                raise first
            try:
                return await _try(call, io, transport, request, ())
            except ProviderError as error:
                last = error
                raise
    raise last


def _worth_retrying(error: BaseException) -> bool:
    transient = isinstance(error, ProviderError) and error.retryable
    return transient and (getattr(error, "retry_after", None) or 0) <= MAX_RETRY_AFTER


async def _try(
    call: Call[Any], io: IO, transport: Transport, request: Request, problems: tuple[Problem, ...]
) -> Reply:
    """One request, accounted for however it ends."""
    budget, limit = call.caller.budget, None if io.batch else call.caller.limit
    if call.listener is not None:
        await call.listener.begin(request.native, problems)
    hold = slot = None
    usage, maybe_billed = NO_USAGE, False
    try:
        if budget is not None or limit is not None:  # a Dag or an experiment may have set these
            share(call.caller.store, budget, limit)
        if budget is not None:
            hold = await budget.reserve(io, request)
            request = hold.request
        if limit is not None:
            slot = await limit.acquire(io, request)
        if call.visit is not None:  # its driver may have stopped during those waits
            call.visit.go_on()
        call.emit("request", request=request)
        sent = time.monotonic()
        try:
            if call.listener is None:
                reply = await io.send(transport, request)
            else:
                reply = await io.stream(transport, request, call.listener.text)
        except BaseException as raised:
            error = _typed(raised)
            if isinstance(error, ProviderError):
                # A stream that failed has reported only part of what it took.
                reported = error.usage.lines if call.listener is None else ()
                usage = _labelled(reported or (FAILED,), call, request, io)
                maybe_billed = error.kind in _MAYBE_BILLED or bool(error.usage.lines)
                maybe_billed |= error.kind == "connection" and error.status is not None
                if limit is not None and error.kind == "rate_limit":
                    limit.pause(min(error.retry_after or FIRST_DELAY / 2, MAX_RETRY_AFTER))
            elif not isinstance(error, Exception):  # interrupted while the request was out
                usage, maybe_billed = _labelled((FAILED,), call, request, io), True
            call.emit("error", error=error, usage=usage)
            if error is raised:
                raise
            raise error from raised.__cause__ or raised
        call.seconds = (call.seconds or 0.0) + time.monotonic() - sent
        lines = (UNREPORTED,) if reply.usage is None else reply.usage.lines
        usage, maybe_billed = _labelled(lines, call, request, io), True
    finally:
        call.spent += usage.lines
        call.caller.meter.add(usage)
        if limit is not None and slot is not None:
            limit.release(slot, usage)
        if budget is not None and hold is not None:
            budget.settle(hold, usage, maybe_billed)
    reply = Reply(reply.text, reply.finish, usage, *reply[3:])
    call.emit("reply", reply=reply, usage=usage)
    if budget is not None and hold is not None and hold.capped and reply.finish == "length":
        raise budget.exceeded("the reply was cut where the budget ended")
    return reply


def _typed(error: BaseException) -> BaseException:
    if isinstance(error, TrueupError):
        return copy.copy(error)  # a transport may raise one instance for many calls
    if isinstance(error, OSError):
        message = credentials.scrub(f"The request failed: {error!r}")
        return ProviderError(
            message, kind="timeout" if isinstance(error, TimeoutError) else "connection"
        )
    return error


def _labelled(lines: tuple[Line, ...], call: Call[Any], request: Request, io: IO) -> Usage:
    """Usage with what it takes to price it."""
    model = str(request.route)
    labelled = [Line(model, *line[1:9], io.batch) for line in lines]
    budget = call.caller.budget
    return Usage.of(labelled if budget is None else map(budget.priced, labelled))
