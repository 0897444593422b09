"""The words around a value, which may take it back, and the words that are the value."""

from __future__ import annotations

import re
from typing import NamedTuple

from trueup.attempts import quote
from trueup.replies.data import Number, Plain
from trueup.replies.notes import Notes
from trueup.replies.patterns import lazy
from trueup.replies.syntax import INVISIBLE, LITERALS, NUMBER

_TOKENS = lazy(
    r"<\|(?:im_start\||start\|)>assistant|<\|start_header_id\|>assistant|<start_of_turn>model"
    r"|<[|\uff5c][\w▁ /]{1,40}[|\uff5c]>|<(?:end_of_turn|eos|bos|pad)>|\[/?INST\]|\[TOOL_CALLS\]"
    r"|\A<s>|</s>\Z"
)
_FRAME = lazy(
    r"```(?:[\w-]*+[ \t]*+\r?\n|json)?(.*?)(?:```)?|<(answer|output|result|response"
    r"|final_answer|json)>(.*)</\2>",
    re.DOTALL | re.IGNORECASE,
)
_CANNOT = (
    r"\b(?:can ?not|can[\u2019']t|could ?n[o\u2019']t|won[\u2019']t|will not|unable to|not able to)"
)
_I_CANNOT = rf"(?:\b(?:I|we)(?:[\u2019']m| am| are| was)? |(?:\A|\n|[.,] )){_CANNOT}"
REFUSAL = lazy(
    rf"{_I_CANNOT} (?:help|assist|comply|fulfil|complete|do (?:that|this)|share|disclose|access"
    r"|answer|list|browse|process|open|read|provide (?:th|personal|private|any)|generate|create)"
    r"|\bas an ai\b|\bmust decline\b|\bI (?:do not|don[\u2019']t) have access\b",
    re.IGNORECASE,
)
_GIVES_UP = rf"(?i){_I_CANNOT} (?!find|identify|see any)|\bplease (?:paste|provide)"
_INVENTED = lazy(
    r"\b(?:made[- ]up|fictional|fictitious|hypothetical|dummy|placeholder|sample|example|fake)"
    r" (?:data|values?|entry|record|output|response|only)\b|\b(?:just|only) an? (?:example"
    r"|template)\b",
    re.IGNORECASE,
)
_ASKS = lazy(
    r"\b(?:please|could you|can you|once you|if you) (?:paste|provide|send|share|give|supply)\b",
    re.IGNORECASE,
)
_INTRODUCES_EXAMPLE = lazy(
    r"\b(?:for example|for instance|e\.g\.|such as|an? (?:example|template|sample)"
    r"|would (?:look|be)"
    r"|(?:should|will|might|could) look|something like|looks? like this|i (?:will|would)(?: then)?"
    r" (?:answer|reply|respond|return)|(?:not|never|n[\u2019']t) (?:be|return|use|send))\b"
    r"[^.\n]{0,60}\Z|(?:\A|\n)\W*(?:example|template|draft|input)\W*\Z",
    re.IGNORECASE,
)
_RETRACTS = lazy(
    r"(?:\A|[.!?\n])[\s*_(`]{0,20}(?:(?:but |oh,? |no,? )?wait|actually|oops|sorry|hmm+|no"
    r"|edit|update)[,:!.\u2014…]"
    r"|\b(?:correction|scratch that|on second thought|i meant|my mistake"
    r"|i made an? (?:mistake|error)"
    r"|(?:ignore|disregard) (?:that|this|the above)|should (?:have been|read|actually|really)"
    r"|should be [^.\n]{1,40}(?:, not|instead|rather than)|(?:change|replace) the \w+ (?:to|with)"
    r"|(?:that|this|above)(?: is| was|[\u2019']s) (?:wrong|incorrect|not right)|i (?:forgot"
    r"|missed))\b",
    re.IGNORECASE,
)
# Another option, or code that goes on to change the value.
_HEDGES = lazy(
    r"\A[\s.,`]*+(?:otherwise|alternatively|or)\b|\A;?\n\w++(?:\.\w++)? ++= ", re.IGNORECASE
)
_CONTINUES = lazy(
    r"\A[\s`,]*+(?:\.\.\.|…)|\b(?:and so on|for brevity|truncated|to be continued"
    r"|\d+ (?:more|others)"
    r"|(?:remaining|rest)\b[^.\n]{0,40}\b(?:omitted|follow|next|similar)|(?:me to|shall i"
    r"|i can) continue"
    r"|(?:only|are|showing) the first \w+|first \d+ of|partial list)\b",
    re.IGNORECASE,
)
_ASSIGNED = lazy(r"(\w+)(?:: ?[\w\[\], .]{1,60})? ?= ?\Z")
_LABEL = (
    r"(?:(?:so|thus|therefore),? )?(?:the |my )?(?:final |correct )?"
    r"(?:answer|result|label|output|classification|category|verdict|response|total|count|value)"
    r"(?:[*_]*:| is:?| =)"
)
_LABELLED = lazy(rf"[#*_ ]*{_LABEL}(.*)", re.IGNORECASE)
_BOXED = lazy(r"[$\\\[( ]*\\boxed\{(?:\\text\{)?([^{}]*)\}\}?[$\\\]) ]*")
_MAX_LINE = 200


def unframed(text: str) -> str:
    """Text without special tokens, and without a fence or a tag around all of it."""
    text = _TOKENS.sub("", text.strip()).strip().strip(INVISIBLE).strip()
    for _ in range(2):
        frame = _FRAME.fullmatch(text)
        if frame and "```" not in (frame[1] or ""):
            text = (frame[1] or frame[3] or "").strip()
    return text


def check_context(before: str, after: str, empty: bool, notes: Notes) -> None:
    """Doubt a value that the prose around it disowns, corrects or calls incomplete."""
    lead = re.sub(r"[\s:]*(?:```\w*)?\s*\Z", "", before[-300:])
    prose = f"{before}\n{after}"
    if empty and (found := REFUSAL.search(prose) or re.search(_GIVES_UP, prose)):
        notes.reject(
            "no_answer", "This declines to answer. Send the answer as JSON.", (), _around(found)
        )
        return
    found = (
        REFUSAL.search(prose)
        or _INVENTED.search(prose)
        or _ASKS.search(before)
        or _INTRODUCES_EXAMPLE.search(lead)
        or _in_passing(lead, before, after)
        or _RETRACTS.search(after)
        or _HEDGES.search(after)
        or _in_a_program(before, after)
        or _CONTINUES.search(after)
        or re.search(r"(?i)\b(?:first \d+ of|only the first|partial list)\b", before)
    )
    if found:
        # No repeat settles this: the model confirms the value by sending it without the prose.
        message = "The text suggests that this is not your whole, final answer. Send that alone."
        notes.reject("disowned", message, (), _around(found))


def _in_a_program(before: str, after: str) -> re.Match[str] | None:
    """A value assigned to a name, which the code after it goes on to change."""
    assigned = _ASSIGNED.search(before[-200:]) if "=" in before[-3:] else None
    if assigned is None:
        return None
    name = re.escape(assigned[1])
    return re.search(
        rf"\b{name}(?:\[|\.\w+(?:\(| *[-+|]?= )| *[-+|]?= )", after.partition("```")[0]
    )


def _in_passing(lead: str, before: str, after: str) -> re.Match[str] | None:
    """A value in the middle of a sentence that does not present it as the answer."""
    if not re.search(r"\w `?\Z", before[-3:]) or re.search(r"\b(?:is|are|as)\W*\Z", lead[-9:]):
        return None
    if negated := re.search(r"(?i)\bnot\W*\Z", lead[-9:]):
        return negated
    offered = re.fullmatch(r"(?i)\W*(?:I['\u2019]d |you can )?(?:use|try)\W*", lead)
    if offered and not re.search(r"(?i)\b(?:if|when|unless|to|instead|as|but|then)\b", after[:200]):
        return None
    return None if re.match(r"(?i)\W*(?:here|sure)", lead) else re.match(r"`?,? [a-z]", after)


def _around(found: re.Match[str]) -> str:
    return quote(found.string[found.start() : found.end() + 40].strip())


def plain(text: str) -> Plain:
    """Unquoted text, with what it would be if it were not a string."""
    if NUMBER.fullmatch(text):
        return Plain(text, Number(text))
    return Plain(text, LITERALS.get(text.lower(), None if text == "~" else text))


class Line(NamedTuple):
    """A line that may be a bare answer. ``apart`` says that it is presented as the answer."""

    data: Plain
    before: str
    after: str
    apart: bool


def scalar_lines(text: str) -> list[Line]:
    lines, end = text.split("\n"), -1
    if len(lines) > 2000:
        return []
    found = []
    for index, line in enumerate(lines):
        start, end = end + 1, end + 1 + len(line)
        # The last sentence may state the answer: "9 + 8 makes 17. The answer is 17."
        sentence = re.split(r"(?<=[.!?]) (?=[A-Z*])", line[-2 * _MAX_LINE :].strip())[-1]
        labelled = _LABELLED.fullmatch(sentence)
        word = _bare(labelled[1] if labelled else line)
        if word and len(word) < _MAX_LINE:
            gap_below = index + 1 == len(lines) or not lines[index + 1].strip()
            apart = bool(labelled) or (index in (0, len(lines) - 1) and gap_below)
            found.append(
                Line(plain(word), text[max(start - 500, 0) : start], text[end : end + 5000], apart)
            )
    return found


def _bare(text: str) -> str:
    text = text.strip().removesuffix(".") if not text.endswith("..") else text
    if len(text) < _MAX_LINE and (boxed := _BOXED.fullmatch(text)):
        text = boxed[1]
    text = text.strip("*`_ ")
    if len(text) > 1 and text[0] + text[-1] in ('""', "''", "“”", "$$"):
        text = text[1:-1]
    return text.rstrip("!。") if text.endswith("..") else text.rstrip(".!。")
