"""A proof, in one regex match, that a reply needs no more than validation.

The pattern spells out the type: only its keys, each once and in order, with values that no fix
and no doubt could touch. It leaves JSON's own grammar to the validator. A reply that it does not
match is not wrong; it is read the long way.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from trueup.replies.placeholders import suspect_start
from trueup.replies.plan import plan_for
from trueup.replies.shape import Shape
from trueup.schema import Target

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
# Escapes that may be a path or LaTeX, or may spell a placeholder or a key in disguise.
_DOUBTFUL_ESCAPE = r"\\(?:[bf/]|[nrt][a-z]|u00[0-7]|u2026|u212[aA])"


class CleanTest:
    def __init__(self, target: Target[Any]) -> None:
        plan = target.derive(plan_for)
        self._shape = plan.shape
        # A copy of an example holds its longest string. With no string, "" is in every reply.
        self._markers = [max(_words(example), key=len, default="") for example in plan.examples]

    def passes(self, text: str) -> bool:
        if "\\" in text:
            text = text.replace("\\\\", "__").replace('\\"', "__")
            if re.search(_DOUBTFUL_ESCAPE, text):
                return False
        for marker in self._markers:
            if marker in text:
                return False
        # Providers' own structured output has no spaces, and a pattern without them is quicker.
        colon = text.find('":')
        if colon > 0 and text[colon + 2 : colon + 3] != " " and self._compact.fullmatch(text):
            return True
        return self._spaced.fullmatch(text) is not None

    @cached_property
    def _compact(self) -> re.Pattern[str]:
        return _Writer(space="", gap=",?+").pattern(self._shape)

    @cached_property
    def _spaced(self) -> re.Pattern[str]:
        return _Writer(space=r"[ \n\r\t]*+", gap=r"[, \n\r\t]*+").pattern(self._shape)


class _Writer:
    """``space`` is what may follow an opening bracket or a colon, and ``gap`` a value."""

    def __init__(self, space: str, gap: str) -> None:
        self._space, self._gap = space, gap
        self._nodes = 0

    def pattern(self, shape: Shape) -> re.Pattern[str]:
        return re.compile(self._space + self._value(shape, ()) + self._space)

    def _value(self, shape: Shape, above: tuple[Shape, ...], nullable: bool = False) -> str:
        self._nodes += 1
        if shape.name == "timedelta" and shape.kind == "time":
            return _DURATION
        if shape.kind in _SCALARS:
            return _SCALARS[shape.kind]
        if shape.kind == "str":
            return f'"(?!{suspect_start(nullable)})[^"]*+"'
        if shape.kind == "choice":
            plain = [each for each in shape.choices if isinstance(each, str | int | None)]
            return _one_of([_literal(each) for each in plain])
        if self._nodes > _MAX_NODES or len(above) > _MAX_LEVELS:
            return _NEVER
        if above.count(shape) >= _MAX_REPEATS:
            return _NEVER
        above = (*above, shape)
        match shape.kind:
            case "custom":
                return self._value(shape.inner, above, nullable)
            case "nullable":
                return f"(?:null|{self._value(shape.inner, above, True)})"
            case "union" if shape.exclusive or not _has_rivals(shape):
                return _one_of([self._value(each, above, nullable) for each in shape.branches])
            case "array":
                fixed = "".join(self._value(each, above) + self._gap for each in shape.prefix)
                item = self._value(shape.inner, above) + self._gap
                return rf"\[{self._space}{fixed}(?>(?:{item})*)\]"
            case "record" if all(len(routes) == 1 for routes in shape.routes.values()):
                return rf"\{{{self._space}{''.join(self._members(shape, above))}\}}"
        return _NEVER  # no pattern can show that the keys of a free-form object differ

    def _members(self, record: Shape, above: tuple[Shape, ...]) -> Iterator[str]:
        fields = set()
        guarded = False
        for key, slot in record.slots.items():
            if slot.field in fields:
                continue
            fields.add(slot.field)
            value = self._value(slot.shape, above)
            if slot.required and slot.shape.kind == "str" and not guarded:
                # A record whose every string is a blank or its own key has one here.
                value, guarded = f'"(?!"|{suspect_start(True, key)})[^"]*+"', True
            member = f"{_literal(key)}:{self._space}{value}{self._gap}"
            yield member if slot.required else f"(?>{member}|)"


def _literal(value: object) -> str:
    return re.escape(json.dumps(value, ensure_ascii=False))


def _one_of(patterns: list[str]) -> str:
    return f"(?>(?:{'|'.join(patterns) or _NEVER})(?![0-9.eE]))"


def _has_rivals(union: Shape) -> bool:
    """Whether the validator could read an object or an array as the wrong branch."""
    kinds = [shape.kind for shape in union.options]
    return kinds.count("record") > 1 or kinds.count("array") > 1


def _words(example: Any) -> Iterator[str]:
    if isinstance(example, str):
        yield from re.findall(r"[A-Za-z0-9 @.]+", example)
    elif isinstance(example, dict | list):
        for value in example.values() if isinstance(example, dict) else example:
            yield from _words(value)
