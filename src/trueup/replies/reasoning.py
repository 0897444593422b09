"""Reasoning blocks, in the markup of each family of models."""

from __future__ import annotations

import re
from functools import cache

_HEADER = r"(?:<\|start\|>assistant)?<\|channel\|>"
_FINAL = (
    rf"(?:<\|end\|>\s?)?{_HEADER}(?:final"
    rf"|commentary to=)[^<]{{0,80}}(?:<\|constrain\|>\w{{1,9}})?<\|message\|>"
)


def _element(name: str) -> tuple[str, str]:
    tag = rf"(?i:(?:\w{{1,12}}:)?(?:{name}))"
    return rf"<{tag}(?: \w{{1,20}}=[^<>\n]{{0,80}})?>", rf"</{tag}>"


# How each kind of block opens and closes.
_NATIVE = (
    _element("think|thinking"),
    _element("thoughts?|thought_process|reasoning|scratch_?pad|inner_monologue"),
    (r"\[THINK\]", r"\[/THINK\]"),
    ("◁think▷", "◁/think▷"),
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    (r"<\|think(?:ing)?\|>", r"<\|/think(?:ing)?\|>|<\|end_think(?:ing)?\|>"),
    (r"<\|channel>thought", r"<channel\|>"),
    (rf"{_HEADER}(?:analysis|commentary)<\|message\|>", _FINAL),
    (r"\Aanalysis(?=[A-Z])", "assistantfinal"),
    (r"\AThinking\.\.\.\n", r"\.\.\.done thinking\."),
)
# A prompt for plain text may ask for these, so they count as reasoning only around a value.
_ASKED_FOR = (
    _element("analysis|reflection|draft|reason|rationale"),
    (r"\[\[ ## (?:reasoning|rationale) ## \]\]", r"\n(?=\[\[ ## )"),
    (r"```(?:think|thinking|thought|reasoning)\n", r"\n```(?!\w)"),
)
_BLOCKS = (*_NATIVE, *_ASKED_FOR)
MAX_TAG = 200


@cache
def tags(native: bool = False) -> re.Pattern[str]:
    """Matches any tag. The group's name is "o" or "c", for opening or closing, and the kind."""
    branches = [
        f"(?P<{side}{kind}>{pattern})"
        for kind, pair in enumerate(_NATIVE if native else _BLOCKS)
        for side, pattern in zip("oc", pair, strict=True)
        if not pattern.startswith(r"\n")  # the end of a fence is no tag on its own
    ]
    return re.compile(rf"(?=[<\[◁`aT.])(?:{'|'.join(branches)})")


def may_have_tags(text: str) -> bool:
    # A search for one character is many times quicker than a search for a word.
    return (
        "<" in text
        or "◁" in text
        or ("K" in text and "THINK]" in text)
        or ("`" in text and ("```th" in text or "```re" in text))
        or ("#" in text and "[[ ## r" in text)
        or text.startswith(("analysis", "Thinking..."))
    )


def opens(tag: re.Match[str]) -> bool:
    return str(tag.lastgroup).startswith("o")


def closing(tag: re.Match[str]) -> re.Pattern[str]:
    """What ends the block that ``tag`` opens."""
    return re.compile(_BLOCKS[int(str(tag.lastgroup)[1:])][1])


def is_mention(tag: re.Match[str]) -> bool:
    """Whether a tag is a word of a sentence, as in "the <think> tag"."""
    text, (start, end) = tag.string, tag.span()
    before, after = text[max(start - 2, 0) : start], text[end : end + 12]
    if before[-1:] in ("`", '"', "'") and after[:1] == before[-1:]:
        return True
    if re.match(r" (?:(?:tags?|blocks?|tokens?|marks|opens|is an?)\b|and [<\[])", after):
        return True
    return bool(re.fullmatch(r"\w ", before) and re.match(r" [a-z]|[.,;:)]", after))


def stands_alone(tag: re.Match[str]) -> bool:
    """Whether a closing tag is at the edge of a line, where no JSON string could hold it."""
    text, (start, end) = tag.string, tag.span()
    if start == 0 or text[start - 1] == "\n":
        return True
    return text.startswith(("\n", "\r\n"), end) and not re.fullmatch(
        r"\w ", text[start - 2 : start]
    )


def answer_text(text: str) -> str:
    """The reply without its reasoning blocks. Tags that it only mentions or quotes stay."""
    if not may_have_tags(text):
        return text
    kept: list[str] = []
    at = seen = fences = quotes = 0
    blank, mentioned = True, False
    is_data = has_data = False
    while tag := tags(native=True).search(text, seen):
        between = text[seen : tag.start()]
        if blank and between.strip():
            blank, is_data = False, between.lstrip()[0] in '{["'
        fences += between.count("```")
        quotes += between.replace("\\\\", "").replace('\\"', "").count('"')
        seen = tag.end()
        has_data = has_data or '":' in between
        in_string = quotes % 2 and (is_data or (has_data and not stands_alone(tag)))
        if fences % 2 or in_string or is_mention(tag):
            blank, mentioned = False, mentioned or opens(tag)
        elif not opens(tag):
            glued = not between[-1:].isspace() and not between.endswith(("`", '"', "'", "("))
            if not mentioned and (blank or glued or stands_alone(tag) or _leads_to_data(tag)):
                kept, at, blank, quotes = [], seen, True, 0
            mentioned = False
        elif blank or between.endswith(("\n", "}", "]")):
            kept.append(text[at : tag.start()])
            end = closing(tag).search(text, seen)
            at = seen = end.end() if end else len(text)
        else:
            mentioned = True
    if at == 0:
        return text
    answer = "".join([*kept, text[at:]]).strip()
    return answer.removesuffix("<|return|>").removesuffix("<|end|>")


def _leads_to_data(tag: re.Match[str]) -> bool:
    return tag.string[tag.end() : tag.end() + 20].lstrip().startswith(("{", "[", "```"))
