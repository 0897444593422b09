"""What stands around a value in a reply, and the short way for a clean value in harmless prose."""

from __future__ import annotations

import re

from trueup.attempts import Problem, quote
from trueup.errors import InvalidReply
from trueup.replies import prose, reasoning
from trueup.replies.candidates import OPENING, Candidate
from trueup.replies.clean import CleanTest
from trueup.replies.notes import Notes
from trueup.replies.outline import PAIR
from trueup.replies.patterns import lazy
from trueup.replies.shape import Shape, fold

_DEBRIS_AFTER = lazy(
    r"""[\s}\]]*+(?:,\s*+(?:["'{\[\d]|\w++: *+(?:["'\d]|true|false|\Z)|\Z|```)"""
    r"""|["'][\w ]{1,80}["']\s*+:)"""
    r"""|[^{\[]*?["\d]\s*+[}\]]|[}\]]?"\s*+,|\s*+[+*]\s*+(?:\[|\d++\s*+\Z)"""
)
_DEBRIS_BEFORE = lazy(r"""(?:["'][\w ]{1,80}["']\s*:|["}\]]\s*,)\s*\Z""")
# Anything else at the start, such as a quote or a ">", may be a disguise of the whole reply.
_PLAIN_START = lazy(r"\s*+(?:```\w*+\n\s*+)?(?:[\w#*]|\Z)")
_NO_WORDS = lazy(r"(?:```\w*+|[\s\ufeff\u200b]++)*+")
_FIRST_KEY = lazy(r'[\[\s]*+\{\s*+"')
_ODD = lazy("[\x1b\ud800-\udfff]")


def clean_value(text: str, clean: CleanTest) -> tuple[str, tuple[str, ...]] | None:
    """The reply's only value and its framing, if the long way would find nothing else to do.

    The prose gets every check of the long way, and the value is not parsed.
    """
    first = OPENING.search(text)
    if first is None or not _FIRST_KEY.match(text, start := first.start()):
        return None
    end = text.rfind("}" if first[0] == "{" else "]") + 1
    before, source, after = text[:start], text[start:end], text[end:]
    if (
        not (before.strip() or after.strip())  # the reader has tried that
        or not _PLAIN_START.match(before)
        or OPENING.search(after)
        or _ODD.search(before + after if source.isascii() else text)
        or (reasoning.may_have_tags(text) and reasoning.tags().search(text))
        or not clean.passes(source)
    ):
        return None
    found = Candidate(source, before, after=after)
    if after[:1] == "," or _debris(found) or has_label(before, clean.shape):
        return None
    framing, notes = framing_of(before, after, repeated=False), Notes()
    if "prose" in framing:
        prose.check_context(before, after, True, notes)  # an empty value is held to more
    return None if notes.problems or is_fragment(found, clean.shape) else (source, framing)


def has_label(text: str, shape: Shape) -> bool:
    """Whether a line starts with one of the type's keys and a colon."""
    labels = (PAIR.match(line.lstrip(" -")) for line in text.split("\n") if ":" in line)
    return any(label and fold(label[2]) in shape.names for label in labels)


def check_debris(candidate: Candidate) -> None:
    """Bits of JSON next to a value show that it is only a part of what the model wrote."""
    if debris := _debris(candidate):
        message = "Invalid JSON: some of it is outside the brackets. Send one whole value."
        raise InvalidReply([Problem("json_invalid", message, (), quote(debris[0][-60:]))])


def _debris(candidate: Candidate) -> re.Match[str] | None:
    debris = _DEBRIS_AFTER.match(candidate.after[:2000])
    return debris or _DEBRIS_BEFORE.search(candidate.before[-100:])


def framing_of(before: str, after: str, repeated: bool) -> tuple[str, ...]:
    around = f"{before}\n{after}"
    signs = {
        "fence": "```" in around,
        "prose": _NO_WORDS.fullmatch(around) is None,
        "invisible": "\ufeff" in around or "\u200b" in around,
        "several_values": repeated,
    }
    return tuple(name for name, applies in signs.items() if applies)


def is_fragment(candidate: Candidate, shape: Shape) -> bool:
    """Whether it is the value of one field in a reply of ``key: value`` lines."""
    lines = [line.lstrip(" -*") for line in candidate.before[-2000:].split("\n")]
    if not lines[-1].strip():
        return False
    lines += candidate.after[:2000].split("\n")[1:]
    named = [pair for line in lines if (pair := PAIR.match(line)) and fold(pair[2]) in shape.names]
    return len(named) > 1 and any(pair.end() == len(pair.string) for pair in named)
