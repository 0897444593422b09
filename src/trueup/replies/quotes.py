"""Where a string ends, when the quotes inside it were not escaped."""

from __future__ import annotations

import re

from trueup.replies.patterns import lazy

CLOSERS = {
    '"': '"',
    "'": "'",
    "`": "`",
    "“": '”“"',
    "”": '”"',
    "„": "“”",
    "\u2018": "\u2019",
}
_STOPS = {opener: lazy(rf"\\.|[{closers}]", re.DOTALL) for opener, closers in CLOSERS.items()}

_QUOTE = "[\"'“”\u2018\u2019`]"
_SPACE = r"[\s\u200b-\u200f\u2060\ufeff]*+"
_BREAK = rf"{_SPACE}(?:\\n{_SPACE})?"  # a model may escape the line breaks between members too
_COMMA = r"[,\uff0c]"
_COMMENT = r"(?://(?:(?<=\s//)|(?=\s))|/\*|<!--|(?<=[\s,])#(?![\w\"']))"
_KEY_TEXT = (
    r"""(?:"[^"\\]*+(?:\\.[^"\\]*+)*"|'[^'\\]*+(?:\\.[^'\\]*+)*'"""
    r"""|[“”„\u2018`][^\n:]{0,200}?["“”\u2019`])"""
)
_QUOTED_KEY = rf"{_KEY_TEXT}{_SPACE}(?:[:\uff1a]|=>?\s|{_COMMENT})"
_BARE_KEY = r"[\w$@][\w$.-]{0,80}+(?: [\w-]{1,40}+){0,3}[ \t]*+[:\uff1a=]"
_ANYWHERE = rf"\Z|{_COMMENT}|\+{_SPACE}[\"']"
_LONE_SCALAR = r"(?:-?\d[\d.eE+-]*+|true|false|null)[,\]\n]"
_END = rf"\Z|{_COMMENT}|\.\.\.|…"
# What may follow a string, by the bracket that is open around it.
_FOLLOWERS = {
    closer: lazy(pattern)
    for closer, pattern in {
        "": rf"{_SPACE}(?:{_ANYWHERE})",
        ":": rf"{_SPACE}(?:[:\uff1a=]|\Z)",
        "}": rf"{_SPACE}(?:{_ANYWHERE}|;?{_SPACE}{_QUOTED_KEY}|;?{_BREAK}[}}\uff5d]"
        rf"|(?:{_COMMA}{_BREAK}){{1,9}}(?:{_END}|[}}\uff5d]|{_QUOTED_KEY}|{_BARE_KEY}"
        rf'|\w++":))'
        rf"|[ \t\r]*+\n{_SPACE}{_BARE_KEY}",
        "]": rf"{_SPACE}(?:{_ANYWHERE}|[\]\uff3d]|{_COMMA})"
        # With no comma. After a space, it may be Python's way to split one long string.
        rf"|(?<=[^ (=].) ++{_QUOTE}|(?<! .)[ \t\r]*+\n\s*+(?:{_QUOTE}|[\[{{]|{_LONE_SCALAR})",
        ")": rf"{_SPACE}(?:{_ANYWHERE}|\)|{_COMMA})",
    }.items()
}
# A curly quote that nothing opened, at a place from which no JSON string could go on.
_CURLED_END = lazy(r'[^"“”\\\n]*+”(?=,\s*+"\w++"\s*+:|[ \r]*+\n\s*+\}\s*+(?:```|\Z))')
_KEY_END = lazy(r"\s*+:\s*+(?:[\"'\[{\d-]|true|false|null)")
_BEFORE_OPENING = lazy(
    r"(?:[\s(\[{=:,>*/\u2014\u2013\u3001-\u9fff\uff0c\uff1a-]|\\[nt]|(?<!\w)[frb])\Z"
)
_SIZE = lazy(r"[ x'][0-9]{1,2}(?:\.[0-9]{1,2})?\Z")
_AFTER_INCHES = lazy(r" ?[\w(x]|[).-]")


class UnclearQuote(Exception):
    """The string has no end, or more than one that makes sense. ``at`` is how far it was read."""

    def __init__(self, at: int) -> None:
        self.at = at


def string_end(text: str, start: int, width: int, closer: str) -> tuple[int, bool]:
    """The index of the closing quote, and whether unescaped quotes come before it.

    A quote ends the string if the structure can go on from it. Any other must be an apostrophe,
    an inch mark or one of a pair, so that a forgotten comma or quote is never read as text.
    """
    quote = text[start]
    body = start + width
    is_open = inner = False
    if quote == '"' and width == 1 and (curled := _CURLED_END.match(text, body)):
        return curled.end() - 1, False
    for stop in _STOPS[quote].finditer(text, body):
        at = stop.start()
        if stop.end() - at > 1:
            continue
        if width > 1:
            if text.startswith(quote * 3, at) and not text.startswith(quote * 4, at):
                return at, False
            continue
        if _FOLLOWERS[closer].match(text, at + 1):
            if not is_open:
                if inner and not _balanced(text[body:at]):
                    raise UnclearQuote(at)
                return at, inner
            # Inside a pair, only a quote that the string's own end follows is sure to close it.
            if not (text.startswith(quote, at + 1) or _unclosed(text, body, at)):
                raise UnclearQuote(at)
        before, after = text[at - 1], text[at + 1 : at + 2]
        if quote in "'\u2018" and before.isalpha() and after.isalpha():
            pass
        elif closer == ":" or _KEY_END.match(text, at + 1):
            raise UnclearQuote(at)
        elif is_open:
            is_open = False
        elif at == body or _BEFORE_OPENING.search(text, max(body, at - 2), at):
            if before != "(" and _COMMA_THEN_QUOTE.match(text, at + 1):
                raise UnclearQuote(at)
            is_open = True
        elif '"""' in text[max(body, at - 2) : at + 2]:  # a docstring
            is_open = True
        elif not _is_mark(text, at, quote):
            raise UnclearQuote(at)
        inner = True
    raise UnclearQuote(len(text))


_COMMA_THEN_QUOTE = lazy(rf"\s*+[,;]?\s*+{_QUOTE}(?=\w)|[ \t\r]*+\n")


def _is_mark(text: str, at: int, quote: str) -> bool:
    """Whether a lone quote is an inch mark, or the apostrophe of a plural."""
    if quote == '"':
        if text.startswith('"', at + 1):  # after a code such as A-77, it is a doubled quote
            return _SIZE.search(text, max(at - 8, 0), at) is not None
        return text[at - 1].isdigit() and _AFTER_INCHES.match(text, at + 1) is not None
    return text[at - 1] == "s" and text[at + 1 : at + 2] == " " and text[at + 2 : at + 3].isalpha()


def _unclosed(text: str, body: int, at: int) -> bool:
    """Whether the quote at ``at`` is inside a call that the string opened, as in f("a", 1)."""
    near = text[max(body, at - 200) : at]
    return near.count("(") > near.count(")")


def _balanced(string: str) -> bool:
    return all(string.count(pair[0]) <= string.count(pair[1]) for pair in ("{}", "[]", "()"))
