"""Regexes that spell out a type: only its keys, each once and in order, with values that no fix
and no doubt could touch. They leave JSON's own grammar to the validator.
"""

from __future__ import annotations

import json
import re

from trueup.replies.placeholders import suspect_start
from trueup.replies.shape import Shape, Slot

_MAX_NODES = 400  # bounds the time to compile
_MAX_LEVELS = 12
_MAX_REPEATS = 4  # how often a recursive type is unrolled

_NEVER = "(?!)"
_SCALARS = {
    "null": "null",
    "bool": "(?:true|false)",
    "int": r"[-0-9]++",
    "float": r"[-0-9.]{1,40}+",
    # pydantic reads a JSON number through a float, which keeps 15 digits and no trailing zero.
    "decimal": r'(?:"-?[0-9]++(?:\.[0-9]+)?"|[-0-9]++(?!\.)|[-0-9.]{1,15}+(?<!0))',
    "date": r'"[0-9]{4}-[0-9]{2}-[0-9]{2}"',
    "time": r'"(?:[0-9]{4}-|[0-9]{2}:)[-+0-9:.TZ ]*+"',
}
_DURATION = r'"(?:-?P|[0-9]{2}:[0-9]{2}:)[^"]*+"'


class Writer:
    """``space`` is what may follow an opening bracket or a colon, and ``gap`` a value."""

    def __init__(self, space: str, gap: str) -> None:
        self.space, self.gap = space, gap
        self._nodes = 0

    def value(self, shape: Shape, above: tuple[Shape, ...] = (), nullable: bool = False) -> str:
        self._nodes += 1
        if shape.name == "timedelta" and shape.kind == "time":
            return _DURATION
        if shape.kind in _SCALARS:
            return _SCALARS[shape.kind]
        if shape.kind == "str":
            return f'"(?!{suspect_start(nullable)})[^"]*+"'
        if shape.kind == "choice":
            plain = [each for each in shape.choices if isinstance(each, str | int | None)]
            return _one_of([literal(each) for each in plain])
        if self._nodes > _MAX_NODES or len(above) > _MAX_LEVELS:
            return _NEVER
        if above.count(shape) >= _MAX_REPEATS:
            return _NEVER
        above = (*above, shape)
        match shape.kind:
            case "custom":
                return self.value(shape.inner, above, nullable)
            case "nullable":
                return f"(?:null|{self.value(shape.inner, above, True)})"
            case "union" if shape.exclusive or not has_rivals(shape):
                return _one_of([self.value(each, above, nullable) for each in shape.branches])
            case "array":
                fixed = "".join(self.value(each, above) + self.gap for each in shape.prefix)
                item = self.value(shape.inner, above) + self.gap
                return rf"\[{self.space}{fixed}(?>(?:{item})*)\]"
            case "record" if has_plain_keys(shape):
                guard = guarded_key(shape)
                members = (
                    self.member(key, slot, key == guard, above)
                    for key, slot in first_keys(shape).items()
                )
                return rf"\{{{self.space}{''.join(members)}\}}"
        return _NEVER  # no pattern can show that the keys of a free-form object differ

    def member(self, key: str, slot: Slot, guarded: bool, above: tuple[Shape, ...] = ()) -> str:
        value = self.value(slot.shape, above)
        if guarded:
            value = f'"(?!"|{suspect_start(True, key)})[^"]*+"'
        member = f"{literal(key)}:{self.space}{value}{self.gap}"
        return member if slot.required else f"(?>{member}|)"


def has_plain_keys(record: Shape) -> bool:
    return all(len(routes) == 1 for routes in record.routes.values())


def first_keys(record: Shape) -> dict[str, Slot]:
    """One key for each field, so that none can be given twice."""
    firsts: dict[str, str] = {}
    for key, slot in record.slots.items():
        firsts.setdefault(slot.field, key)
    return {key: record.slots[key] for key in firsts.values()}


def guarded_key(record: Shape) -> str | None:
    """A record whose every string is a blank or its own key has such a string here."""
    slots = first_keys(record).items()
    return next((key for key, slot in slots if slot.required and slot.shape.kind == "str"), None)


def literal(value: object) -> str:
    return re.escape(json.dumps(value, ensure_ascii=False))


def _one_of(patterns: list[str]) -> str:
    return f"(?>(?:{'|'.join(patterns) or _NEVER})(?![0-9.eE]))"


def has_rivals(union: Shape) -> bool:
    """Whether the validator could read an object or an array as the wrong branch."""
    kinds = [shape.kind for shape in union.options]
    return kinds.count("record") > 1 or kinds.count("array") > 1
