"""Picks the answer among the objects and arrays of a reply, if exactly one can be it."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from trueup.attempts import Problem
from trueup.errors import InvalidReply
from trueup.replies import keys, prose, wrappers
from trueup.replies.candidates import Candidate, Scan
from trueup.replies.data import Bare, Number, is_empty, levels, shown
from trueup.replies.echoes import is_schema
from trueup.replies.fit import Fitter
from trueup.replies.framing import check_debris, framing_of, is_fragment
from trueup.replies.notes import Notes
from trueup.replies.patterns import lazy
from trueup.replies.shape import Shape, fold

_SEPARATOR = lazy(r"(?>(?:[\s,]++|```\w*+|</?tool_call>|[-*] |\d{1,4}[.)] )*)")
_TEMPLATE = lazy(r""":\s*+(?:<[\w ]++>|(?:string|str|number|int|integer|boolean)\b)""")
_NOT_ANSWERS = ("example_echo", "schema_echo", "placeholder")
_MAX_RIVALS = 50


class Choice(NamedTuple):
    """``source`` is the JSON text as the model wrote it, if it needs no mending."""

    data: Any
    notes: Notes
    source: str | None = None
    framing: tuple[str, ...] = ()


def choose(scan: Scan, shape: Shape, fitter: Fitter) -> Choice | None:
    """``None`` if no candidate is about the type. Raises ``InvalidReply`` if several are."""
    found = [each for each in scan.found if _is_relevant(each, shape, len(scan.found) == 1)]
    for each in found:
        if each.problem and not (len(found) > 1 and _is_template(each)):
            raise InvalidReply([each.problem])
    found = [each for each in found if not each.problem]
    if not found or any(is_fragment(each, shape) for each in found[:_MAX_RIVALS]):
        return None
    if isinstance(found[-1].data, dict) and "array" not in shape.kinds and len(scan.found) == 1:
        # A stray comma. Where a list is wanted, it would show that more was to come.
        found[0].after = re.sub(r"\A,(?=\s*+(?:```|\Z))", "", found[0].after)
    for each in found:
        if each is found[-1] or not _SEPARATOR.fullmatch(each.after):
            check_debris(each)
    if _are_items(found, shape):
        data, notes = fitter.read([each.data for each in found])
        notes.fixes += ["json_lines", *(fix for each in found for fix in each.fixes)]
        first, last, source = found[0], found[-1], None
    else:
        first, data, notes = _only(found, fitter)
        last, source = first, None if first.fixes else first.source
        notes.fixes[:0] = first.fixes
    start, end = (
        next(n for n, each in enumerate(scan.found) if each is one) for one in (first, last)
    )
    before = (
        first.before
        if len(found) > 1
        else " ".join(each.before for each in scan.found[: start + 1])
    )
    after = " ".join(each.after for each in scan.found[end:])
    if len(found) > 1:  # "or" led to the same value again, since there is no rival
        after = re.sub(r"(?i)\A\W*+or\b", "", after)
    framing = framing_of(before, after, len(found) > 1 and first is last)
    if "prose" in framing:
        prose.check_context(before, after, _says_nothing(data), notes)
    return Choice(data, notes, source, framing)


def _says_nothing(data: Any) -> bool:
    return all(map(is_empty, data.values())) if isinstance(data, dict) else is_empty(data)


def _is_template(candidate: Candidate) -> bool:
    return bool(candidate.after and _TEMPLATE.search(candidate.source))


def _is_relevant(candidate: Candidate, shape: Shape, alone: bool) -> bool:
    """Whether this may be an answer, right or wrong, and not an aside such as "[1]"."""
    data, kinds = candidate.data, shape.kinds
    if candidate.problem:
        if not candidate.after or not shape.names:
            return True
        return not shape.names.isdisjoint(map(fold, re.findall(r"\w+", candidate.source)))
    set_apart = not candidate.inline
    if is_empty(data):
        introduced = candidate.before.rstrip().endswith(":") and alone
        takes = not kinds.isdisjoint(
            ("any", "array") if data == [] else ("any", "record", "mapping")
        )
        return (set_apart or introduced) and takes
    if keys.has_key_of(data, shape):
        return True
    if isinstance(data, dict):
        if keys.is_error(data) or is_schema(data) or kinds & {"any", "mapping"}:
            return True
        if any(wrappers.wrapper_key(data, option, ()) for option in shape.options):
            return True
        touches = any(side and not side.strip() for side in (candidate.before, candidate.after))
        return (alone and set_apart) or (touches and not keys.REMARKS.issuperset(map(fold, data)))
    if kinds.isdisjoint(("array", "any")):
        return False
    if all(isinstance(each, Bare) for each in data):
        return set_apart and len(data) > 1
    if all(isinstance(each, Number) for each in data):
        items = [each.item(0).kinds for each in shape.options if each.kind == "array"]
        numeric = not items or any(
            each & {"int", "float", "decimal", "any", "choice"} for each in items
        )
        led = candidate.before.rstrip()[-1:] in (":", "") and not re.match(r" *\w", candidate.after)
        if not numeric:
            return set_apart and alone
        return len(data) > 1 or led or (set_apart and not candidate.before.endswith(". "))
    return set_apart or not shape.names or any(isinstance(v, dict) for v in levels(data)[-1])


def _are_items(found: list[Candidate], shape: Shape) -> bool:
    """Whether the candidates are the items of a list, one after another, as in JSON Lines."""
    arrays = [each for each in shape.options if each.kind == "array"]
    if len(found) < 2 or len(arrays) != 1 or shape.kinds - {"array", "null"} or arrays[0].strict:
        return False
    item = arrays[0].inner
    if item.kinds.isdisjoint(("record", "mapping")):
        return False
    if not all(isinstance(each.data, dict) and each.data for each in found):
        return False
    if any(
        wrappers.wrapper_key(each.data, arrays[0], ())
        for each in found[:2]
        if item.names.isdisjoint(map(fold, each.data))
    ):
        return False
    if found[0].data == found[1].data:  # the same item twice, or the same answer twice
        raise InvalidReply(
            [Problem("several_values", "Send one JSON array that holds every item.")]
        )
    return all(_SEPARATOR.fullmatch(each.after) for each in found[:-1])


def _only(found: list[Candidate], fitter: Fitter) -> tuple[Candidate, Any, Notes]:
    distinct = list({each.source: each for each in reversed(found)}.values())[::-1]
    readings = [
        (each, *fitter.read(each.data, None if each.fixes else each.source))
        for each in distinct[:_MAX_RIVALS]
    ]
    answers = [each for each in readings if not _is_echo(*each[1:])] or readings
    whole = [each for each in answers if not each[2].fails]
    if whole:
        answers = [each for each in answers if not _is_excerpt(each[0], each[2], whole[0][1])]
    rival = next((each for each in answers if each[1] != answers[0][1]), None)
    if rival is None and len(distinct) <= _MAX_RIVALS:
        return answers[0]
    got = f"{shown(answers[0][1])} and {shown((rival or answers[-1])[1])}"
    message = "The reply has more than one JSON value. Send only the final answer, as one value."
    raise InvalidReply([Problem("several_values", message, (), got)])


def _is_echo(data: Any, notes: Notes) -> bool:
    """Whether a value only restates the format: the schema, its example or a blank form."""
    codes = [each.code for each in (*notes.problems, *notes.doubts) if each.code in _NOT_ANSWERS]
    if "placeholder" not in codes:
        return bool(codes) and (isinstance(data, dict) or len(codes) >= len(data))
    texts = sum(isinstance(each, str) for level in levels(data) for each in level)
    return len(codes) + notes.misfits >= texts


def _is_excerpt(candidate: Candidate, notes: Notes, answer: Any) -> bool:
    """Whether the prose quotes a part of the answer that could not be an answer itself."""
    if not (notes.misfits and isinstance(candidate.data, dict)):
        return False
    if candidate.data and not candidate.inline:
        return False
    objects = (each for level in levels(answer) for each in level if isinstance(each, dict))
    members = candidate.data.items()
    return any(
        all(key in each and each[key] == value for key, value in members) for each in objects
    )
