"""Numbers, dates and choices as people write them. Each function answers only when it is sure."""

from __future__ import annotations

import re
from datetime import date
from typing import Any

from trueup.replies.patterns import lazy
from trueup.replies.shape import Shape

CURRENCIES = {
    "$": {"USD", "CAD", "AUD", "NZD", "SGD", "HKD", "MXN"},
    "€": {"EUR"},
    "£": {"GBP"},
    "¥": {"JPY", "CNY"},
    "₹": {"INR"},
}
CODES = frozenset().union(*CURRENCIES.values(), {"CHF"})
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)

_MONEY = "|".join([*map(re.escape, CURRENCIES), *sorted(CODES)])
_AMOUNT = lazy(
    rf"(?P<sign>[-+\u2212]?)(?:(?P<before>{_MONEY})\s?)?(?P<late>-?)"
    rf"(?P<digits>[0-9.][0-9.,'_\s]*?)\s?(?:(?P<after>{_MONEY})|(?P<unit>[A-Za-z]{{2,}}))?"
)
_PLAIN = lazy(r"([0-9]*)(?:\.([0-9]+))?")
_GROUPED = lazy(r"([1-9][0-9]{0,2}([,.'_\s])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?")
_DECIMAL_COMMA = lazy(r"([0-9]+),([0-9]{1,2})")
_CLOCK = lazy(
    r"(?:(?P<day>[0-9]{4}-[0-9]{2}-[0-9]{2})[T ])?(?P<hour>[0-9]{1,2})"
    r"(?P<rest>:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?)?"
    r"(?:\s?(?P<half>[ap])\.?m\.?)?(?:\s?(?P<utc>UTC|GMT))?",
    re.IGNORECASE,
)
# Only marks on both sides are decoration: "A*", "char*" and "5'" keep theirs.
_DECORATED = lazy(r"""([*`"']++)(.+?)([*`"']++)""")
# In the symbol of a unit, case is meaning: mW and MW, Mb and MB.
_UNIT = lazy(r"[mM](?:[WVAJNLlgsmΩ]|Wh|Ah|Hz|Pa)|[kKMGT][bB](?:ps|/s)?")
THREE_DECIMALS = lazy(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


def read_number(text: str, key: str, integer: bool) -> tuple[str, str | None] | None:
    """A JSON number and the currency that was written with it."""
    found = _AMOUNT.fullmatch(text) if len(text) < 200 else None
    if found is None or (found["sign"] and found["late"]):
        return None
    if found["unit"] and found["unit"].lower().rstrip("s") not in _units(key):
        return None
    currency, digits = found["before"] or found["after"], found["digits"]
    if THREE_DECIMALS.fullmatch(digits) and (integer or currency):
        return None  # a thousand in much of the world
    if plain := _PLAIN.fullmatch(digits) or _DECIMAL_COMMA.fullmatch(digits):
        whole, fraction = plain[1], plain[2]
    elif grouped := _GROUPED.fullmatch(digits):
        whole, fraction = re.sub(r"\D", "", grouped[1]), grouped[3]
        lone_comma = digits.count(",") == 1 and not fraction
        if lone_comma and not (integer or found["before"] in ("$", "£", "¥", "₹", "USD", "GBP")):
            return None  # "1,250" is 1.25 in much of the world
    else:
        return None
    minus = "-" if found["sign"] in ("-", "\u2212") or found["late"] else ""
    return f"{minus}{whole.lstrip('0') or 0}{f'.{fraction}' if fraction else ''}", currency


def _units(key: str) -> set[str]:
    """The units that a key names, as ``minutes`` or ``weight_kg`` do."""
    return {word.rstrip("s") for word in words(key)}


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", name)]


def read_date(text: str) -> str | None:
    """The ISO form of a date with a four-digit year, if day and month cannot be swapped."""
    if len(text) > 40:
        return None
    text = re.sub(
        r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(?:st|nd|rd|th)\b| of\b",
        "",
        text.lower(),
    )
    parts = re.split(r"[\s,./年月-]+", text.rstrip("日"))
    named = [
        n
        for n, month in enumerate(MONTHS, 1)
        for part in parts
        if len(part) > 2 and month.startswith(part)
    ]
    numbers = [part for part in parts if part.isascii() and part.isdigit()]
    years = [part for part in numbers if len(part) == 4]
    if len(parts) != 3 or len(named) + len(numbers) != 3 or len(years) != 1 or len(named) > 1:
        return None
    rest = [int(part) for part in numbers if part != years[0]]
    if named or parts[0] == years[0]:
        month, day = *named, *rest
    elif parts[2] == years[0] and (max(rest) > 12 or rest[0] == rest[1]):
        month, day = sorted(rest)
    else:
        return None
    try:
        return date(int(years[0]), month, day).isoformat()
    except (ValueError, OverflowError):
        return None


def read_time(text: str) -> str | None:
    """The ISO form of a time, with or without a date, that ends in AM, PM, UTC or GMT."""
    found = _CLOCK.fullmatch(text)
    if found is None or not (found["half"] or (found["utc"] and found["rest"])):
        return None
    hour = int(found["hour"])
    if found["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (found["half"].lower() == "p")
    day = f"{found['day']}T" if found["day"] else ""
    return f"{day}{hour:02}{found['rest'] or ':00'}{'Z' if found['utc'] else ''}"


def read_choice(text: str, shape: Shape) -> list[Any]:
    """The choices that ``text`` spells, apart from case and separators."""
    if len(text) > 200:
        return []
    wanted = _spelling(text.removeprefix(f"{shape.name}."))
    by_value = [each for each in shape.choices if _spelling(_as_text(each)) == wanted]
    if any(_is_other_unit(text.strip(), _as_text(each)) for each in by_value):
        return []
    named = zip(shape.members, shape.choices, strict=False)
    return by_value or [each for name, each in named if _spelling(name) == wanted]


def _is_other_unit(text: str, choice: str) -> bool:
    if not (_UNIT.fullmatch(text) and _UNIT.fullmatch(choice)) or choice.islower():
        return False
    return text[1] != choice[1] if text[1] in "bB" else text[0] != choice[0]


def _as_text(choice: Any) -> str:
    return "null" if choice is None else str(choice)


def _spelling(text: str) -> str:
    # Only a separator next to a letter goes: "A-", "-1" and "1-2" keep theirs.
    bare = text.strip().casefold()
    if (marked := _DECORATED.fullmatch(bare)) and marked[1] == marked[3][::-1]:
        bare = marked[2]
    return re.sub(r"(?<=[^\W\d])[ _-]+(?=\w)|(?<=\w)[ _-]+(?=[^\W\d])", "", bare)
