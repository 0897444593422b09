"""Results as JSON data, and back. Each reader gets its own copy, in a first run as in a resume.

A model is packed as ``{"$model": tag, "json": text}``.
"""

from __future__ import annotations

import copy
import math
import re
import sys
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NoReturn, TypeAlias
from weakref import WeakKeyDictionary

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from trueup.flow.errors import UnstorableValue
from trueup.prompts.material import json_text
from trueup.prompts.template import PromptError
from trueup.schema.generator import sets_sorted

MAX_DEPTH = 64
MODEL, ESCAPED = "$model", "$dict"

Packed: TypeAlias = Any

HOMES: WeakKeyDictionary[type, str] = WeakKeyDictionary()  # of classes sent by another process


class Unavailable:
    """Stands for an effect's value that is not at hand. Ignoring it is fine; using it raises."""

    def __init__(self, refuse: Callable[[], NoReturn]) -> None:
        self.refuse = refuse

    def _used(self, *_: object) -> NoReturn:
        self.refuse()

    __getattr__ = __bool__ = __eq__ = __repr__ = __iter__ = __getitem__ = __len__ = _used
    __add__ = __radd__ = __int__ = __float__ = __lt__ = __gt__ = __hash__ = _used


class Tag(str):
    """A model's name in storage, which in this process also holds the class."""

    model: type[BaseModel]
    instance: BaseModel | None = None  # set if its JSON loses something


class _Unfit(Exception):
    path = ""


def pack(value: object, what: str) -> Packed:
    """Raises ``UnstorableValue``, which begins with ``what``."""
    try:
        return _pack(value, 0)
    except _Unfit as unfit:
        where = f" at {unfit.path[:200]}" if unfit.path else ""
        raise UnstorableValue(
            f"{what} cannot be stored: it has {unfit}{where}. Use JSON data or pydantic models."
        ) from None


def unpack(packed: Packed) -> Any:
    if type(packed) is list:
        return [unpack(item) for item in packed]
    if type(packed) is not dict:
        return packed
    if (tag := packed.get(MODEL)) is None:
        return {name: unpack(item) for name, item in packed.get(ESCAPED, packed).items()}
    if tag.instance is not None:
        return copy.deepcopy(tag.instance)
    value = tag.model.__pydantic_validator__.validate_json(packed["json"])
    if "unset" in packed:
        value.model_fields_set.difference_update(packed["unset"])
    return value


def plain(packed: Packed) -> Any:
    """The value with each model as a dict. It needs no class."""
    if type(packed) is list:
        return [plain(item) for item in packed]
    if type(packed) is not dict:
        return packed
    if MODEL in packed:
        return from_json(packed["json"])
    return {name: plain(item) for name, item in packed.get(ESCAPED, packed).items()}


def steady(packed: Packed) -> object:
    """The value as every process has it. A set in an untyped field is packed in any order."""
    try:
        return json_text(unpack(packed))
    except PromptError:  # only the model's own serialisers can write it
        return plain(packed)


def digest(data: object) -> str:
    return sha256(data if isinstance(data, bytes) else to_json(data)).hexdigest()


def is_lossy(packed: Packed) -> bool:
    if type(packed) is dict:
        if MODEL in packed:
            return "lossy" in packed
        return any(map(is_lossy, packed.get(ESCAPED, packed).values()))
    return type(packed) is list and any(map(is_lossy, packed))


@lru_cache(maxsize=4096)
def tag_of(model: type[BaseModel]) -> Tag:
    shape = digest([model.__module__.rpartition(".")[0], *model.model_fields])
    tag = Tag(f"{home_of(model)}:{model.__qualname__}:{shape[:8]}")
    tag.model = model
    return tag


def home_of(cls: type) -> str:
    """By file, since one script is __main__ when it is run and has its name when it is imported."""
    for base in cls.__mro__:
        if base in HOMES and base.__module__ == cls.__module__:
            return HOMES[base]
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return Path(file).stem if file else cls.__module__


def _pack(value: Any, depth: int) -> Packed:
    kind = type(value)
    if kind is str:
        if not value.isascii():
            _serialised(to_json, value)
        return value
    if value is None or kind is int or kind is bool:
        return value
    if kind is Unavailable:
        value.refuse()
    if depth > MAX_DEPTH:
        raise _Unfit(f"more than {MAX_DEPTH} levels, or a cycle,")
    if isinstance(value, BaseModel):
        return _pack_model(value)
    if isinstance(value, dict | list | tuple):
        return _pack_container(value, depth + 1)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _Unfit(f"the number {value}")
        return float(value)
    if isinstance(value, str | int):
        base = str.__str__(value) if isinstance(value, str) else int(value)
        return _pack(value.value if isinstance(value, Enum) else base, depth + 1)
    raise _Unfit(f"a value of type {kind.__name__}")


def _pack_container(value: Any, depth: int) -> Packed:
    step: Any = None
    try:
        if not isinstance(value, dict):
            items = []
            for step, item in enumerate(value):  # noqa: B007
                items.append(_pack(item, depth))
            return items
        fields = {}
        for step, item in value.items():
            if not isinstance(step, str):
                raise _Unfit("a key that is not text")
            fields[_pack(step, depth)] = _pack(item, depth)
    except _Unfit as unfit:
        unfit.path = f"[{step!r}]{unfit.path}"
        raise
    return {ESCAPED: fields} if MODEL in fields or ESCAPED in fields else fields


def _pack_model(value: BaseModel) -> Packed:
    model = type(value)
    text = _serialised(value.model_dump_json, by_alias=True, round_trip=True, warnings=False)
    if _has_sets(model):  # or an equal result would differ between two processes
        python = _serialised(value.model_dump, round_trip=True, warnings=False)
        text = to_json(sets_sorted(from_json(text), python)).decode()
    packed = {MODEL: tag_of(model), "json": text}
    if unset := value.__dict__.keys() - value.__pydantic_fields_set__:
        packed["unset"] = sorted(unset)
    try:
        exact = unpack(packed) == value
    except Exception:  # the user's validators can raise anything
        exact = False
    if not exact:  # excluded or private fields, or a validator that changes its own output
        packed[MODEL] = tag = Tag(packed[MODEL])
        tag.instance = _serialised(copy.deepcopy, value)
        packed["lossy"] = True
    return packed


@lru_cache(maxsize=4096)
def _has_sets(model: type[BaseModel]) -> bool:
    return re.search("'type': '(frozen)?set'", str(model.__pydantic_core_schema__)) is not None


def _serialised(dump: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return dump(*arguments, **options)
    except (ValueError, TypeError) as error:
        raise _Unfit(f"a value with no JSON form ({error})") from None
