"""The reader's entry points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, overload

from trueup.errors import Refused, Truncated
from trueup.schema import Target, target_for

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from trueup.attempts import Problem
    from trueup.messages import Finish

T = TypeVar("T")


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
    """The value that a reply means. Raises ``InvalidReply``, ``Truncated`` or ``Refused``."""
    return read_reply(text, target_for(output), finish).value


def read_reply(
    text: str, target: Target[T], finish: Finish = "stop", earlier: Sequence[Problem] = ()
) -> Reading[T]:
    if finish in ("refusal", "content_filter"):
        raise Refused("The model refused.")
    if finish == "length":
        raise Truncated("The token cap cut the reply short. Raise max_tokens.")
    return Reading(target.validate(text), text)
