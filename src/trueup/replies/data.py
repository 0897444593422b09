"""JSON data that keeps what Python's own would lose: a number's digits, a repeated key."""

from __future__ import annotations

import json
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from json.encoder import encode_basestring
from typing import Any

from trueup.attempts import quote
from trueup.replies.limits import MAX_DEPTH, no_constant


@dataclass(slots=True, eq=False)
class Number:
    """A JSON number. ``written`` is its spelling in the reply, if that was not JSON's."""

    text: str
    written: str | None = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Number):
            return False
        try:
            return self.text == other.text or Decimal(self.text) == Decimal(other.text)
        except ArithmeticError:  # an exponent that not even Decimal can hold
            return False


@dataclass(slots=True)
class Bare:
    """Text without quotes where a value belongs. Only the type can tell what it is."""

    text: str


@dataclass(slots=True)
class Plain:
    """An unquoted YAML or Markdown value. Unlike ``Bare``, it is normal for a string."""

    text: str
    typed: Any


@dataclass(slots=True)
class Repeated:
    """The values of a key that one object gives more than once."""

    values: list[Any]


class Called(dict[str, Any]):
    """An object written as ``Name(key=value)``."""

    name: str


def to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        grouped: dict[str, list[Any]] = {}
        for key, value in pairs:
            grouped.setdefault(key, []).append(value)
        members = {
            key: each[0] if len(each) == 1 else Repeated(each) for key, each in grouped.items()
        }
    return members


_decoder = partial(
    json.JSONDecoder, parse_float=Number, parse_int=Number, object_pairs_hook=to_object
)
DECODER = _decoder(parse_constant=no_constant)
_WITH_CONSTANTS = _decoder(parse_constant=Bare)


def dump(data: Any) -> str:
    """JSON text, with every number as it was written."""
    if isinstance(data, str):
        return encode_basestring(data)
    if isinstance(data, Number):
        return data.text
    if isinstance(data, dict):
        members = [f"{encode_basestring(key)}:{dump(value)}" for key, value in data.items()]
        return f"{{{','.join(members)}}}"
    if isinstance(data, list):
        return f"[{','.join(map(dump, data))}]"
    if isinstance(data, Repeated):
        return dump(data.values[-1])
    return encode_basestring(data.text) if isinstance(data, Bare | Plain) else json.dumps(data)


def from_python(value: Any) -> Any:
    """Python values as data. Raises ``TypeError`` or ``ValueError`` for what is not JSON."""
    return _WITH_CONSTANTS.decode(json.dumps(value))


def shown(data: Any) -> str:
    """Data as short text, for ``Problem.got``."""
    if isinstance(data, str):
        return quote(data)
    text = data.text if isinstance(data, Bare) else dump(data)
    return text if len(text) <= 120 else f"{text[:120]}…"


def is_empty(data: Any) -> bool:
    return data is None or data in ("", [], {})


def levels(data: Any) -> list[list[Any]]:
    """The values at each depth, down to one past the limit."""
    found = [[data]]
    while len(found) <= MAX_DEPTH + 1:
        below: list[Any] = []
        for value in found[-1]:
            if isinstance(value, dict):
                below += value.values()
            elif isinstance(value, list):
                below += value
            elif isinstance(value, Repeated):
                below += value.values
        if not below:
            break
        found.append(below)
    return found


def too_deep(data: Any, source: str) -> bool:
    if source.count("[") + source.count("{") <= MAX_DEPTH:
        return False
    found = levels(data)[MAX_DEPTH:]
    return bool(found) and any(isinstance(value, dict | list) for value in found[0])


def keys_in(data: Any) -> set[str]:
    return {
        key for level in levels(data) for each in level if isinstance(each, dict) for key in each
    }
