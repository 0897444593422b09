"""The transcripts that the items of an agent scan hand on, kept in the state for a resume."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from trueup.agents.sessions import Session, Sessions, transcript_name
from trueup.flow.state import Folder, State
from trueup.store.shelf import store_errors

FOLDER = "carried/"


class Carried(Sessions):
    """No pointer is kept, since a staged folder is never used again."""

    def __init__(self, state: State, *, stores: bool = False) -> None:
        self.store, self.stores = Folder(state.store, FOLDER), stores

    def keep(self, after: Session, before: Session | None, cwd: Path, *, is_new: bool) -> Session:
        if self.stores:
            with store_errors(f"store a transcript in {self.store}"):
                self._put(after, before)
        return after

    def names_behind(self, digests: Iterable[str]) -> set[str]:
        """The entries of the state that make up these transcripts."""
        found: set[str] = set()
        for digest in digests:
            while digest and (name := transcript_name(digest)) not in found:
                found.add(name)
                digest = (self._read(name) or {}).get("base", "")
        return {FOLDER + name for name in found}
