"""How to make again, on a worker, what cloudpickle alone would not get there whole."""

from __future__ import annotations

import typing
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NewType

from pydantic_core import SchemaSerializer, SchemaValidator
from typing_extensions import TypeAliasType

# These pickle as their names, even where no worker can import them.
NAMED = {type(lru_cache(print)), NewType, TypeAliasType, getattr(typing, "TypeAliasType", None)}
COMPILED = {SchemaValidator, SchemaSerializer}


def from_parts(thing: Any) -> tuple[Any, ...]:
    """Reduce one of ``NAMED``. A cache starts empty on each worker."""
    if isinstance(thing, NewType):
        return NewType, (thing.__name__, thing.__supertype__)
    if hasattr(thing, "cache_parameters"):
        return _cached, (thing.__wrapped__, thing.cache_parameters())
    kind: Callable[..., object] = type(thing)
    return partial(kind, type_params=thing.__type_params__), (thing.__name__, thing.__value__)


def from_own_schema(thing: Any) -> tuple[Any, ...]:
    """Reduce one of ``COMPILED``, with a copy of its schema.

    An outer model's schema holds the very dicts of an inner one's. Met through those, the inner
    model would be compiled while they are half unpickled.
    """
    make, arguments = thing.__reduce__()
    return make, _copied(arguments, {})


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


def _copied(part: Any, copies: dict[int, Any]) -> Any:
    """Only the containers are new."""
    if id(part) in copies:
        return copies[id(part)]
    if type(part) is dict:
        copy = copies[id(part)] = {}
        copy.update((name, _copied(each, copies)) for name, each in part.items())
        return copy
    if type(part) in (list, tuple):
        return type(part)(_copied(each, copies) for each in part)
    return part
