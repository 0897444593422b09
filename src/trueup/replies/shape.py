"""What the reader needs to know about an output type, whether pydantic's or a JSON Schema."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from types import MappingProxyType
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
    routes: Mapping[str, list[Path]] = MappingProxyType({})  # of each field with an AliasPath
    extra: Extra = "ignore"
    choices: tuple[Any, ...] = ()
    members: tuple[str, ...] = ()  # an enum's names, in the order of ``choices``
    branches: tuple[Shape, ...] = ()
    tags: tuple[Any, ...] = ()  # of a discriminated union, in the order of ``branches``
    exclusive: bool = False  # a key's value selects the branch
    probe: Callable[[str], Any]  # JSON text to what the user's validator makes of it
    # Validates JSON text as one branch or, given None, as the whole union.
    check: Callable[[int | None, str], Any] | None = None
    ordered: bool = False  # the user has said that the first branch to fit is the right one
    convert_key: Callable[[str], Any] | None = None  # a mapping's key, as it will be stored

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
        records = (shape for shape in self.parts() if shape.kind == "record")
        return frozenset(fold(key) for record in records for key in record.slots)

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(slot.field for slot in self.slots.values() if slot.required)

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """A record's keys, by their folded form."""
        found: dict[str, list[str]] = {}
        for key in self.slots:
            found.setdefault(fold(key), []).append(key)
        return found

    @cached_property
    def twins(self) -> Callable[[Shape], list[int]]:
        """Gives, for a record of a union, the branches with the same keys of the same kinds."""

        @cache
        def of(one: Shape) -> list[int]:
            branches = enumerate(self.branches if one.kind == "record" else ())
            return [n for n, other in branches if other is not one and _alike(one, other, set())]

        return of

    def item(self, index: int) -> Shape:
        return self.prefix[index] if index < len(self.prefix) else self.inner

    def children(self) -> tuple[Shape, ...]:
        if self.kind == "record":
            return tuple(slot.shape for slot in self.slots.values())
        if self.kind in ("array", "mapping"):
            return *self.prefix, self.inner
        return _alternatives(self)

    def parts(self) -> Iterator[Shape]:
        """This shape and every one under it, each once."""
        return _reach(self, Shape.children)


ANY = Shape()
NULL = Shape("null")


def fold(name: str) -> str:
    """A name without its case and separators: ``phoneNumber`` equals ``phone_number``."""
    return "".join(filter(str.isalnum, name.casefold()))


def _alternatives(shape: Shape) -> tuple[Shape, ...]:
    if shape.kind == "nullable":
        return shape.inner, NULL
    return (shape.inner,) if shape.kind == "custom" else shape.branches


def _alike(one: Shape, other: Shape, seen: set[tuple[Shape, Shape]]) -> bool:
    if one is other or (one, other) in seen:
        return True
    seen.add((one, other))
    if (one.kind, one.choices) != (other.kind, other.choices):
        return False
    if one.kind == "record":
        return one.slots.keys() == other.slots.keys() and all(
            _alike(slot.shape, other.slots[key].shape, seen) for key, slot in one.slots.items()
        )
    ours, theirs = one.children(), other.children()
    return len(ours) == len(theirs) and all(
        _alike(a, b, seen) for a, b in zip(ours, theirs, strict=True)
    )


def _reach(start: Shape, step: Callable[[Shape], tuple[Shape, ...]]) -> Iterator[Shape]:
    seen, waiting = {start}, [start]
    for shape in waiting:
        yield shape
        fresh = [other for other in dict.fromkeys(step(shape)) if other not in seen]
        seen.update(fresh)
        waiting += fresh
