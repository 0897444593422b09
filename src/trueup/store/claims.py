"""A claim that this process holds, from its taking to its outcome."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from trueup.errors import StoreError
from trueup.store.address import Unreachable

if TYPE_CHECKING:
    from trueup.store.receipts import Receipts, State

acting: set[str] = set()  # the claims that this process is working on


class Claim:
    """The right to act once. Leaving its ``with`` block with no outcome leaves that unknown.

    An outcome that meets a long outage raises, and is still written once the server is back.
    """

    def __init__(self, receipts: Receipts, key: str, token: str) -> None:
        self._receipts, self.key, self._token = receipts, key, token
        self._database, self._is_ending = receipts.database, False
        if self._database is not None:
            self._database.presence.hold(token)
        acting.add(token)

    def done(self, outcome: Any = None) -> None:
        self._end("done", outcome)

    def failed(self, outcome: Any = None) -> None:
        self._end("failed", outcome)

    def release(self) -> None:
        """Nothing was done, for certain, so the key may be claimed again."""
        self._end("open", None)

    def release_soon(self) -> None:
        """The same, without waiting for a shared store."""
        self._end_soon("open", None)

    def __enter__(self) -> Claim:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # Other processes would take a claim for running as long as this one lives.
        if self._is_ending:
            return
        if kind is None:
            with suppress(StoreError):
                self._end("claimed", None)
        if not self._is_ending:
            self._end_soon("claimed", None)

    def _end(self, state: State, outcome: Any) -> None:
        self._is_ending = True
        try:
            is_written = self._write(state, outcome)
        except (Unreachable, KeyboardInterrupt):
            self._end_soon(state, outcome)
            raise
        except BaseException:
            self._is_ending = False
            raise
        if not is_written:
            raise StoreError(f"The receipt {self.key!r} was removed or resolved while it ran.")

    def _end_soon(self, state: State, outcome: Any) -> None:
        self._is_ending = True
        if self._database is not None:
            self._database.backlog.add(self._token, partial(self._write, state, outcome))
            return
        try:
            with suppress(StoreError):
                self._write(state, outcome)
        finally:
            self.let_go()

    def _write(self, state: State, outcome: Any) -> bool:
        is_written = self._receipts.end(self.key, self._token, state, outcome)
        self.let_go()
        return is_written

    def let_go(self) -> None:
        """Stop counting it as running, and write nothing."""
        acting.discard(self._token)
        if self._database is not None:
            self._database.presence.drop(self._token)
