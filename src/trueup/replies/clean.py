"""A quick proof that a reply needs no more than validation: for most types, one regex match.

A reply that it does not cover is not wrong; it is read the long way.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from trueup.replies.clean_patterns import Writer
from trueup.replies.clean_steps import Steps, stepped
from trueup.replies.plan import plan_for
from trueup.schema import Target

# Escapes that may be a path or LaTeX, or may spell a placeholder or a key in disguise.
_DOUBTFUL_ESCAPE = r"\\(?:[bf/]|[nrt][a-z]|u00[0-7]|u2026|u212[aA])"


class CleanTest:
    def __init__(self, target: Target[Any]) -> None:
        plan = target.derive(plan_for)
        self.shape = plan.shape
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
        if colon > 0 and text[colon + 2 : colon + 3] != " " and self._compact(text):
            return True
        return bool(self._spaced(text))

    @cached_property
    def _compact(self) -> Callable[[str], object]:
        return self._proof(Writer(space="", gap=",?+"))

    @cached_property
    def _spaced(self) -> Callable[[str], object]:
        return self._proof(Writer(space=r"[ \n\r\t]*+", gap=r"[, \n\r\t]*+"))

    def _proof(self, writer: Writer) -> Callable[[str], object]:
        if shapes := stepped(self.shape):
            return partial(Steps(writer, shapes).prove, shape=self.shape)
        return re.compile(writer.space + writer.value(self.shape) + writer.space).fullmatch


def _words(example: Any) -> Iterator[str]:
    if isinstance(example, str):
        yield from re.findall(r"[A-Za-z0-9 @.]+", example)
    elif isinstance(example, dict | list):
        for value in example.values() if isinstance(example, dict) else example:
            yield from _words(value)
