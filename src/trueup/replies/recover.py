"""The long way to read a reply: find the value, mend it, check it, then validate it once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, TypeVar

from trueup.attempts import Problem, quote
from trueup.errors import InvalidReply
from trueup.replies import prose, unbracketed
from trueup.replies.candidates import Scan
from trueup.replies.choose import Choice, choose
from trueup.replies.clean import CleanTest
from trueup.replies.complaints import rejection, tidy
from trueup.replies.data import DECODER, dump, levels, too_deep
from trueup.replies.fit import Fitter
from trueup.replies.framing import has_label
from trueup.replies.limits import TOO_DEEP
from trueup.replies.notes import Notes
from trueup.replies.plan import plan_for
from trueup.replies.reasoning import answer_text
from trueup.replies.shape import Shape
from trueup.replies.spellings import CODES, CURRENCIES
from trueup.schema import Target

T = TypeVar("T")

_NOT_TEXT = Problem(
    "json_invalid", "The reply has half of a surrogate pair. Write whole characters."
)
_UNFINISHED = Problem("incomplete", "The reply may have been cut short.")


def recover(
    text: str, target: Target[T], earlier: Sequence[Problem], capped: bool
) -> tuple[T, str, tuple[str, ...]]:
    """The value, its JSON and the fixes. With ``capped``, the token cap ended the reply."""
    try:
        text.encode()
        data, notes, source, framing = _find(text, target, capped)
        json = source if source is not None and not notes.fixes else dump(data)
        json.encode()
    except InvalidReply as error:
        raise rejection(error.problems) from None
    except RecursionError:
        raise rejection([TOO_DEEP]) from None
    except UnicodeEncodeError:
        raise rejection([_NOT_TEXT]) from None
    if capped and not {"one_for_list", "json_lines"}.isdisjoint(notes.fixes):
        raise rejection([_UNFINISHED])
    _check_currencies(data, notes)
    fixes = tuple(dict.fromkeys([*framing, *notes.fixes]))
    # Weak models repeat themselves, so a form with several <blanks> is never taken as confirmed.
    blanks = [each for each in notes.doubts if each.code == "placeholder" and _is_blank(each)]
    confirmed = set(map(_identity, earlier)) - set(map(_identity, blanks if blanks[1:] else ()))
    problems = notes.problems + [each for each in notes.doubts if _identity(each) not in confirmed]
    if any(not each.path and each.code != "missing" for each in notes.problems):
        raise rejection(problems, fixes)
    try:
        # Also after a problem of our own, so that one correction lists all that is wrong.
        value = target.validate(json)
    except InvalidReply as error:
        covered = {each.path for each in notes.problems}
        problems += [each for each in tidy(error.problems, target) if each.path not in covered]
        raise rejection(problems, fixes) from None
    if problems:
        raise rejection(problems, fixes)
    return value, json, fixes


def _identity(problem: Problem) -> tuple[Any, ...]:
    return problem.code, tuple(problem.path), problem.got


def _is_blank(doubt: Problem) -> bool:
    return (doubt.got or "").startswith('"<')


def _find(text: str, target: Target[Any], capped: bool) -> Choice:
    plan = target.derive(plan_for)
    shape, fitter = plan.shape, Fitter(plan, target.derive(CleanTest), len(text))
    try:
        data = DECODER.decode(text)
    except ValueError:
        pass
    else:
        if capped and not isinstance(data, dict | list):
            raise InvalidReply([_UNFINISHED])
        if too_deep(data, text):
            raise InvalidReply([TOO_DEEP])
        return Choice(*fitter.read(data), text)
    if not capped and shape.kinds <= {"str", "null"}:
        answer = answer_text(text)
        choice = _find_text(answer, shape, fitter)
        had_reasoning = answer is not text
    else:
        scan = Scan(text, shape)
        answer, had_reasoning = scan.answer, scan.had_reasoning
        if capped and (len(scan.found) != 1 or answer.strip() != scan.found[0].source):
            raise InvalidReply([_UNFINISHED])
        choice = _find_value(scan, shape, fitter)
    if choice is None:
        raise InvalidReply([_no_value(answer, shape)])
    return choice._replace(framing=("reasoning",) * had_reasoning + choice.framing)


def _find_text(answer: str, shape: Shape, fitter: Fitter) -> Choice | None:
    body = prose.unframed(answer)
    if body == "null":
        return Choice(*fitter.read(None))
    if re.match(r"\{\s*[\"']", body) or re.search(
        r'\{\s*"\w+"\s*:.{0,400}\}\s*(?:```)?\Z', body[-500:], re.DOTALL
    ):
        return choose(Scan(answer, shape), shape, fitter)
    return unbracketed.read_disguised(answer, shape, fitter) or unbracketed.read_text(
        answer, fitter
    )


def _find_value(scan: Scan, shape: Shape, fitter: Fitter) -> Choice | None:
    answer = scan.answer
    other = unbracketed.read_disguised(answer, shape, fitter)
    if other is not None and (not other.notes.fails or "opening_brace" in other.notes.fixes):
        return other
    # In YAML, brackets hold only one field's value, so the lines around them come first.
    if any(has_label(each.before, shape) for each in scan.found[:50]):
        layout = unbracketed.read_layout(answer, shape, fitter)
        if layout and not layout.notes.fails and "wrapper" not in layout.notes.fixes:
            return layout
    return (
        choose(scan, shape, fitter)
        or other
        or unbracketed.read_layout(answer, shape, fitter)
        or _find_scalar(scan, shape, fitter)
    )


def _find_scalar(scan: Scan, shape: Shape, fitter: Fitter) -> Choice | None:
    body = prose.unframed(scan.answer)
    if not shape.kinds - {"array", "record", "mapping", "null", "any"} or "any" in shape.kinds:
        data = prose.plain(body).typed
        return None if isinstance(data, str) else Choice(*fitter.read(data))
    if "str" not in shape.kinds:
        return unbracketed.read_scalar(scan.answer, fitter)
    if shape.kinds & {"array", "record", "mapping"} and re.search(r"[\[{]|\n", body):
        return None
    typed = prose.plain(body).typed
    if not isinstance(typed, str):
        return Choice(*fitter.read(typed))
    return unbracketed.read_text(scan.answer, fitter)


def _no_value(answer: str, shape: Shape) -> Problem:
    nouns = {
        "record": "object",
        "mapping": "object",
        "array": "array",
        "int": "integer",
        "bool": "boolean",
    }
    nouns |= {"float": "number", "decimal": "number", "null": "null", "any": "value"}
    forms = [
        ", ".join(map(quote, each.choices))
        if each.kind == "choice"
        else f"a JSON {nouns.get(each.kind, 'string')}"
        for each in shape.options
    ]
    message = (
        f"The reply has no answer that can be read. Send only {' or '.join(dict.fromkeys(forms))}."
    )
    return Problem(
        "no_answer", message, (), quote(answer.strip()[:200]) if answer.strip() else None
    )


def _check_currencies(data: Any, notes: Notes) -> None:
    """A currency sign may be dropped from an amount only if nothing else contradicts it."""
    if not notes.currencies:
        return
    texts = (each for level in levels(data) for each in level if isinstance(each, str))
    named = {each for each in texts if each in CODES}
    possible = [CURRENCIES.get(each, {each}) for each in set(notes.currencies)]
    if not set.intersection(*possible, *([named] if named else [])):
        message = "The amounts are in different currencies. Write each as a plain number, in one."
        notes.reject(
            "mixed_currencies", message, (), ", ".join(sorted({*notes.currencies, *named}))
        )
