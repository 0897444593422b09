"""Finds the classes of stored models. State never causes an import: only loaded ones are tried."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from trueup.calls.visit import current_visit
from trueup.flow.fingerprint import reached
from trueup.flow.values import ESCAPED, MODEL, Packed, Tag, tag_of, unpack


class Unrestorable(Exception):
    """What was stored does not give the value back, so its body has to run again."""


class Classes:
    """Among classes of one name, such as a factory makes, the one that ``bodies`` use is meant."""

    def __init__(self, bodies: Sequence[object] = ()) -> None:
        self._bodies = bodies
        self._found: dict[str, Tag | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Classes, ()

    def include(self, body: object) -> None:
        if body not in self._bodies:
            self._bodies, self._found = [*self._bodies, body], {}

    def attach(self, stored: Any) -> Packed:
        """Make stored data fit for ``unpack``, in place. Raises ``Unrestorable``."""
        if type(stored) is list:
            for item in stored:
                self.attach(item)
        elif type(stored) is dict and MODEL not in stored:
            for item in stored.get(ESCAPED, stored).values():
                self.attach(item)
        elif type(stored) is dict and not isinstance(name := stored[MODEL], Tag):
            if name not in self._found:
                self._found[name] = self._find(name)
            if "lossy" in stored or (tag := self._found[name]) is None:
                raise Unrestorable
            try:
                unpack({**stored, MODEL: tag})
            except Exception as error:  # the user's validators can raise anything
                raise Unrestorable from error
            stored[MODEL] = tag
        return stored

    def _find(self, name: str) -> Tag | None:
        named = (model for model in _models(BaseModel) if f":{model.__qualname__}:" in name)
        models = {model for model in named if tag_of(model) == name}
        if visit := current_visit.get():
            models = {model for model in models if not visit.trip.is_foreign(model)}
        if len(models) > 1:
            models = {model for model in reached(self._bodies) if model in models}
        return tag_of(models.pop()) if len(models) == 1 else None


def _models(base: type[BaseModel]) -> Iterator[type[BaseModel]]:
    for child in base.__subclasses__():
        yield child
        yield from _models(child)
