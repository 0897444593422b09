"""The reader's entry points, and the short way for a clean reply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, overload

from trueup.errors import InvalidReply, Refused, Truncated
from trueup.replies.clean import CleanTest
from trueup.replies.limits import MAX_CHARS, TOO_LONG
from trueup.schema import Target, target_for

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from trueup.attempts import Problem
    from trueup.messages import Finish

T = TypeVar("T")

_REFUSALS = {
    "refusal": "The model refused to answer. Change the prompt or the model.",
    "content_filter": "The provider's content filter stopped the reply. Change the prompt.",
}
_CUT_SHORT = "The token cap cut the reply short. Raise max_tokens, or ask for less."


class Reading(NamedTuple, Generic[T]):
    """An accepted reply. ``target.validate(json)`` gives ``value`` again."""

    value: T
    json: str
    fixes: tuple[str, ...] = ()


@overload
def parse_reply(text: str, output: Mapping[str, Any], finish: Finish = "stop") -> Any: ...
@overload
def parse_reply(text: str, output: TypeForm[T], finish: Finish = "stop") -> T: ...
def parse_reply(text: str, output: Any, finish: Finish = "stop") -> Any:
    """The one value that a reply can mean, validated as ``output``.

    Raises ``InvalidReply`` if there is none or more than one, ``Truncated`` if ``finish`` is
    ``"length"``, and ``Refused`` if it is ``"refusal"`` or ``"content_filter"``.
    """
    return read_reply(text, target_for(output), finish).value


def read_reply(
    text: str, target: Target[T], finish: Finish = "stop", earlier: Sequence[Problem] = ()
) -> Reading[T]:
    """``parse_reply``, with the accepted JSON and the fixes.

    ``earlier`` holds the problems already sent to the model. A doubt among them that this reply
    raises again counts as confirmed. An ``InvalidReply`` has the ``fixes`` made up to then.
    """
    if finish in _REFUSALS:
        raise Refused(_REFUSALS[finish])
    if finish == "length":
        if not text[-1:].isspace():  # only padding shows that the model had no more to say
            raise Truncated(_CUT_SHORT)
        try:
            return _read_slowly(text, target, earlier, capped=True)
        except InvalidReply:
            raise Truncated(_CUT_SHORT) from None
    if len(text) <= MAX_CHARS and (found := _clean_value(text, target.derive(CleanTest))):
        body, fixes = found
        try:
            return Reading(target.validate(body), body, fixes)
        except InvalidReply as error:
            # Bad syntax stops the validator before any of the user's code has run.
            if error.problems[0].code != "json_invalid":
                from trueup.replies.complaints import rejection, tidy

                raise rejection(tidy(error.problems, target), fixes) from None
    return _read_slowly(text, target, earlier, capped=False)


def _clean_value(text: str, clean: CleanTest) -> tuple[str, tuple[str, ...]] | None:
    fenced = text.startswith("```json\n") and text.endswith("\n```")
    body = text[8:-4] if fenced else text
    if clean.passes(body):
        return body, ("fence",) if fenced else ()
    from trueup.replies.framing import clean_value

    return clean_value(text, clean)


def _read_slowly(
    text: str, target: Target[T], earlier: Sequence[Problem], capped: bool
) -> Reading[T]:
    from trueup.replies.recover import recover

    if len(text) > MAX_CHARS:
        raise InvalidReply([TOO_LONG])
    return Reading(*recover(text, target, earlier, capped))
