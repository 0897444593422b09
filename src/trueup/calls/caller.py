"""``LLMCaller``: a transport, a store and the settings that its calls share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from trueup.calls import modes
from trueup.calls.call import Plan
from trueup.calls.copies import refuse_unshared, share
from trueup.calls.loop import TextContract
from trueup.calls.meter import Meter
from trueup.calls.options import CallOptions, checked_seed, count, seconds
from trueup.errors import ConfigError
from trueup.evidence import EvidencePolicy, Level, policy_of
from trueup.store.address import StoreOrAddress, open_store
from trueup.store.files import FileStore
from trueup.usage import Usage

if TYPE_CHECKING:
    from trueup.calls.budget import Budget
    from trueup.calls.events import Hook
    from trueup.calls.limit import Limit
    from trueup.calls.prompt import Prompt
    from trueup.store.protocol import Store
    from trueup.transports import Transport


class LLMCaller:
    """Makes calls through a transport, and records them if given ``cache_dir`` or ``store``.

    A string such as ``"openai/gpt-5"`` stands for an ``HTTPTransport`` with that default model.
    ``seed`` salts the key. ``retries`` and ``timeout`` apply to each request. ``fallbacks`` are
    models of the same transport, or other transports, to try when a provider fails.
    ``evidence`` says how much of the prompts and replies is stored.
    One caller can serve many threads and event loops.
    """

    def __init__(
        self,
        transport: Transport | str,
        cache_dir: str | os.PathLike[str] | None = None,
        seed: int | str | None = None,
        mode: modes.Mode | None = None,
        *,
        store: StoreOrAddress | None = None,
        retries: int = 3,
        timeout: float | timedelta = 600,
        limit: Limit | None = None,
        budget: Budget | None = None,
        fallbacks: Sequence[Transport | str] = (),
        evidence: EvidencePolicy | Level | None = None,
        on_event: Hook | None = None,
    ) -> None:
        if isinstance(transport, str):
            from trueup.transports import HTTPTransport

            transport = HTTPTransport(aliases={"default": transport})
        if cache_dir is not None and store is not None:
            raise ConfigError("Give cache_dir or store, not both.")
        self.transport = _conforming(transport, "transport", "resolve", "send")
        self.store: Store | None = None if cache_dir is None else FileStore(cache_dir)
        if store is not None:
            self.store = open_store(store)
        self.seed = checked_seed(seed)
        self.mode = None if mode is None else modes.checked(mode)
        self.retries = count("retries", retries)
        self.timeout = seconds("timeout", timeout)
        self.limit: Limit | None = None if limit is None else _conforming(limit, "Limit", "acquire")
        self.budget: Budget | None = None
        if budget is not None:
            self.budget = _conforming(budget, "Budget", "reserve")
        share(self.store, self.limit, self.budget)
        if isinstance(fallbacks, str) or not isinstance(fallbacks, Iterable):
            fallbacks = [] if fallbacks is None else [fallbacks]
        self.fallbacks: tuple[tuple[Transport, str], ...] = tuple(
            (self.transport, other)
            if isinstance(other, str)
            else (_conforming(other, "fallback", "resolve", "send"), "default")
            for other in fallbacks
        )
        self.evidence = policy_of(evidence)
        self.on_event = on_event
        self.meter = Meter()

    def __copy__(self) -> LLMCaller:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        share(self.store, self.limit, self.budget)
        refuse_unshared(self.limit, self.budget)
        return vars(self)

    @property
    def usage(self) -> Usage:
        """All that this caller has spent, and in ``usage.saved`` what replay has saved."""
        return self.meter.total()

    def call(self, prompt: Prompt, model: str = "default", **options: Unpack[CallOptions]) -> str:
        """Ask for plain text."""
        plan: Plan[str] = Plan(self, TextContract(None), model, options)
        return plan.call(prompt).complete().unwrap()


def _conforming(thing: Any, role: str, *methods: str) -> Any:
    if missing := [name for name in methods if not callable(getattr(thing, name, None))]:
        raise ConfigError(
            f"A {type(thing).__name__} cannot be a {role}: it has no {' or '.join(missing)} method."
        )
    return thing
