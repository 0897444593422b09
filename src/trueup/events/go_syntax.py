"""Rewrites a Go-style template as MiniJinja. No text of the template or of an event enters it.

The result only calls ``constant``, ``get``, ``call``, ``truth``, ``items`` and ``show``.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeAlias

from trueup.events.envelope import Event

# The keys from the event to a value, with * for each item of a list. None if not known.
Path: TypeAlias = tuple[str, ...] | None

ROOTS = ("v", *Event.__slots__, "events", "window")
_ACTION = re.compile(
    r"""\{\{(-\s)?(\s*/\*.*?\*/\s*?|(?:"(?:\\.|[^"\\])*"|`[^`]*`|[^"`])*?)(\s-)?\}\}""", re.DOTALL
)
_TOKEN = re.compile(
    r"""\s*("(?:\\.|[^"\\])*"|`[^`]*`|-?\d+(?:\.\d+)?|:=|[(|,]|\)(?:\.\w+)*|\$\w*(?:\.\w+)*"""
    r"|(?:\.\w+)+|\.|\w+|\S)"
)
_WORDS = {"true": True, "false": False, "nil": None}
_SOFT = ("and", "or", "not", "default")  # a missing key is false to these


class BadTemplate(ValueError):
    """``further`` counts the lines from the template's first."""

    further = 0


class Field(NamedTuple):
    """A key that a template reads, ``further`` lines down. If ``is_shown``, it prints it as is."""

    path: tuple[str, ...]
    further: int
    is_shown: bool = False


class _Term(NamedTuple):
    code: str
    path: Path = None
    soft: str | None = None  # the same, where a missing key is no failure

    @property
    def lenient(self) -> str:
        return self.soft or self.code


class _Block(NamedTuple):
    word: str
    names: dict[str, _Term]  # the dot and the variables, as they were outside it
    further: int
    has_else: bool = False


class Rewriter:
    """``functions`` gives the least and the most arguments of each. Raises ``BadTemplate``."""

    def __init__(self, source: str, functions: Mapping[str, tuple[int, int]]) -> None:
        self.constants: list[Any] = []
        self.fields: list[Field] = []
        self._functions = {**functions, "and": (1, 9), "or": (1, 9)}
        self._names = dict.fromkeys(".$", _Term("root", ()))
        self._blocks: list[_Block] = []
        self._further = self._count = 0
        self._tokens: list[str] = []
        try:
            self.code = "".join(self._rewrite(source))
        except (ValueError, RecursionError) as cause:
            error = BadTemplate(cause)
            error.further = self._further
            raise error from None

    def _rewrite(self, source: str) -> list[str]:
        pieces, position, trims = [], 0, False
        while True:
            start = source.find("{{", position)
            text = source[position : start if start >= 0 else None]
            self._further = source.count("\n", 0, max(start, 0))
            if not (match := start >= 0 and _ACTION.match(source, start)) and start >= 0:
                raise ValueError('{{ has no matching }}. To print the braces, write {{"{{"}}.')
            text = text.lstrip() if trims else text
            text = text.rstrip() if match and match[1] else text
            pieces.append(f"{{{{ show({self._constant(text).code}) }}}}")
            if not match:
                break
            if not match[2].lstrip().startswith("/*"):
                self._tokens = _TOKEN.findall(match[2])
                pieces.append(self._action())
                if self._tokens:
                    raise ValueError(f"{self._tokens[0]!r} is not expected in {match[0]:.80}")
            position, trims = match.end(), bool(match[3])
        if self._blocks:
            self._further = self._blocks[-1].further
            raise ValueError(f"this {self._blocks[-1].word} has no {{{{end}}}}")
        return pieces

    def _take(self, *words: str) -> str | None:
        return self._tokens.pop(0) if self._tokens and self._tokens[0] in words else None

    def _action(self) -> str:
        if word := self._take("if", "with", "range"):
            self._blocks.append(_Block(word, self._names, self._further))
            self._names = dict(self._names)
            return self._opening(word)
        if word := self._take("else", "end"):
            if not self._blocks or (word == "else" and self._blocks[-1].has_else):
                raise ValueError(f"this {word} belongs to no if, with or range")
            block = self._blocks.pop()
            self._names = dict(block.names)
            if word == "end":
                return "{% endfor %}" if block.word == "range" else "{% endif %}"
            is_chained = block.word != "range" and self._take("if")
            self._blocks.append(block._replace(has_else=not is_chained))
            return f"{{% elif truth({self._pipeline().lenient}) %}}" if is_chained else "{% else %}"
        if names := self._declared(1):
            term = self._pipeline()
            return f"{{% set {self._bind(names, term.path)} = {term.code} %}}"
        term = self._pipeline()
        if term.path:
            self.fields.append(Field(term.path, self._further, is_shown=True))
        return f"{{{{ show({term.code}) }}}}"

    def _opening(self, word: str) -> str:
        names = self._declared(2 if word == "range" else 1)
        term = self._pipeline()
        if word == "range":
            item = self._bind([".", *names[-1:]], None if term.path is None else (*term.path, "*"))
            return f"{{% for {self._bind(names[:-1], None)}, {item} in items({term.code}) %}}"
        name = self._bind([".", *names] if word == "with" else names, term.path)
        return f"{{% set {name} = {term.lenient} %}}{{% if truth({name}) %}}"

    def _declared(self, most: int) -> list[str]:
        if ":=" not in self._tokens:
            return []
        end = self._tokens.index(":=")
        head, self._tokens = self._tokens[:end], self._tokens[end + 1 :]
        if not re.fullmatch(r"\$\w+(,\$\w+)?", "".join(head)) or len(head[::2]) > most:
            raise ValueError("write $name := VALUE, or range $index, $item := LIST")
        return head[::2]

    def _bind(self, names: list[str], path: Path) -> str:
        self._count += 1
        self._names.update(dict.fromkeys(names, _Term(f"v{self._count}", path)))
        return f"v{self._count}"

    def _pipeline(self) -> _Term:
        term = self._command([])
        while self._take("|"):
            term = self._command([term])
        return term

    def _command(self, piped: list[_Term]) -> _Term:
        name = self._take(*self._functions)
        terms = []
        while self._tokens and self._tokens[0][0] not in "|)":
            terms.append(self._operand())
        if name is None:
            if len(terms) != 1 or piped:
                raise ValueError("expected one value, or a function and its arguments")
            return terms[0]
        terms += piped
        least, most = self._functions[name]
        if not least <= len(terms) <= most:
            number = least if least == most else f"{least} to {most}"
            raise ValueError(f"{name} takes {number} argument{'s' * (most > 1)}, not {len(terms)}")
        codes = [term.lenient if name in _SOFT else term.code for term in terms]
        if name not in ("and", "or"):
            return _Term(f"call('{name}', {', '.join(codes)})")
        code = codes.pop()
        for first in reversed(codes):  # as in Go, it stops at the argument that decides
            decides = "not " if name == "and" else ""
            code = f"({first} if {decides}truth({first}) else {code})"
        return _Term(code)

    def _operand(self) -> _Term:
        token = self._tokens.pop(0)
        if token == "(":
            term = self._pipeline()
            if not self._tokens or self._tokens[0][0] != ")":
                raise ValueError("a ( has no matching )")
            return self._keys(term, self._tokens.pop(0).split(".")[1:])
        if token[0] in ".$":
            name, *keys = token.removesuffix(".").split(".")
            if (name or ".") not in self._names:
                raise ValueError(f"the variable {name} is not set here")
            return self._keys(self._names[name or "."], keys)
        if token[0] == "`":
            return self._constant(token[1:-1])
        if token in _WORDS:
            return self._constant(_WORDS[token])
        if re.match(r'"|-?\d', token):
            return self._constant(json.loads(token, strict=False))
        if token in ROOTS:
            raise ValueError(f"a field starts with a dot: write .{token}")
        if token == "-":
            raise ValueError('for a key that holds a dash, write index .payload "the-key"')
        raise ValueError(
            f"{token!r} is not supported here. Templates have fields, if, with, range, pipes and: "
            f"{', '.join(sorted(self._functions))}."
        )

    def _keys(self, term: _Term, keys: list[str]) -> _Term:
        for key in keys:
            if term.path == () and key not in ROOTS:
                close = get_close_matches(key.lower(), ROOTS, 1, 0.75)
                raise ValueError(
                    f"an event has no .{key}. Did you mean .{(close or [f'payload.{key}'])[0]}?"
                )
            name = self._constant(key).code
            path = None if term.path is None else (*term.path, key)
            term = _Term(f"get({term.code}, {name})", path, f"get({term.lenient}, {name}, true)")
        if keys and term.path:
            self.fields.append(Field(term.path, self._further))
        return term

    def _constant(self, value: object) -> _Term:
        self.constants.append(value)
        return _Term(f"constant({len(self.constants) - 1})")
