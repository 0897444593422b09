"""Sessions: conversations that can be continued, and where their transcripts are kept."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from trueup.agents.errors import AgentError
from trueup.calls.events import log
from trueup.errors import ConfigError, StoreError
from trueup.settings import state_folder
from trueup.store.files import FileStore
from trueup.store.protocol import Store

LATEST = "latest"


@dataclass(frozen=True)
class Session:
    """A conversation as it stood after one step. ``Session(id)`` is wherever it stands now.

    It is a value: resuming it twice gives two branches, and the later one gets a new ``id``.
    If ``is_withheld``, an evidence policy keeps its transcript, and all later ones, unstored.
    """

    id: str
    invoker: str = ""
    digest: str = ""
    is_fork: bool = False
    transcript: str | None = field(default=None, repr=False, compare=False)
    is_withheld: bool = False

    def __post_init__(self) -> None:
        for text in (self.id, self.invoker, self.digest, self.transcript or ""):
            if not isinstance(text, str):
                raise ConfigError(f"A session's id and other fields are text, not {text!r:.60}.")

    @classmethod
    def latest(cls) -> Session:
        """The session of the last step that this kind of invoker ran in the step's ``cwd``."""
        return cls(LATEST)

    def fork(self) -> Session:
        """The same history, to be continued under a new ``id``."""
        return replace(self, is_fork=True)

    def as_dict(self) -> dict[str, Any]:
        """A short reference, as JSON data. It resumes with the same .trueup/ or shared store."""
        return {k: v for k, v in asdict(self).items() if v and k != "transcript"}

    def to_json(self) -> str:
        """``as_dict`` as JSON text."""
        return json.dumps(self.as_dict())

    def export(self) -> str:
        """JSON that also holds the transcript, so that it resumes on any machine."""
        whole = Sessions().load(self, self.invoker, Path.cwd())
        if whole.transcript is None:
            raise not_kept(whole)
        return json.dumps({**whole.as_dict(), "transcript": whole.transcript})

    @classmethod
    def from_json(cls, data: str | bytes | Mapping[str, Any]) -> Session:
        """Read what ``to_json``, ``as_dict`` or ``export`` gave."""
        try:
            return cls(**(data if isinstance(data, Mapping) else json.loads(data)))
        except (ValueError, TypeError, RecursionError, ConfigError) as error:
            raise ConfigError(f"That is not the JSON of a session: {error}") from error


def not_kept(session: Session) -> AgentError:
    return AgentError(
        f"The session {session.id} cannot be resumed, because an evidence policy kept only the "
        "digest of its transcript. Run its steps afresh (mode='refresh', or force= in a "
        "workflow), or keep request, response and trajectory in full.",
        kind="unknown_session",
    )


def new_id() -> str:
    return os.urandom(16).hex()


def digest_of(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()


def as_delta(transcript: str, before: Session | None) -> dict[str, str]:
    """Only what a step added, so that a long conversation is not stored once for each step."""
    if before is not None and before.transcript and transcript.startswith(before.transcript):
        return {"base": before.digest, "text": transcript[len(before.transcript) :]}
    return {"text": transcript}


class Sessions:
    """Transcripts by digest, and for each id and folder a pointer to the newest.

    What a ``shared`` store lacks is looked for in the project's folder.
    """

    _earlier: Store | None = None

    def __init__(self, shared: Store | None = None) -> None:
        self.store: Store = FileStore(state_folder(), private=True)
        if shared is not None:
            self.store, self._earlier = shared, self.store

    def load(
        self,
        session: Session,
        invoker: str,
        cwd: Path,
        find: Callable[[str], str | None] | None = None,
    ) -> Session:
        """The session with its transcript. ``find`` looks among a CLI's own sessions.

        A withheld one may come without, since its digest is enough to replay the next step.
        """
        found = session
        if not session.digest and session.transcript is None:
            name = _latest(invoker, cwd) if session.id == LATEST else _head(session.id)
            if pointer := self._read(name):
                found = replace(Session.from_json(pointer), is_fork=session.is_fork)
        transcript = found.transcript or self._transcript(found.digest)
        if transcript is None and not found.digest and find is not None:
            transcript = find(session.id)
        if not transcript and found.is_withheld:
            return found
        if not transcript and session.id == LATEST:
            why = f"No {invoker} step has run in {cwd}, so there is no session to continue."
        elif not transcript:
            why = (
                f"The session {session.id} is not in {self.store}. To move one between projects "
                "or machines, use session.export()."
            )
        elif found.digest not in ("", digest_of(transcript)):
            why = f"The transcript of the session {found.id} is damaged."
        elif invoker and found.invoker not in ("", invoker):
            why = f"The session {found.id} belongs to {found.invoker}; {invoker} cannot resume it."
        else:
            return replace(found, digest=digest_of(transcript), transcript=transcript)
        raise AgentError(why, kind="unknown_session")

    def keep(self, after: Session, before: Session | None, cwd: Path, *, is_new: bool) -> Session:
        """Store a step's session. A new one that lost the race for its id gets another."""
        try:
            if before is not None:
                self._put(before, None)
            self._put(after, before)
            while not self._advance(after, before) and is_new:
                after = replace(after, id=new_id())
            name = _latest(after.invoker, cwd)
            while not self._point(name, self.store.get(name), after):
                pass
        except (OSError, StoreError) as error:  # it has been paid for, and the value still resumes
            log.warning("The session %s was not stored in %s: %s", after.id, self.store, error)
        return after

    def _advance(self, after: Session, before: Session | None) -> bool:
        name = _head(after.id)
        old = self.store.get(name)
        if old is not None and (before is None or before.digest.encode() not in old):
            return after.digest.encode() in old
        return self._point(name, old, after)

    def _point(self, name: str, old: bytes | None, session: Session) -> bool:
        new = session.to_json().encode()
        return old == new or self.store.swap(name, old, new)

    def _put(self, session: Session, before: Session | None) -> None:
        name = transcript_name(session.digest)
        if session.transcript and not session.is_withheld and self.store.get(name) is None:
            self.store.swap(name, None, json.dumps(as_delta(session.transcript, before)).encode())

    def _transcript(self, digest: str | None) -> str | None:
        parts: dict[str, str] = {}
        while digest:
            if digest in parts or not (delta := self._read(transcript_name(digest))):
                return None
            parts[digest], digest = str(delta.get("text")), delta.get("base")
        return "".join(reversed(parts.values())) or None

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            data = self.store.get(name) or (self._earlier and self._earlier.get(name))
            return dict(json.loads(data or b""))
        except (OSError, ValueError, TypeError):
            return None


def transcript_name(digest: str) -> str:
    return f"sessions/transcripts/{digest if digest.isalnum() else 'invalid'}.json"


def _head(id: str) -> str:
    return f"sessions/heads/{digest_of(id)}.json"


def _latest(invoker: str, cwd: Path) -> str:
    return f"sessions/latest/{digest_of(f'{invoker} {cwd}')}.json"
