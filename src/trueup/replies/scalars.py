"""Fits one scalar to its type, and stops the coercions of pydantic's that give a wrong value."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import Any

from trueup.replies import spellings
from trueup.replies.data import Bare, Number, Plain, dump, from_python, shown
from trueup.replies.escapes import LOOKALIKE, UnclearEscape, restore
from trueup.replies.notes import Notes
from trueup.replies.patterns import lazy
from trueup.replies.placeholders import is_placeholder
from trueup.replies.shape import Path, Shape
from trueup.replies.syntax import NUMBER

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "t", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "f", "off", "0"), False),
}
_ISO = lazy(r"\d{4}-\d\d-\d\d|\d\d:|-?P")
# Not a string without its quotes: a remark, a name, a call, a sum or a type.
_EXPRESSION = lazy(
    r"^(?:sorry|no |not )|[(|*+=<>;]|^\w+(?:[_.]\w+)+$|^(?:nan|-?infinity|nil|none)$", re.IGNORECASE
)


def key_of(path: Path) -> str:
    return next((step for step in reversed(path) if isinstance(step, str)), "")


def fit_scalar(data: Any, shape: Shape, path: Path, notes: Notes, nullable: bool) -> Any:
    match shape.kind:
        case "str":
            return _string(data, shape, path, notes, nullable)
        case "int" | "float" | "decimal":
            return _number(data, shape, path, notes)
        case "bool":
            return _boolean(data, shape, notes)
        case "choice":
            return _choice(data, shape, path, notes)
        case "date" | "time":
            return _moment(data, shape, path, notes)
    notes.misfits += data is not None
    return data


def fit_untyped(data: Any, path: Path, notes: Notes) -> Any:
    if isinstance(data, str):
        return check_text(data, path, notes, nullable=False)
    if isinstance(data, Bare):
        notes.reject("json_invalid", "Write a JSON value; put text in quotes.", path, shown(data))
    elif isinstance(data, Number) and not data.text.lstrip("-").isdigit():
        _check_range(data, path, notes)
    return data


def check_text(text: str, path: Path, notes: Notes, nullable: bool) -> str:
    if is_placeholder(text, key_of(path), nullable):
        instead = (
            "Write the real value, or null if there is none."
            if nullable
            else "Write the real value."
        )
        notes.doubt("placeholder", f"This looks like a placeholder. {instead}", path, shown(text))
    elif LOOKALIKE.search(text):
        message = (
            r"In JSON, \t, \n, \r, \f and \b are control characters. "
            r"For a backslash, as in a path or LaTeX, write \\."
        )
        try:
            meant = restore(text, key_of(path))
        except UnclearEscape:
            notes.reject("lost_backslash", message, path, shown(text))
            return text
        if meant is None:
            notes.doubt("suspicious_escape", message, path, shown(text))
        elif meant != text:
            notes.fixes.append("backslash")
            return meant
    return text


def _string(data: Any, shape: Shape, path: Path, notes: Notes, nullable: bool) -> Any:
    if isinstance(data, Bare):
        if _EXPRESSION.search(data.text) and not re.fullmatch(r"\+[\d ()-]+", data.text):
            notes.reject("json_invalid", "Write a string in double quotes.", path, shown(data))
        data = data.text
    elif isinstance(data, Number) and not shape.strict:
        notes.fixes.append("number_as_text")
        return data.written or data.text
    if isinstance(data, str):
        return check_text(data, path, notes, nullable)
    notes.misfits += 1
    return data


def _text_of(data: Any) -> str | None:
    if isinstance(data, str):
        return data.strip()
    return data.text if isinstance(data, Bare | Plain | Number) else None


def _number(data: Any, shape: Shape, path: Path, notes: Notes) -> Any:
    kind, text = shape.kind, _text_of(data)
    if text is None and not isinstance(data, bool):
        notes.misfits += 1
        return data
    if isinstance(data, Number):
        return _exact(data, shape, path, notes)
    if kind == "decimal" and text and NUMBER.fullmatch(text):
        return data
    if shape.strict:
        notes.misfits += 1
        return data
    read = None
    # Unquoted, "[$1,250]" and "[1,000]" have been split at the comma.
    split = isinstance(data, Bare) and (_is_item(path) or re.match(r"-?0\d|\d+\s+\d", data.text))
    if text is not None and not split:
        plain = NUMBER.fullmatch(text) and not (
            kind == "int" and spellings.THREE_DECIMALS.fullmatch(text)
        )
        read = (text, None) if plain else spellings.read_number(text, key_of(path), kind == "int")
    if read is None:
        noun = "an integer" if kind == "int" else "a finite number"
        message = f"Input should be {noun}, in plain digits with no separators, units or arithmetic"
        notes.reject(f"{kind}_parsing", message, path, shown(data))
        return data
    if kind == "float" and spellings.THREE_DECIMALS.fullmatch(text or ""):
        message = "Write a JSON number, without quotes. The point will be read as a decimal point."
        notes.doubt("ambiguous_number", message, path, shown(data))
    notes.fixes.append("number_string")
    notes.currencies += filter(None, read[1:])
    return _exact(Number(read[0]), shape, path, notes)


def _is_item(path: Path) -> bool:
    return bool(path) and isinstance(path[-1], int)


def _exact(number: Number, shape: Shape, path: Path, notes: Notes) -> Any:
    """pydantic reads a number with a point or an exponent through a float."""
    text = number.text
    if shape.kind == "float":
        _check_range(number, path, notes)
    if shape.kind == "float" or text.lstrip("-").isdigit():
        return number
    if shape.kind == "decimal":
        if len(text) <= 15 and not text.endswith("0") and "e" not in text.lower():
            return number
        notes.fixes.append("exact_number")
        return text
    exponent = text.lower().partition("e")[2].lstrip("+-")
    if len(exponent) < 3 and len(text) < 1000 and not shape.strict:
        value = Decimal(text)
        if value == value.to_integral_value():
            if spellings.THREE_DECIMALS.fullmatch(text):
                notes.doubt(
                    "ambiguous_number", "The point will be read as a decimal point.", path, text
                )
            notes.fixes.append("exact_number")
            return Number(str(int(value)))
    notes.misfits += 1
    notes.reject(
        "int_from_float", "Input should be an integer in plain digits", path, shown(number)
    )
    return number


def _check_range(number: Number, path: Path, notes: Notes) -> None:
    value = float(number.text)
    vanished = not value and number.text.lower().partition("e")[0].strip("-0.")
    if vanished or math.isinf(value):
        notes.reject(
            "finite_number", "Input should be within the range of a float", path, shown(number)
        )


def _boolean(data: Any, shape: Shape, notes: Notes) -> Any:
    if isinstance(data, bool):
        return data
    meant = None if shape.strict else _BOOLEANS.get((_text_of(data) or "").lower())
    if meant is None:
        notes.misfits += 1
        return data
    notes.fixes.append("boolean_word")
    return meant


def _choice(data: Any, shape: Shape, path: Path, notes: Notes) -> Any:
    given = data.text if isinstance(data, Bare) else data
    if isinstance(given, str) and given in shape.choices:
        return given
    if not isinstance(given, str) and any(_is_choice(given, each) for each in shape.choices):
        return given
    text = dump(data) if isinstance(data, bool) else _text_of(data)
    meant = [] if shape.strict or text is None else spellings.read_choice(text, shape)
    if len(meant) == 1 and isinstance(meant[0], str | int | float | None):
        notes.fixes.append("choice_spelling")
        return from_python(meant[0])
    notes.misfits += 1
    if isinstance(data, bool | Number) and any(isinstance(each, int) for each in shape.choices):
        # In Python, and so to pydantic, true equals 1.
        listed = ", ".join(shown(from_python(each)) for each in shape.choices if _is_json(each))
        notes.reject("literal_error", f"Input should be one of {listed}", path, shown(data))
    return data


def _is_json(choice: Any) -> bool:
    return isinstance(choice, str | int | float | None)


def _is_choice(data: Any, choice: Any) -> bool:
    if isinstance(choice, list | dict):
        return bool(from_python(choice) == data)
    return _is_json(choice) and not isinstance(choice, str) and from_python(choice) == data


def _moment(data: Any, shape: Shape, path: Path, notes: Notes) -> Any:
    text = _text_of(data)
    if text is None and not isinstance(data, bool):
        notes.misfits += 1
        return data
    if text is None or re.fullmatch(r"[-+]?[\d_]*\.?\d*(?:[eE][-+]?\d+)?", text):
        # pydantic would take 2026 or 20260304 for seconds since 1970.
        form = "a date as YYYY-MM-DD" if shape.kind == "date" else "an ISO 8601 string"
        notes.misfits += 1
        notes.reject(f"{shape.kind}_type", f"Input should be {form}", path, shown(data))
        return data
    meant = None
    if shape.name == "timedelta":
        if re.fullmatch(r"-?\d\d:\d\d", text):
            message = "This may be hours or minutes. Write an ISO 8601 duration, such as PT1H30M."
            notes.reject("time_type", message, path, shown(data))
    elif not shape.strict:
        meant = (spellings.read_date if shape.kind == "date" else spellings.read_time)(text)
    if meant is None or (shape.kind == "date" and _ISO.match(text)):
        notes.misfits += not _ISO.match(text)
        return data
    notes.fixes.append("date_format")
    return meant
