"""A parser for JSON as models write it. It mends only what has one reading, and closes nothing."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

from trueup.replies.data import Bare, Called, Number, to_object
from trueup.replies.escapes import UnclearEscape, decode
from trueup.replies.limits import MAX_DEPTH
from trueup.replies.patterns import lazy
from trueup.replies.quotes import CLOSERS, UnclearQuote, string_end

INVISIBLE = "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060"
NUMBER = lazy(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?")
LITERALS = {"true": True, "false": False, "null": None, "none": None, "undefined": None}

_SPACE = lazy(r"[ \n\r\t]*+")
_ODD_SPACE = lazy(rf"[\s{INVISIBLE}]++|\\[nrt]")
_COMMENT = lazy(
    r"(?://|#(?![0-9a-fA-F]{3,8}\b))[^\n]*+|/\*.*?(?:\*/|\Z)|<!--.*?(?:-->|\Z)", re.DOTALL
)
_WIDE = dict(zip("\uff5b\uff5d\uff3b\uff3d\uff0c\uff1a", "{}[],:", strict=True))
_ENDS = {"{": "}", "[": "]", "(": ")"}
_KEY = lazy(r"[\w$@][\w$.-]*+(?: [\w-]++){0,3}")
_CALL = lazy(r"[A-Z]\w{0,80}\((?=\s*+\w++\s*+=)")
_BARE = (
    r"(?:[^,\uff0c{}\[\]\uff5d\uff3d\"“\n/#<;\\%s]|;(?!\s*[\"}])|\\(?!n\s*[\"}\]])"
    r"|(?<=[^\s\d])[/#]|#(?=\w)|/(?![/*])|<(?!!--))*"
)
_BARE_IN = {False: lazy(_BARE % ""), True: lazy(_BARE % ")")}
_LOOSE_NUMBER = lazy(r"(?:\+|(-|\u2212))?(0|[1-9][0-9]*+(?:_[0-9]{3})*)?(?:\.([0-9]*+))?")
_CONCATENATION = lazy(r"\s*+\+\s*+(?=[\"'])")
_PLAIN_STRING = lazy(r'"([^"\\\x00-\x1f]*+)"')
ELISION = lazy(
    r"(?<!\w)(?:\.\.\.|…)|(?:\.\.\.|…)(?! [a-z])|\bsame (?:form|structure|pattern)"
    r"|\b(?:\d+ (?:more|other|further|additional)|rest of|remaining \w+s|omitted"
    r"|truncated|etc"
    r"|and so (?:on|forth)|brevity|continue[sd]?|(?:add|and|many) more|snip(?:ped)?|todo"
    r"|(?:more|other|additional|further) \w+ (?:here|follow|go|below|as needed))\b"
    r"|^\W*(?:more|others?|additional|repeat|similar(?:ly)?|same for)\b",
    re.IGNORECASE,
)
_EXPLAINS_ABSENCE = lazy(
    r"\A(?!.*(?:\W\.\.\.|\W…|more|rest|remaining|brevity)).*?\b(?:no|none|not)\b",
    re.IGNORECASE | re.DOTALL,
)


class BadSyntax(Exception):
    """``at`` is where the text stops making sense. ``code`` is the problem's."""

    def __init__(self, code: str, expected: str, at: int) -> None:
        self.code, self.expected, self.at = code, expected, at


class Parser:
    """Reads one value. ``at`` is how far it has looked, also after ``BadSyntax``."""

    def __init__(self, text: str, at: int = 0) -> None:
        self.text = text
        self.at = at
        self.fixes: dict[str, None] = {}

    @cached_property
    def _escapes_markdown(self) -> bool:
        near = self.text[max(self.at - 5000, 0) : self.at + 5000]
        return "markdown_escape" in self.fixes or bool(re.search(r'(?<!\\)\\_\w{1,80}" ?:', near))

    def value(self, closer: str = "", depth: int = 0) -> Any:
        char = self.peek()
        if char in CLOSERS:
            return self._strings(closer, depth)
        if call := _CALL.match(self.text, self.at):
            self.fixes["python_literal"] = None
            self.at = call.end() - 1
            members = Called(self.members(")", self._enter(depth)))
            members.name = call[0][:-1]
            return members
        if char == "{":
            return self._object(self._enter(depth))
        if char in _ENDS:
            return self._array(_ENDS[char], self._enter(depth))
        return self._bare(closer)

    def peek(self) -> str:
        """The next character that is not space or comment; "" at the end."""
        text = self.text
        while True:
            self.at = _SPACE.match(text, self.at).end()  # type: ignore[union-attr]
            char = text[self.at : self.at + 1]
            if char in '",:{}[]':
                return char
            if char in _WIDE:
                self.fixes["wide_punctuation"] = None
                return _WIDE[char]
            if found := _ODD_SPACE.match(text, self.at):
                self.fixes["invisible"] = None
            elif found := _COMMENT.match(text, self.at):
                self.fixes["comment"] = None
                if ELISION.search(found[0]) and not _EXPLAINS_ABSENCE.search(found[0]):
                    self.at = found.end()
                    raise BadSyntax("elided", "every item, with none left out", found.start())
            else:
                return char
            self.at = found.end()

    def members(self, closer: str, depth: int) -> dict[str, Any]:
        """The rest of an object whose opening bracket is behind."""
        pairs = []
        while self.peek() != closer:
            key = self._key()
            if self.peek() == "=":
                self.fixes["equals_sign"] = None
                self.at += self.text.startswith("=>", self.at)
            elif self.peek() != ":":
                raise self._error("a colon after the key")
            self.at += 1
            pairs.append((key, self.value(closer, depth)))
            self._separator(closer, spaced=True)
        self.at += 1
        return to_object(pairs)

    def _enter(self, depth: int) -> int:
        if depth >= MAX_DEPTH:
            raise BadSyntax("too_deep", "", self.at)
        self.at += 1
        return depth + 1

    def _object(self, depth: int) -> dict[str, Any]:
        if self.peek() != "{":
            return self.members("}", depth)
        self.fixes["doubled_braces"] = None
        members = self._object(self._enter(depth))
        if self.peek() != "}":
            raise self._error("a closing brace")
        self.at += 1
        return members

    def _array(self, closer: str, depth: int) -> list[Any]:
        items = []
        start = self.at
        while self.peek() != closer:
            items.append(self.value(closer, depth))
            # "1 250" may be one number, so those need a line break to count as two.
            self._separator(closer, spaced=isinstance(items[-1], str | dict | list))
        if closer == ")":
            self.fixes["python_literal"] = None
            if len(items) == 1 and not self.text[start : self.at].rstrip().endswith(","):
                raise BadSyntax("json_invalid", "a value without parentheses", start - 1)
        self.at += 1
        return items

    def _separator(self, closer: str, spaced: bool) -> None:
        start = self.at
        char = self.peek()
        if char == "," or (char == ";" and closer == "}"):
            if char == ";":
                self.fixes["semicolon"] = None
            self.at += 1
            while closer == "}" and self.peek() == ",":  # in an array, ",," may be a gap
                self.fixes["extra_comma"] = None
                self.at += 1
            if self.peek() == closer:
                self.fixes["trailing_comma"] = None
        elif char != closer:
            if char in "}]):" or not (spaced or "\n" in self.text[start : self.at]):
                raise self._error(f"a comma or {closer}")
            if closer != "}" and char in "[(" and start == self.at and self.text[start - 1] != "]":
                raise self._error(f"a comma or {closer}")
            self.fixes["missing_comma"] = None

    def _key(self) -> str:
        if self.peek() in CLOSERS:
            return self._string(":", 0)
        found = _KEY.match(self.text, self.at)
        if found is None:
            raise self._error("a key in double quotes")
        self.fixes["unquoted_key"] = None
        self.at = found.end() + self.text.startswith('":', found.end())  # or half quoted
        return found[0]

    def _strings(self, closer: str, depth: int) -> str:
        parts = [self._string(closer, depth)]
        while plus := _CONCATENATION.match(self.text, self.at):
            self.fixes["concatenation"] = None
            self.at = plus.end()
            parts.append(self._string(closer, depth))
        return "".join(parts)

    def _string(self, closer: str, depth: int) -> str:
        text, start = self.text, self.at
        plain = _PLAIN_STRING.match(text, start)
        if plain and closer == ":" and text.startswith(":", plain.end()):
            self.at = plain.end()
            return plain[1]
        quote = text[start]
        width = 3 if quote in "\"'" and text.startswith(quote * 3, start) else 1
        try:
            end, inner = string_end(text, start, width, closer)
        except UnclearQuote as error:
            self.at = error.at
            if self.at == len(text):
                raise self._error("a closing quote") from None
            expected = 'a string with each inner quote written as \\"'
            raise BadSyntax("json_invalid", expected, start) from None
        self.at = end + width
        raw = text[start + width : end]
        # A model that escapes underscores for Markdown does so in keys and values alike.
        if "\\_" in raw and (closer == ":" or self._escapes_markdown):
            self.fixes["markdown_escape"] = None
            raw = re.sub(r"(\\\\)|\\(_)", r"\1\2", raw)
        try:
            string, foreign = decode(raw, quote, quote == "'" or "quotes" in self.fixes)
        except UnclearEscape:
            expected = "a string with each backslash doubled and each line break written as \\n"
            raise BadSyntax("json_invalid", expected, start) from None
        if quote == "`" and "${" in raw:
            raise BadSyntax("json_invalid", "a string in double quotes", start)
        for fix, applies in (
            ("quotes", quote != '"' or width > 1 or text[end] != quote),
            ("inner_quotes", inner),
            ("backslash", foreign),
            ("control_character", not plain and re.search(r"[\x00-\x1f]", raw)),
        ):
            if applies:
                self.fixes[fix] = None
        return string

    def _bare(self, closer: str) -> Any:
        start = self.at
        word = _BARE_IN[closer == ")"].match(self.text, start)[0]  # type: ignore[index]
        word = word.rstrip().rstrip(INVISIBLE)
        if not word:
            raise self._error("a value")
        self.at += len(word)
        if re.search(r":\s", word):
            raise BadSyntax("json_invalid", "a string in double quotes", start)
        if NUMBER.fullmatch(word):
            return Number(word)
        if word.lower() in LITERALS and word != "none":
            if word not in ("true", "false", "null"):
                self.fixes["python_literal"] = None
            return LITERALS[word.lower()]
        loose = _LOOSE_NUMBER.fullmatch(word)
        if loose and (loose[2] or loose[3]):
            self.fixes["number_format"] = None
            whole = (loose[2] or "0").replace("_", "")
            fraction = f".{loose[3]}" if loose[3] else ""
            return Number(("-" if loose[1] else "") + whole + fraction, word)
        self.fixes["unquoted_value"] = None
        return Bare(word)

    def _error(self, expected: str) -> BadSyntax:
        if self.at >= len(self.text):
            return BadSyntax("incomplete", expected, self.at)
        if self.text.startswith(("...", "…"), self.at):
            return BadSyntax("elided", "every item, with none left out", self.at)
        return BadSyntax("json_invalid", expected, self.at)


def parse_all(text: str) -> tuple[Any, list[str]]:
    """The one value that is all of ``text``, and the fixes. Raises ``BadSyntax``."""
    parser = Parser(text)
    data = parser.value()
    if parser.peek():
        raise BadSyntax("json_invalid", "nothing after the value", parser.at)
    return data, list(parser.fixes)
