r"""Backslashes that a model did not mean as escapes: ``C:\temp``, ``\frac``, ``\d+``."""

from __future__ import annotations

import json
import re

from trueup.replies.patterns import lazy

_LATEX = lazy(
    r"(?:b(?:eta|egin|ar|inom|oxed|f|ig+[lr]?|igc[au]p|oldsymbol|mod|ot|ullet|ackslash)"
    r"|f(?:rac|orall|lat|box|ootnote)"
    r"|n(?:abla|eq|otin|ewline|ewcommand|onumber|oindent|[lg]eq)"
    r"|r(?:ho|ight(?:arrow|leftharpoons)?|angle|floor|ceil|[vV]ert)"
    r"|t(?:heta|imes|frac|ilde|herefore|ext(?:bf|it|rm|tt|sf|style)|(?:ext|ag)(?=\{)))(?![A-Za-z])"
)
# After a tab or a line break these could be words, so they count only inside a formula.
_SHORT_LATEX = lazy(r"(?:n(?:u|e|i|eg|ot)|r(?:m|ef)|t(?:o|op|au|anh?|ext|riangle))(?![A-Za-z])")
_FORMULA = lazy(
    r"\$\$[^$]{1,2000}\$\$|\$(?![\s\d]+[a-z]{2})[^$\"]{1,400}\$|\\[(\[].{1,400}?\\[)\]]"
)
_DRIVE = r"(?<![\w\\%])[A-Zc-e]:(?=\\(?:[^nt]|[nt][a-z]))"
_ROOT = rf"(?:{_DRIVE}|%\w{{1,40}}%(?=\\)|(?<![\w.])\.\.?(?=\\[^nt\"]))"
_PATH = lazy(rf"{_ROOT}(?:\\{{1,2}}[\w.$~*-]+(?: [\w()]+(?: [\w()]+)?(?=\\[A-Za-mo-z]))?)+")
_WHOLE_PATH = lazy(
    r"(?:[A-Za-z]:|\\\\\w+|[\w.~%-]+)(?:\\{1,2}[\w.$~()-]++(?>(?: [\w.()-]++)*))+(?:\\\\)?"
)
_CODE_LITERAL = lazy(r"""[(=,] ?[rfb]?(\\?["'/]).{0,200}?\1|\[\^[^\]]{0,40}\]""")
_FILE_NAME = lazy(r"[\w.-]\.[A-Za-z]\w{0,4}\Z")
_PATH_KEY = lazy(r"path|file_?name|file$|dir$|directory|folder", re.IGNORECASE)
_ESCAPE = lazy(
    r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)", re.DOTALL
)
_INVALID = lazy(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])|(\\.)', re.DOTALL)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
LOOKALIKE = lazy(r"[\b\f]|[\n\r\t][a-z]")


class UnclearEscape(Exception):
    """A backslash could be an escape or text."""


def decode(raw: str, quote: str, python: bool) -> tuple[str, bool]:
    """The text between two quotes, and whether it had escapes that JSON lacks.

    With ``python``, the reply is a Python literal, so it may use Python's hex escapes.
    """
    if "\\" not in raw:
        return raw, False
    invalid = {found[1] for found in _INVALID.findall(raw) if found}
    if "\n" in raw and "n" in _ESCAPE.findall(raw) and not invalid:
        raise UnclearEscape  # with real line breaks around it, \n may be the code's own
    foreign = invalid - {quote, "'"} - (set("xU") if python else set())
    if "'" in invalid and quote == '"' and re.search(r"(?<![\\\w])'", raw):
        raise UnclearEscape  # as in print('it\'s'), where the backslash is needed
    if foreign or (invalid & set("xU") and _Unescaped(raw, quote).whole_path):
        return _joined(_Unescaped(raw, quote).text()), True
    return _joined(_ESCAPE.sub(_standard, raw)), bool(invalid - {quote})


def _standard(escape: re.Match[str]) -> str:
    code = escape[1]
    if code in "xU":
        raise UnclearEscape
    return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)


def _joined(text: str) -> str:
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise UnclearEscape from None


def restore(text: str, key: str) -> str | None:
    """A valid JSON string as the model meant it, or ``None`` if that is in doubt.

    Raises ``UnclearEscape`` if a backslash was surely lost, and the rest cannot be told.
    """
    raw = json.dumps(text, ensure_ascii=False)[1:-1]
    reading = _Unescaped(raw, '"')
    marks = [each for each in _ESCAPE.finditer(raw) if each[1] in _CONTROLS]
    suspects = [each for each in marks if each[1] in "bf" or reading.is_text(each)]
    named = _PATH_KEY.search(key) is not None
    path = reading.whole_path and (named or (raw[1:2] == ":" and " " not in raw and len(marks) > 1))
    latex = any(
        _LATEX.match(raw, each.start(1)) and (each[1] != "n" or reading.formulas[each.start()])
        for each in suspects
    )
    if path and not latex and {each[1] for each in marks} == {"n"} and "\\" not in text:
        path = raw[1:2] == ":" or raw[0] in ".~%"  # README\nsetup.py may be two names
    if path or latex:
        return _joined(reading.text())
    lone_return = re.search(r"\r[a-z]", text)
    return None if suspects or lone_return or (named and reading.path_like) else text


class _Unescaped:
    """A string whose writer did not double its backslashes."""

    def __init__(self, raw: str, quote: str) -> None:
        self.raw = raw
        self.quote = quote
        self.path_like = len(raw) < 400 and _WHOLE_PATH.fullmatch(raw) is not None
        self.whole_path = self.path_like and self._is_one_path()
        self.paths = _covered(_PATH, raw)
        self.formulas = _covered(_FORMULA, raw)

    def _is_one_path(self) -> bool:
        raw = self.raw
        if re.search(r"\\[nrt][^a-z]", raw):
            return False
        if re.match(rf"{_DRIVE}|\\\\\w+\\[^\\]", raw):
            return True
        head, _, last = raw.rpartition("\\")
        return bool(_FILE_NAME.search(last)) and " " not in raw and not re.search(r"\w\.\w", head)

    def is_text(self, escape: re.Match[str]) -> bool:
        """Whether the context shows that this backslash is part of a path or a command."""
        at = escape.start()
        follows = self.raw[at + 2 : at + 3]
        if escape[1] in _CONTROLS and not follows.islower():
            return False
        if escape[1] == "n" and self.raw.endswith("$$", 0, at) and self._closes_a_line(at):
            return bool(_LATEX.match(self.raw, at + 1))
        return bool(
            self.whole_path
            or self.paths[at]
            or _LATEX.match(self.raw, at + 1)
            or (self.formulas[at] and _SHORT_LATEX.match(self.raw, at + 1))
        )

    def _closes_a_line(self, at: int) -> bool:
        """Whether the next ``$$`` starts a line, so that the one before ``at`` ends one."""
        end = self.raw.find("$$", at, at + 2002)
        return end > 0 and self.raw.endswith("\\n", 0, end)

    def text(self) -> str:
        raw = self.raw
        invalid = [each for each in _INVALID.finditer(raw) if each[1] and each[1][1].isalpha()]
        self.has_commands = bool(invalid)
        self.has_words = any(raw[each.end() : each.end() + 2].isalpha() for each in invalid)
        self.has_line_breaks, self.has_spaces = "\n" in raw, " " in raw
        self.literals = _covered(_CODE_LITERAL, raw)
        return _ESCAPE.sub(self._one, self.raw)

    def _one(self, escape: re.Match[str]) -> str:
        code, at = escape[1], escape.start()
        follows = self.raw[escape.end() : escape.end() + 1]
        if code == "\\":
            if at == 0 and self.whole_path:
                return escape[0]  # \\server\share
            if follows.isalpha():
                return code
            raise UnclearEscape
        if code in (self.quote, '"', "/"):
            return code
        if code in "nrt" and self.paths[at] and not self.whole_path and self._may_end_path(escape):
            raise UnclearEscape
        if self.is_text(escape) or code in "bf":
            return escape[0]
        if code in "nrt":
            if not self._is_layout(escape):
                raise UnclearEscape
            return _CONTROLS[code]
        if len(code) == 5:
            return chr(int(code[1:], 16))
        markdown = code in "_*#$&%!@~<>`-" and not (self.has_commands or self.formulas[at])
        cut_unicode = code == "u" and (follows.isdigit() or follows == "{")
        if markdown or cut_unicode or code in "'\n\r" or len(code) > 1:
            raise UnclearEscape
        return escape[0]

    def _is_layout(self, escape: re.Match[str]) -> bool:
        """Whether this surely breaks or indents a line, and is no part of a pattern or a word."""
        raw, at = self.raw, escape.start()
        if self.has_line_breaks or self.literals[at] or not self.has_spaces:
            return False
        if escape[1] == "t":
            return raw[max(at - 2, 0) : at] in ("\\n", "\\t")
        if escape[1] == "r":
            return raw.startswith("\\r\\n", at)
        return not (raw[at + 2 : at + 3].islower() and (self.has_words or self.formulas[at]))

    def _may_end_path(self, escape: re.Match[str]) -> bool:
        r"""In ``cd C:\Users\ndir``, the ``\n`` starts either a folder or a line."""
        rest = re.match(r"[\w-]*(?:\\[^n]|\.\w)", self.raw[escape.end() : escape.end() + 80])
        return escape[1] == "n" and rest is None


def _covered(pattern: re.Pattern[str], raw: str) -> bytearray:
    flags = bytearray(len(raw))
    for found in pattern.finditer(raw):
        flags[found.start() : found.end()] = b"\1" * len(found[0])
    return flags
