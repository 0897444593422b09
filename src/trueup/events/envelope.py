"""One event, and its line in the log. ``dispatch`` loads this, so it imports little."""

from __future__ import annotations

import json
import os
import re
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

VERSION = 1
MAX_LINE = 4 << 20
MAX_DEPTH = 100
MAX_NAME = 200

# trueup's own events. No subscription matches a type that starts with an underscore.
STARTED = "_started"
REJECTED = "_rejected"
FINISHED = "_finished"
HALTED = "_halted"
REDRIVEN = "_redriven"
SUBSCRIBED = "_subscribed"
WATCHED = "_watched"
ARCHIVED = "_archived"
JOINED = "_joined"
WANTED = "_wanted"
HOMED = "_homed"
CONFLICT = "_conflict"
SKIPPED = "_skipped"
BOOKKEEPING = frozenset({STARTED, REJECTED, SUBSCRIBED, WATCHED, ARCHIVED, JOINED, WANTED, HOMED})

_TYPE = r"[A-Za-z0-9][A-Za-z0-9_-]*(?:\.[A-Za-z0-9_-]+)*"
_FIELDS = ("id", "type", "time", "thread", "parent", "hops", "source", "site", "payload", "meta")


class Event:
    """``thread`` is the id of the first event of its chain, and ``parent`` that of its cause."""

    __slots__ = _FIELDS
    v = VERSION

    def __init__(
        self,
        id: str,
        type: str,
        time: str,
        thread: str,
        parent: str | None,
        hops: int,
        source: str,
        site: str,
        payload: Any,
        meta: dict[str, Any],
    ) -> None:
        self.id = id
        self.type = type
        self.time = time
        self.thread = thread
        self.parent = parent
        self.hops = hops
        self.source = source
        self.site = site
        self.payload = payload
        self.meta = meta

    @property
    def error(self) -> dict[str, Any] | None:
        """The ``kind`` and ``message`` of a failed reply."""
        error = self.meta.get("error")
        return error if isinstance(error, dict) else None

    @property
    def is_outcome(self) -> bool:
        """Whether this is a consumer's last word on an event."""
        return "consumer" in self.meta and (self.type == FINISHED or self.type[0] != "_")

    @property
    def seconds(self) -> float:
        """``time``, in seconds since the epoch."""
        from datetime import datetime

        return datetime.fromisoformat(self.time).timestamp()

    def as_dict(self) -> dict[str, Any]:
        """The event as JSON data."""
        return {"v": VERSION, **{name: getattr(self, name) for name in _FIELDS}}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Event) and self.as_dict() == other.as_dict()

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"Event({self.type!r}, {self.payload!r}, id={self.id!r})"


class Imported(Event):
    """An event that came through the mesh, from the site ``via``. It ``arrived`` here later.

    The consumers named in ``answered`` gave it an outcome there, which may still be on its way.
    """

    __slots__ = ("answered", "arrived", "via")
    answered: list[str]
    arrived: float
    via: str


def refuse(message: str) -> NoReturn:
    from trueup.events.errors import BadEvent

    raise BadEvent(message) from None


def checked_type(name: object) -> str:
    if not isinstance(name, str) or len(name) > MAX_NAME or not re.fullmatch(_TYPE, name):
        refuse(
            f"{name!r:.80} is not an event type. Use a dotted name of letters, digits, - and _, "
            "such as doc.received. Names that start with _ are trueup's own."
        )
    return name


def checked_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable():
        refuse(f"The {what} must be 1 to {MAX_NAME} printable characters, not {name!r:.80}.")
    return name


def timestamp() -> str:
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{nanoseconds // 1000:06}Z"


def site() -> str:
    name = os.environ.get("TRUEUP_SITE")
    return checked_name("value of TRUEUP_SITE", name) if name else "local"


def own_event(id: str, type: str, thread: str, payload: Any, meta: dict[str, Any]) -> Event:
    """An event of trueup's own, which answers no other."""
    return Event(id, type, timestamp(), thread, None, 0, "trueup", site(), payload, meta)


def no_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a JSON value")


def _as_data(value: object) -> Any:
    """Dates, paths, dataclasses and pydantic models, as pydantic writes them."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


_dump = json.JSONEncoder(
    ensure_ascii=False,
    allow_nan=False,
    check_circular=False,  # the recursion limit finds a cycle at no cost to the rest
    separators=(",", ":"),
    default=_as_data,
).encode
_quote = json.encoder.encode_basestring


class FixedMeta(dict[str, object]):
    """A ``meta`` that many events share, and that is encoded once."""

    def __init__(self, **fields: object) -> None:
        super().__init__(fields)
        self.text = _dump(fields)


def encode(event: Event) -> bytes:
    """An event's line, without the newline. Raises ``BadEvent``."""
    payload, meta, parent = event.payload, event.meta, event.parent
    try:
        about = meta.text if isinstance(meta, FixedMeta) else _dump(meta) if meta else "{}"
        body = "{}" if type(payload) is dict and not payload else _dump(payload)
        line = (
            f'{{"v":{VERSION},"id":{_quote(event.id)},"type":{_quote(event.type)},'
            f'"time":"{event.time}","thread":{_quote(event.thread)},'
            f'"parent":{"null" if parent is None else _quote(parent)},"hops":{event.hops},'
            f'"source":{_quote(event.source)},"site":{_quote(event.site)},'
            f'"payload":{body},"meta":{about}}}'
        ).encode()
    except RecursionError:
        _refuse_depth()
    except (TypeError, ValueError) as error:
        refuse(f"The payload of {event.type} is not JSON data: {error}")
    if len(line) > MAX_LINE:
        refuse(
            f"The {event.type} event takes {len(line):,} bytes, and the limit is {MAX_LINE >> 20} "
            "MiB. Put the data in a file, and send its path."
        )
    if len(body) > 2 * MAX_DEPTH and is_deep(payload, MAX_DEPTH):
        _refuse_depth()
    return line


def _refuse_depth() -> NoReturn:
    refuse(f"The payload is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def is_deep(data: Any, limit: int) -> bool:
    level = [data]
    for _ in range(limit + 1):
        if not (boxes := [item for item in level if isinstance(item, (dict, list, tuple))]):
            return False
        level = [item for box in boxes for item in (box.values() if isinstance(box, dict) else box)]
    return True


def read_input(data: bytes, source: str, *, lines: bool = False) -> list[Any]:
    """The JSON value that a user sent, or one for each line. Raises ``BadEvent``."""

    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            seen: set[str] = set()
            for name, _ in pairs:
                if name in seen:
                    raise ValueError(f"the key {name!r:.80} is there twice")
                seen.add(name)
        return found

    decoder = json.JSONDecoder(parse_constant=no_constant, object_pairs_hook=no_repeats)
    values, number = [], 0
    try:
        text = data.decode(json.detect_encoding(data))
        for number, piece in enumerate(text.split("\n") if lines else [text]):  # noqa: B007
            if piece.strip():
                values.append(decoder.decode(piece))
    except json.JSONDecodeError as error:
        hint = " For one event per line, add --lines." * (error.msg == "Extra data" and not lines)
        refuse(
            f"{source}:{number + error.lineno}: not valid JSON: {error.msg} "
            f"(column {error.colno}). Nothing was dispatched.{hint}"
        )
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start)
        refuse(f"{source}:{number + 1}: not UTF-8 text. Save it as UTF-8.")
    except RecursionError:
        _refuse_depth()
    except ValueError as error:
        place = f"{source}:{number + 1}" if lines else source
        refuse(f"{place}: not valid JSON: {error}. Nothing was dispatched.")
    return values
