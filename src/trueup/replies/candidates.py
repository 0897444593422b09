"""Finds the objects and arrays in a reply, outside its reasoning."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from trueup.attempts import Problem, quote
from trueup.errors import InvalidReply
from trueup.replies import reasoning
from trueup.replies.data import DECODER, too_deep
from trueup.replies.limits import MAX_FALSE_STARTS, TOO_DEEP, TOO_TANGLED
from trueup.replies.patterns import lazy
from trueup.replies.shape import Shape, fold
from trueup.replies.syntax import BadSyntax, Parser

OPENING = lazy(
    r"[{\uff5b\uff3b]|(?<!\x1b)\[(?!\[? ## \w+ ## \]\])|\b[A-Z]\w{0,80}\((?=\s{0,80}\w{1,80}=)"
)
_BRACKET = lazy(r'\\.|"(?>(?:[^"\\\n]++|\\.)*)"?|[{}\[\]]')
_LEAD_IN = r"(?>(?:[\s{\[\uff5b\uff3b\u200b\ufeff]++|(?://|#)[^\n]*+|/\*.{0,400}?(?:\*/|\Z)|\\n)+)"
_DATA_START = lazy(
    rf"(?:{_LEAD_IN}|\w++\()\s*+(?:(\\?[\"'“\u2018]|\Z)|([-\d])|([\w ]{{1,80}})[:=])?", re.DOTALL
)
_COLOUR = lazy(r"\x1b\[[\d;]{0,20}[mK]")
_MAX_STRICT_FAILURES = 8  # each costs as much as the text before it is long


@dataclass(slots=True)
class Candidate:
    """A value, or with a ``problem`` the ruins of one. ``before`` is the prose leading up to it."""

    source: str
    before: str
    data: Any = None
    fixes: list[str] = field(default_factory=list)
    problem: Problem | None = None
    after: str = ""

    @property
    def inline(self) -> bool:
        """Whether it is part of a sentence."""
        lead = self.before[-80:].rpartition("\n")[2].rstrip()
        trail = self.after[:80].partition("\n")[0]
        led = re.search(r"[\w,;(]`?\Z", lead) and not re.search(r"```\w*\Z", lead)
        return bool(led or re.match(r"[`\s]*[\w(]", trail))


class Scan:
    """``answer`` is the reply without its reasoning, and ``found`` the candidates in it."""

    def __init__(self, text: str, shape: Shape) -> None:
        self._text, self._shape = text, shape
        self._prose: list[str] = []
        self._strict_failures = self._false_starts = self._wasted = 0
        self.found: list[Candidate] = []
        self.had_reasoning = False
        self._run()
        self.tail = self._take_prose()
        for candidate, following in zip(self.found, self.found[1:], strict=False):
            candidate.after = following.before
        if self.found:
            self.found[-1].after = self.tail
        self.answer = "".join(each.before + each.source for each in self.found) + self.tail

    def _run(self) -> None:
        text, at = self._text, 0
        tags = reasoning.tags() if reasoning.may_have_tags(text) else None
        tag = tags and tags.search(text)
        opening = OPENING.search(text)
        while True:
            if tags and tag and tag.start() < at:
                tag = tags.search(text, at)
            if opening and opening.start() < at:
                opening = OPENING.search(text, at)
            first = tag if tag and (not opening or tag.start() <= opening.start()) else opening
            self._prose.append(text[at : first.start() if first else None])
            if not first:
                return
            at = self._tag(first) if first is tag else self._value(first.start())

    def _tag(self, tag: re.Match[str]) -> int:
        if reasoning.is_mention(tag):
            self._prose.append(tag[0])
            return tag.end()
        self.had_reasoning = True
        if not reasoning.opens(tag):  # all that came before was reasoning
            self.found, self._prose = [], []
            return tag.end()
        end = reasoning.closing(tag).search(self._text, tag.end())
        return end.end() if end else len(self._text)

    def _value(self, start: int) -> int:
        text = self._text
        if self._strict_failures < _MAX_STRICT_FAILURES:
            try:
                data, end = DECODER.raw_decode(text, start)
            except ValueError:
                self._strict_failures += 1
            except RecursionError:
                raise InvalidReply([TOO_DEEP]) from None
            else:
                if too_deep(data, text[start:end]):
                    raise InvalidReply([TOO_DEEP])
                return self._add(start, end, data=data)
        parser = Parser(text, start)
        try:
            data = parser.value()
        except BadSyntax as error:
            return self._failed(start, error, parser.at)
        if "control_character" in parser.fixes and self._reasoning_end(start, parser.at):
            # A draft's last quote paired up with one beyond the end of the reasoning.
            return self._failed(start, BadSyntax("json_invalid", "a closing quote", start), start)
        return self._add(start, parser.at, data=data, fixes=list(parser.fixes))

    def _failed(self, start: int, error: BadSyntax, reached: int) -> int:
        text = self._text
        if error.code == "too_deep":
            raise InvalidReply([TOO_DEEP])
        end = start + 1
        if self._is_data(start):
            closed = _balanced_end(text, start)
            reached = max(reached, closed or len(text))
            # Whatever is inside a broken value is a part of it, and never an answer.
            end = len(text) if closed is None or closed <= error.at else closed
            end = self._reasoning_end(start, end) or end
            self._add(start, end, problem=_problem(error, text))
        else:
            self._prose.append(text[start])
        self._false_starts += 1
        self._wasted += max(reached - end, 0)
        if self._false_starts > MAX_FALSE_STARTS or self._wasted > 2 * len(text) + 10_000:
            raise InvalidReply([TOO_TANGLED])
        return end

    def _reasoning_end(self, start: int, end: int) -> int | None:
        if reasoning.may_have_tags(self._text[start:end]):
            for tag in reasoning.tags().finditer(self._text, start, end):
                if reasoning.opens(tag):
                    break
                if reasoning.stands_alone(tag) or (
                    tag.end() < end and self._text.startswith('{"', tag.end())
                ):
                    return tag.start()
        return None

    def _is_data(self, start: int) -> bool:
        """Whether a bracket opens data, and not an aside such as "[0, 1)" or "{sic"."""
        found = _DATA_START.match(self._text, start)
        if found is None or found[1] is not None:
            return found is not None
        lead = self._text[max(start - 20, 0) : start].rstrip(" ")
        if not lead or lead.endswith(("\n", "```json")):
            return self._text[start] != "[" or bool(found[2]) or "array" in self._shape.kinds
        if found[2]:
            return not self._shape.kinds.isdisjoint(("array", "any"))
        return bool(found[3]) and fold(found[3]) in self._shape.names

    def _add(self, start: int, end: int, **details: Any) -> int:
        self.found.append(Candidate(self._text[start:end], self._take_prose(), **details))
        return end

    def _take_prose(self) -> str:
        prose, self._prose = "".join(self._prose), []
        return _COLOUR.sub("", prose) if "\x1b" in prose else prose


def _balanced_end(text: str, start: int) -> int | None:
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth == 0 and token[0] in "}]":
            return token.end()
    return None


def _problem(error: BadSyntax, text: str) -> Problem:
    if error.code == "incomplete":
        message = f"The JSON stops before its end; expected {error.expected}. Send all of it."
        return Problem("incomplete", message, (), quote(f"…{text[-40:]}"))
    start = "Invalid JSON: expected" if error.code == "json_invalid" else "Write"
    return Problem(
        error.code, f"{start} {error.expected}", (), quote(text[error.at : error.at + 60])
    )
