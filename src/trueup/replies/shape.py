"""What the reader needs to know about an output type, whether pydantic's or a JSON Schema."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

Kind = Literal[
    "any",
    "null",
    "bool",
    "int",
    "float",
    "decimal",
    "str",
    "date",
    "time",  # also a datetime or a duration
    "choice",  # a literal or an enum
    "array",
    "mapping",
    "record",
    "union",
    "nullable",
    "custom",  # a user's validator sees the input before ``inner`` does
]
Extra = Literal["ignore", "allow", "forbid"]
Path = tuple[str | int, ...]


class Slot(NamedTuple):
    """One key of a record. The aliases of a field are slots with the same ``field``."""

    field: str
    shape: Shape
    required: bool = False
    empty_default: bool = False


class Shape:
    """One node of a type. A recursive type is a cycle. Each kind uses a few of the attributes."""

    kind: Kind = "any"
    name: str = ""
    strict: bool = False
    inner: Shape  # the items, the values, or what is nullable or custom
    prefix: tuple[Shape, ...] = ()  # the positions of a tuple
    slots: dict[str, Slot]
    extra: Extra = "ignore"
    choices: tuple[Any, ...] = ()
    members: tuple[str, ...] = ()  # an enum's names, in the order of ``choices``
    branches: tuple[Shape, ...] = ()
    tags: tuple[Any, ...] = ()  # of a discriminated union, in the order of ``branches``
    exclusive: bool = False  # a key's value selects the branch
    probe: Callable[[str], Any]  # JSON text to what the user's validator makes of it
    check: Callable[[int, str], Any] | None = None  # validates JSON text as one branch

    def __init__(self, kind: Kind = "any", **attributes: Any) -> None:
        self.kind = kind
        vars(self).update(attributes)

    @cached_property
    def options(self) -> tuple[Shape, ...]:
        """The shapes that a value may have here, with unions and wrappers opened."""
        found = _reach(self, _alternatives)
        return tuple(shape for shape in found if not _alternatives(shape))

    @cached_property
    def kinds(self) -> frozenset[Kind]:
        return frozenset(shape.kind for shape in self.options)

    @cached_property
    def names(self) -> frozenset[str]:
        """The folded keys of every record in or under this shape."""
        records = (shape for shape in _reach(self, _children) if shape.kind == "record")
        return frozenset(fold(key) for record in records for key in record.slots)

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(slot.field for slot in self.slots.values() if slot.required)

    def item(self, index: int) -> Shape:
        return self.prefix[index] if index < len(self.prefix) else self.inner


ANY = Shape()
NULL = Shape("null")


def fold(name: str) -> str:
    """A name without its case and separators: ``phoneNumber`` equals ``phone_number``."""
    return "".join(filter(str.isalnum, name.casefold()))


def _alternatives(shape: Shape) -> tuple[Shape, ...]:
    if shape.kind == "nullable":
        return shape.inner, NULL
    return (shape.inner,) if shape.kind == "custom" else shape.branches


def _children(shape: Shape) -> tuple[Shape, ...]:
    if shape.kind == "record":
        return tuple(slot.shape for slot in shape.slots.values())
    if shape.kind in ("array", "mapping"):
        return *shape.prefix, shape.inner
    return _alternatives(shape)


def _reach(start: Shape, step: Callable[[Shape], tuple[Shape, ...]]) -> Iterator[Shape]:
    seen, waiting = {start}, [start]
    for shape in waiting:
        yield shape
        fresh = [other for other in dict.fromkeys(step(shape)) if other not in seen]
        seen.update(fresh)
        waiting += fresh
