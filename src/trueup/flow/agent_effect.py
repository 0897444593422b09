"""An agent task that can act outside its folder: an effect, whose outcome includes its files."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import Any

from trueup.agents.driver import CLIInvoker
from trueup.agents.errors import AgentError
from trueup.agents.sessions import Session
from trueup.calls.io import IO
from trueup.errors import InvalidReply
from trueup.flow import values
from trueup.flow.effects import Effect
from trueup.flow.staged_step import StagedStep
from trueup.result import Ok, Result
from trueup.store.key import Key, key_head
from trueup.store.receipts import Claim, Receipt

_OURS = "$agent"  # tells a step's own outcome from a value that a person gave


class AgentEffect(Effect):
    def __init__(self, step: StagedStep) -> None:
        self.step = step
        fields = {**step.key_fields(), "history": step.task.session and step.task.session.digest}
        asked = Key(key_head(fields), [step.task.message]).digest
        super().__init__(step.trace, "agent", asked, None)

    def __str__(self) -> str:
        return f"the agent task of {self.trace.task.target}"

    @property
    def is_replay(self) -> bool:
        return False

    async def result(self, io: IO, run: Callable[[], Awaitable[Result[Any]]]) -> Result[Any]:
        """Run the step at most once in this run, or else give what became of it."""
        receipt = await self._stored(io, self.state.receipts.get, self.key)
        if receipt is not None and receipt.state != "open":
            outcome = await self.perform(io, run)
        elif self.step.task.mode == "replay":
            return await run()
        else:
            async with self.step.slot(io):  # first, so that a kill while it waits leaves no claim
                outcome = await self.perform(io, run)
        return await self._restored(outcome) if isinstance(outcome, Receipt) else outcome

    async def _act(self, io: IO, claim: Claim, action: Callable[[], Any]) -> Any:
        step = self.step
        result = await action()
        # Only these invokers put every tool call through the gate.
        is_gated = step.task.caller is not None or isinstance(step.task.invoker, CLIInvoker)
        if not result.ok and (not step.control.has_begun or (is_gated and not result.tool_counts)):
            await self._stored(io, claim.release)
            return result
        self._note("ran")
        if not result.ok:
            cause = f"{result.error.kind}: {result.error}".rstrip(".")
            await self._stored(io, claim.failed, self._storable(cause))
            raise self._failed(cause) from result.error
        session = result.session and result.session.as_dict()
        outcome = {_OURS: step.accepted, "files": step.collected, "session": session}
        await self._stored(io, claim.done, outcome)
        return result

    def _reuse(self, receipt: Receipt) -> Any:
        if receipt.state != "done":
            return super()._reuse(receipt)
        self._note("reused")
        return receipt

    async def _restored(self, receipt: Receipt) -> Result[Any]:
        step, outcome = self.step, receipt.outcome
        session = step.task.session
        if receipt.withheld:
            raise self._done("its answer held a credential, and was not kept")
        if isinstance(outcome, dict) and _OURS in outcome:
            accepted = outcome[_OURS]
            session = outcome["session"] and Session.from_json(outcome["session"])
            if not step.take_files(outcome["files"]):
                raise self._done("its files are gone, or held a credential and were not kept")
        else:
            value = values.plain(outcome)
            if value is None and step.task.output is not None:
                raise self._done("it was resolved with no value")
            accepted = str(value or "") if step.task.output is None else json.dumps(value)
            step.publishes = False
        try:
            value = await step.contract.check(step.contract.reread(accepted))
        except InvalidReply as rejection:
            raise self._done(f"the checks reject its answer:\n{rejection}") from rejection
        result = Ok(value, (), step.control.usage)
        result.session, result.cached = session, True
        return result

    def _done(self, but: str) -> AgentError:
        message = f"This run has done {self} and will not repeat it, but {but}. Start a new run."
        return AgentError(message, kind="already_done")
