"""Strings that stand in for a value. The clean path's test and the full one share these lists."""

from __future__ import annotations

import re
from itertools import groupby

from trueup.replies.shape import fold

TYPE_WORDS = (
    "string",
    "str",
    "string | null",
    "string or null",
    "placeholder",
    "lorem ipsum",
    "xxx",
)
GAP_WORDS = (
    *("n/a", "tbd", "etc", "etc.", "nonetype"),
    *("not provided", "not specified", "not available", "not mentioned", "not found"),
)
# These are honest answers too, so they are in doubt only where null was on offer.
NULL_WORDS = ("null", "none", "nil", "undefined", "unknown", "nan")
_OPENERS = ".…<[{?"
_PROMPTS = ("your", "insert")
_REFUSALS = (
    *("i cannot help with", "i can't help with", "i cannot assist", "i can't assist"),
    *("i'm sorry, but i can", "i'm sorry, i can"),
)
_DECLINED = r"\b(?:help|assist|comply|do that|provide|answer|fulfil+|complete|process|generate)\b"

_ELLIPSIS = r"(?:\.{3,}|…)(?:[ (\w]{0,40}\b(?:more|rest|others?|etc|so on|omitted)\b.{0,60})?|\?\?+"
_BRACKETED = r"[<\[{]{1,2} ?([A-Za-z][\w ,|/.'-]{0,80}|\.\.\.)[>\]}]{1,2}"
_PROMPT = r"(?:your|insert)[ _][\w ]{0,40}[ _]here"
_HINTS = frozenset(
    {"string", "str", "text", "value", "name", "number", "integer", "int", "float", "boolean"}
    | {"your", "insert", "here", "placeholder", "todo", "unknown", "..."}
)


def is_placeholder(text: str, key: str, nullable: bool) -> bool:
    """Whether ``text``, under ``key``, looks like a blank to fill in and not like an answer."""
    if not 0 < len(text) < 120:
        return False
    lower = text.lower()
    if lower in TYPE_WORDS or lower in GAP_WORDS or (nullable and lower in NULL_WORDS):
        return True
    if lower.startswith(_REFUSALS):  # "I'm sorry, but I can't recommend it" is a review
        return re.search(_DECLINED, lower) is not None
    if lower.startswith(_PROMPTS):
        return re.fullmatch(_PROMPT, lower) is not None
    if text[0] not in _OPENERS:
        return False
    if re.fullmatch(_ELLIPSIS, lower):
        return True
    inside = re.fullmatch(_BRACKETED, lower)
    if inside is None:
        return False
    if re.fullmatch(r"[a-z_ -]{3,}\d{1,2}", inside[1].strip()):  # <keyword1>, but not <h1>
        return True
    words = re.split(r"[ _,|/-]+", inside[1].strip(" /"))
    named = any(len(word) > 2 and word in fold(key) for word in words)
    # "<br>" and "[sic]" are text; "<full name>" and "[Email]" are not.
    return named or not _HINTS.isdisjoint(words) or (text[0] == "<" and len(words) > 1)


def suspect_start(nullable: bool, *others: str) -> str:
    """A pattern for the start of any JSON string that is a placeholder or one of ``others``."""
    whole = (*TYPE_WORDS, *GAP_WORDS, *(NULL_WORDS if nullable else ()), *others)
    words = [f'{word.lower()}"' for word in whole]
    # A branch that starts with a plain set is skipped at once; a case-blind one is not.
    branches = [
        f"[{re.escape(first + first.upper())}](?i:{'|'.join(re.escape(w[1:]) for w in group)})"
        for first, group in groupby(
            sorted([*words, *_PROMPTS, *_REFUSALS]), key=lambda word: word[0]
        )
    ]
    return "|".join([f"[{re.escape(_OPENERS)}]", *branches])
