"""The events that a consumer writes about a job, and what a failure should lead to."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from trueup.errors import CacheMiss, MissingExtra, MissingKey, ProviderError, TrueupError
from trueup.events.envelope import (
    FINISHED,
    HALTED,
    REJECTED,
    STARTED,
    Event,
    FixedMeta,
    site,
    timestamp,
)
from trueup.events.errors import LogError, StepFailed
from trueup.events.ids import derived
from trueup.events.processes import without_secrets
from trueup.store.address import Unreachable

if TYPE_CHECKING:
    from trueup.events.inbox import Job
    from trueup.events.spec import Spec

MAX_INTERRUPTIONS = 5  # an event that keeps killing its consumer must not block the rest
MAX_MESSAGE = 4000
HALT = "halted"
CANNOT_START = "cannot_start"


class Answer(NamedTuple):
    """What a step gave: a payload, or an error. ``meta`` has its usage, session and the like."""

    payload: Any = None
    meta: dict[str, Any] | None = None
    error: TrueupError | None = None


class Scribe:
    """Writes in one consumer's name. ``now`` is the time on all that it writes."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._name = spec.name
        self._site = site()
        self._usual = FixedMeta(consumer=spec.name, attempt=1)
        self.now = timestamp()

    def _about(self, job: Job, id: str, type: str, payload: Any, more: Any = None) -> Event:
        meta: dict[str, Any] = self._usual
        if more or job.replay or job.attempt != 1:
            replay = {"replay": job.replay} if job.replay else {}
            meta = {"consumer": self._name, "attempt": job.attempt, **replay, **(more or {})}
        name, here = self._name, self._site
        return Event(
            id, type, self.now, job.thread, job.parent, job.hops, name, here, payload, meta
        )

    def started(self, job: Job) -> Event:
        return self._about(job, job.start_id, STARTED, {}, job.group and job.group.as_meta())

    def repair(self, job: Job, number: int, problems: str) -> Event:
        error = {"kind": "invalid_output", "message": problems[:MAX_MESSAGE]}
        event = self._about(job, f"{job.start_id}.repair{number}", REJECTED, {}, {"error": error})
        event.time = timestamp()
        return event

    def rejected(self, job: Job, answer: Answer, counts: bool) -> Event:
        """An attempt that failed, after which the job is still owed."""
        more = {**(answer.meta or {}), "error": _described(answer), "counts": counts}
        return self._about(job, f"{job.start_id}.failed", REJECTED, {}, more)

    def outcome(self, job: Job, answer: Answer) -> Event:
        spec = self._spec
        more = {**job.group.as_meta(), **(answer.meta or {})} if job.group else answer.meta
        if answer.error is None:
            return self._about(job, job.key, spec.done or FINISHED, answer.payload, more)
        error = _described(answer)
        more = {**(more or {}), "error": error, **({"done": spec.done} if spec.done else {})}
        # Nothing may answer a halt, or the loop would go on through the failed events.
        type = FINISHED if error["kind"] == HALT else spec.failed or FINISHED
        return self._about(job, job.key, type, {"error": error}, more)

    def halted(self, job: Job, answer: Answer) -> Event:
        about = {"error": _described(answer)}
        return self._about(job, derived("halt", job.thread), HALTED, about, about)


def _described(answer: Answer) -> dict[str, str]:
    assert answer.error is not None
    # Scrubbed before it is cut, since half of a credential would no longer be recognised.
    message = without_secrets(str(answer.error))[:MAX_MESSAGE]
    return {"kind": answer.error.kind, "message": message.encode(errors="replace").decode()}


def obstacle(spec: Spec, job: Job, runs: int, usd: float) -> StepFailed | None:
    """Why a job must fail without running, given what its thread has used so far."""
    limits = spec.limits
    if job.fault is not None:
        return job.fault
    if job.is_open and not spec.repeatable:
        return StepFailed(
            f"Attempt {job.attempt} started and left no outcome, so its effects may or may not "
            f"have happened. Find out. Then `trueup redrive {job.key}` runs it again, and with "
            "--dismiss settles it.",
            kind="outcome_unknown",
        )
    if job.interruptions >= MAX_INTERRUPTIONS:
        message = f"The consumer died or was stopped in {job.interruptions} attempts at this event."
        return StepFailed(f"{message} To try again: trueup redrive {job.key}", kind="interrupted")
    if job.attempt or job.replay:  # it is already counted, or a person has asked for it
        return None
    if job.hops > limits.hops:
        breach = f"{limits.hops} hops (limits.hops)"
    elif runs >= limits.runs:
        breach = f"{limits.runs} runs (limits.runs)"
    elif limits.usd is not None and usd >= limits.usd:
        breach = f"${limits.usd:g} (limits.usd)"
    else:
        return None
    message = f"The thread has reached its limit of {breach}. Look for a loop, or raise the limit."
    return StepFailed(message, kind=HALT)


def is_doomed(error: TrueupError) -> bool:
    """Whether every event would fail alike, as with a bad key."""
    if isinstance(error, ProviderError):
        return error.kind in ("auth", "permission", "quota", "not_found")
    return isinstance(error, MissingKey | MissingExtra | CacheMiss | LogError | Unreachable)


def verdict(spec: Spec, job: Job, error: TrueupError) -> Literal["stop", "retry", "fail"]:
    """After a ``stop``, the event is still pending, and the next process runs it."""
    if error.kind == CANNOT_START or (spec.repeatable and is_doomed(error)):
        return "stop"
    if isinstance(error, StepFailed):
        passing = error.retryable
    else:
        passing = spec.repeatable and (
            error.kind == "timeout" or getattr(error, "retryable", False)
        )
    return "retry" if passing and job.failures < spec.retries else "fail"


def delay(job: Job, error: TrueupError) -> float:
    """Seconds before the next attempt: what the provider asked for, or a growing, jittered wait."""
    asked: float | None = getattr(error, "retry_after", None)
    jitter = 0.75 + os.urandom(1)[0] / 512
    return (
        min(asked, 600) if asked is not None else min(2.0 ** min(job.failures - 2, 6), 60) * jitter
    )
