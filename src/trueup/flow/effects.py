"""Side effects, each behind a receipt: once in a run, or once for ever."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

from trueup import credentials
from trueup.calls import fleet
from trueup.calls.io import BLOCKING, IO
from trueup.errors import ConfigError
from trueup.evidence import kept
from trueup.flow import values
from trueup.flow.calling import mode_of
from trueup.flow.classes import Unrestorable
from trueup.flow.errors import AmbiguousAttemptError, EffectFailed, GraphError, UnstorableValue
from trueup.flow.job import Trace
from trueup.flow.journal import POLL, Journal
from trueup.flow.state import State, sharded
from trueup.flow.values import Unavailable
from trueup.prompts.material import json_text
from trueup.prompts.template import PromptError
from trueup.store.receipts import ONCE as ONCE, Action, Claim, Receipt

T = TypeVar("T")

_UNKEPT = {"$unkept": True}


class Effect:
    def __init__(self, trace: Trace, name: str, arguments: object, once: str | None) -> None:
        if not isinstance(name, str) or not name or not (once is None or str(once) == once != ""):
            raise GraphError(f"An effect in the {trace.job.node} needs text as its name and once=.")
        self.trace, self.name, self.once = trace, name, once
        self.state, sitting, target = trace.sitting.state, trace.sitting, trace.task.target
        self.about = {"flow": sitting.flow, "run": sitting.run_id, "target": target, "name": name}
        self.site = values.digest([sitting.flow, target, name])
        self.key = f"{ONCE}{once}"
        if once is None:
            try:
                self.identity = values.digest([self.site, json_text(arguments)])[:32]
            except PromptError as error:
                raise UnstorableValue(
                    f"The arguments of {self} identify it, so they must be data. Bind clients "
                    f"and connections in the function instead. {error}"
                ) from None
            self.key = f"effect:{sitting.run_id}:{self.identity}"
            self.met = trace.effects.setdefault(self.site, {})
            turn = values.digest([self.site, self.met.setdefault(self.key, len(self.met))])[:32]
            self.turn = f"logs/{sitting.run_id}/effects/{turn}.json"

    def __str__(self) -> str:
        return f"the effect {self.name!r} of {self.trace.task.target}"

    @property
    def is_replay(self) -> bool:
        return mode_of(self.trace.job.caller) == "replay"

    async def perform(self, io: IO, action: Callable[[], Any]) -> Any:
        trace, receipts = self.trace, self.state.receipts
        trace.unreusable = "it has an effect"
        if trace.sitting.rehearsal:
            return Unavailable(self._rehearsed)
        while True:
            trace.go_on()
            receipt = await self._stored(io, receipts.get, self.key)
            if receipt is None or receipt.state == "open":
                if trace.sitting.dry:
                    return Unavailable(partial(trace.halt, "unknown"))
                if self.is_replay:
                    return self._note("skipped")
                decided = await self._stored(io, self._prepare)
                claim = await fleet.claim(io, receipts, self.key, self.about)
                if isinstance(claim, Claim):
                    with claim:
                        if not self.once:
                            await self._stored(io, self._take_the_turn)
                        if decided is None:
                            return await self._act(io, claim, action)
                        end = claim.done if decided.state == "done" else claim.failed
                        await self._stored(io, end, decided.outcome)
            elif await self._stored(io, lambda found: found.is_running, receipt):
                await io.sleep(POLL)
            elif receipt == await self._stored(io, receipts.get, self.key):  # not ended just now
                return self._reuse(receipt)

    async def _stored(self, io: IO, work: Callable[..., T], *arguments: Any) -> T:
        return await fleet.off_the_loop(io, self.state.store, work, *arguments)

    def _prepare(self) -> Receipt | None:
        """Returns a person's decision, if one stands in for running it."""
        decided = None if self.once else self._clear_the_way() or self._as_before()
        if self.state.receipts.database is None:  # else every write has been committed
            Journal(self.state, self.trace.sitting.run_id).sync(self.trace.job.rests_on)
        return decided

    def _take_the_turn(self) -> None:
        self.state.update(self.turn, lambda _: self.key, durable=True)

    def _clear_the_way(self) -> Receipt | None:
        """Stop if another run left this effect unknown; else join the list of those that may.

        Returns the decision on the very same effect, if this run was stopped to wait for it.
        """
        receipts, waited_for = self.state.receipts, self.trace.task.receipt

        def joined(keys: list[str] | None) -> list[str]:
            unsettled = []
            for key in keys or ():
                receipt = receipts.get(key)
                if receipt is not None and is_unknown(receipt) and receipt == receipts.get(key):
                    self._unknown(receipt)
                if key != self.key and (receipt is None or receipt.state in ("open", "claimed")):
                    unsettled.append(key)
            return [*unsettled, self.key]

        self.state.update(sharded("effects", self.site), joined, durable=True)
        if waited_for and waited_for != self.key and waited_for.endswith(self.identity):
            decided = receipts.get(waited_for)
            if decided is not None and decided.state in ("done", "failed"):
                return decided
        return None

    def _as_before(self) -> Receipt | None:
        """Stop if an earlier attempt did this effect, at this point, with other arguments.

        Only a person can tell a repeat from a new effect. Returns their decision, unless to run it.
        """
        receipts, key = self.state.receipts, self.state.read(self.turn)
        earlier = None if key is None or key in self.met else receipts.get(key)
        if earlier is None or earlier.state == "open":
            return None
        question = f"effect:{self.trace.sitting.run_id}:{values.digest([self.turn, key])[:32]}"
        if (answer := receipts.get(question)) is not None and answer.state != "claimed":
            return None if answer.state == "open" else answer
        if isinstance(claim := receipts.claim(question, self.about), Claim):
            with claim:  # left with no outcome, it waits for one like any other
                pass
        return self._ask(
            question,
            f"This run began {self} before, with other arguments, so this may be a repeat. Keep "
            "clocks, random values and unrecorded calls out of them. Decide whether to run it",
        )

    async def _act(self, io: IO, claim: Claim, action: Callable[[], Any]) -> Any:
        self._note("ran")
        try:
            value = await io.offload(action)
            if inspect.iscoroutine(value) and io is BLOCKING:
                value = self.trace.sitting.loop.run(value)
            elif inspect.isawaitable(value):
                value = await value
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            await self._stored(io, claim.failed, self._storable(cause))
            raise self._failed(cause) from error
        packed: Any = _UNKEPT
        with suppress(UnstorableValue):
            packed = values.pack(value, "")
        await self._stored(io, claim.done, packed)
        return value if packed is _UNKEPT else values.unpack(packed)

    def _reuse(self, receipt: Receipt) -> Any:
        if receipt.state == "claimed":
            self._unknown(receipt)
        self._note("reused")
        if receipt.state == "failed":
            raise self._failed(receipt.reason or receipt.outcome)
        if not receipt.withheld and receipt.outcome != _UNKEPT:
            with suppress(Unrestorable):
                return values.unpack(self.trace.sitting.classes.attach(receipt.outcome))
        return Unavailable(self._unkept)

    def _storable(self, cause: str) -> str:
        return kept(credentials.scrub(cause), self.trace.sitting.evidence.strictest)

    def _note(self, what: str) -> None:
        note = {"name": self.name, "receipt": self.key, "state": what}
        self.trace.entry.setdefault("effects", []).append(note)

    def _unknown(self, receipt: Receipt) -> NoReturn:
        self._ask(
            receipt.key,
            f"It is not known whether {self} took place: it began at {receipt.history[-1]['time']}"
            " and left no outcome. Find out",
        )

    def _ask(self, key: str, question: str) -> NoReturn:
        target, run_id = self.trace.task.target, self.trace.sitting.run_id
        self.trace.entry["receipt"] = key
        message = (
            f"{question}, then call dag.resolve({run_id!r}, {target!r}, "
            'action="retry", "done" or "fail", reason=...), or use `trueup resolve`.'
        )
        self.trace.halt("ambiguous", AmbiguousAttemptError(message, target=target))

    def _failed(self, cause: object) -> EffectFailed:
        return EffectFailed(
            f"{cause}, in {self}. It may have done part of its work, so a resume repeats it only "
            "after it is resolved with the action retry."
        )

    def _rehearsed(self) -> NoReturn:
        raise GraphError(
            f"An experiment runs no effect, so the value of {self} is not at hand. Put that data "
            "in the example, or score a node that does not need it."
        )

    def _unkept(self) -> NoReturn:
        raise UnstorableValue(
            f"The value of {self} was not kept, since it was not JSON data or held a credential. "
            "Have the function return just the data that the node needs."
        )


def is_unknown(receipt: Receipt) -> bool:
    return receipt.state == "claimed" and not receipt.is_running


def resolve(
    state: State, run_id: str, target: str, action: Action, reason: str, value: object = None
) -> Receipt:
    """Settle the effect of ``node``, ``node@item`` or, among several, ``node@item:effect``."""
    journal = Journal(state, run_id)
    met = {  # also the receipts of other runs, and of once=, that this run came upon
        key: entry["target"]
        for entry in journal
        for key in (entry.get("receipt"), *(e["receipt"] for e in entry.get("effects", ())))
        if key
    }

    def names(key: str, about: Mapping[str, Any]) -> list[str]:
        where = about.get("target") if about.get("run") == run_id else met.get(key)
        return [] if where is None else [f"{where}:{about.get('name')}", where]

    def search(receipts: Iterable[Receipt | None]) -> tuple[list[Receipt], list[Receipt]]:
        unsettled = [r for r in receipts if r and r.state in ("claimed", "failed")]
        named = [r for r in unsettled if target in names(r.key, r.about)]
        return [r for r in named if r.state == "claimed"] or named, unsettled

    own = (key for key, where in met.items() if f"{target}:".startswith(f"{where}:"))
    found, unsettled = search(map(state.receipts.get, own if journal.is_whole() else ()))
    if not found:  # only its receipt tells of an effect that a kill cut short
        found, unsettled = search(state.receipts)
    if len(found) != 1:
        options = [name for r in found or unsettled for name in names(r.key, r.about)[:1]]
        raise ConfigError(
            f"{len(found) or 'No'} effects of {target!r} in the run {run_id} need a decision."
            + (f" Name one of: {', '.join(options)}." if options else "")
        )
    return settle(state, found[0].key, action, reason, value)


def settle(state: State, key: str, action: Action, reason: str, value: object = None) -> Receipt:
    if not isinstance(reason, str) or not reason.strip():
        raise ConfigError("Give a reason: it is kept with the decision.")
    if value is not None and action != "done":
        raise ConfigError("A value goes only with the action done.")
    return state.receipts.resolve(key, action, reason, values.pack(value, "The value"))
