"""Reads a log's bytes as lines, and lines as events."""

from __future__ import annotations

import json
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

from trueup.events.envelope import (
    MAX_LINE,
    MAX_NAME,
    VERSION,
    Event,
    Imported,
    is_deep,
    no_constant,
)

if TYPE_CHECKING:
    from trueup.events.protocol import Log

CHUNK = 1 << 18
_LONGEST = MAX_LINE + (64 << 10)  # the mesh adds what it knows of a line that it imports
_HEAD = 256  # as much of a line as holds its id and time
# Deeper than any line of trueup's, yet so shallow that reading it never depends on the stack.
_MAX_DEPTH = 400

_load = json.JSONDecoder(parse_constant=no_constant).raw_decode


class Mark(NamedTuple):
    """A place between two lines. ``head`` is a checksum of the line that begins at ``last``."""

    generation: int
    offset: int = 0
    lines: int = 0
    last: int = 0
    head: int = 0

    def holds(self, log: Log, generation: int, size: int) -> bool:
        """Whether this is still a place in the log, as ``log.end()`` describes it."""
        if generation != self.generation or size < self.offset:
            return False
        length = min(self.offset - self.last - 1, _HEAD)
        return length <= 0 or crc32(log.read(generation, self.last, length)) == self.head


def read_lines(log: Log, mark: Mark, end: int) -> tuple[list[bytes], Mark]:
    """The next whole lines before ``end``. An oversized one comes alone, and cut."""
    start = mark.offset
    data = log.read(mark.generation, start, min(CHUNK, end - start))
    if (cut := data.rfind(b"\n")) >= 0:
        lines = data[:cut].split(b"\n")
        stop = start + cut + 1
        last = stop - len(lines[-1]) - 1
    else:
        stop = start + len(data)
        while cut < 0:
            if stop >= end or not (more := log.read(mark.generation, stop, min(CHUNK, end - stop))):
                return [], mark
            cut = more.find(b"\n")
            stop += len(more) if cut < 0 else cut + 1
            if len(data) <= _LONGEST:
                data += more if cut < 0 else more[:cut]
        lines, last = [data], start
    head = crc32(lines[-1][:_HEAD])
    return lines, Mark(mark.generation, stop, mark.lines + len(lines), last, head)


def parse(line: bytes) -> Event | None:
    """A line's event, or ``None`` for a blank line. Raises ``ValueError`` with the cause."""
    if len(line) > _LONGEST:
        raise ValueError(f"it is longer than {MAX_LINE >> 20} MiB")
    try:
        text = line.decode().strip("\ufeff \t\r")
        if not text:
            return None
        data, stop = _load(text)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is torn or not JSON ({error.msg}, column {error.colno})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if stop > _MAX_DEPTH and _nests_deeply(text, data):
        raise ValueError("it is nested too deeply")
    if stop < len(text):
        raise ValueError(f"more text follows its JSON, at column {stop + 1}")
    try:
        version, id, kind, time = data["v"], data["id"], data["type"], data["time"]
    except (KeyError, TypeError):
        raise ValueError("it is not an event, which has v, id, type and time") from None
    if version != VERSION:
        raise ValueError(f"its format version is {version!r:.20}, not {VERSION}; upgrade trueup")
    get = data.get
    thread, parent, hops, meta = get("thread") or id, get("parent"), get("hops", 0), get("meta", {})
    source, site = get("source", ""), get("site", "")
    try:
        names = id + kind + thread + (parent or "") + source + site
        sound = id and kind and names.isprintable() and datetime.fromisoformat(time).tzinfo
    except (TypeError, ValueError, AttributeError):
        sound = False
    if not sound or type(hops) is not int or type(meta) is not dict:
        raise ValueError("a field of its envelope has the wrong form")
    if len(names) > 6 * MAX_NAME:  # a reply repeats them, and has to fit in a line too
        raise ValueError(f"a name in its envelope is longer than {MAX_NAME} characters")
    if meta and not _is_sound(meta):
        raise ValueError("a field of its meta has the wrong form")
    if "via" in data and (arrival := _arrival(data["via"], get("arrived"))):
        site = arrival[0] if site in ("", "local") else site
        event = Imported(
            id, kind, time, thread, parent, hops, source, site, get("payload", {}), meta
        )
        event.via, event.arrived = arrival
        event.answered = given if type(given := get("answered")) is list else []
        return event
    return Event(id, kind, time, thread, parent, hops, source, site, get("payload", {}), meta)


def _arrival(via: object, time: object) -> tuple[str, float] | None:
    """Another program's line may have a ``via`` that means something else."""
    with suppress(ValueError, OverflowError):
        if isinstance(via, str) and isinstance(time, str) and via.isprintable():
            return via[:MAX_NAME], datetime.fromisoformat(time).timestamp()
    return None


def _nests_deeply(text: str, data: object) -> bool:
    return text.count("[") + text.count("{") > _MAX_DEPTH and is_deep(data, _MAX_DEPTH)


# The fields of meta that trueup acts on.
_META = {
    "consumer": str,
    "attempt": int,
    "replay": int,
    "done": str,
    "members": list,
    "window": dict,
    "error": dict,
    "usage": dict,
}


def _is_sound(meta: dict[str, object]) -> bool:
    for name, value in meta.items():
        if type(value) is not _META.get(name, type(value)):
            return False
    members, window = meta.get("members"), meta.get("window")
    if isinstance(window, dict) and not all(type(window.get(k)) is str for k in ("start", "end")):
        return False
    return not isinstance(members, list) or {type(member) for member in members} == {str}
