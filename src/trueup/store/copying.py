"""Copies recordings and attachments from one store to another, byte for byte."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from trueup.errors import StoreError
from trueup.store import shelf
from trueup.store.protocol import Store


class Copied(NamedTuple):
    kind: Literal["recording", "attachment"]
    outcome: Literal["copied", "present", "different", "damaged"]
    fault: str = ""


def copy(source: Store, target: Store) -> Iterator[Copied]:
    """Only adds, and a recording after its attachments, so it may be stopped and repeated."""
    seen: set[str] = set()

    def attachment(name: str) -> Iterator[Copied]:
        if name not in seen and (data := source.get(name)) is not None:
            seen.add(name)
            if shelf.is_intact(name, data):
                yield _put("attachment", target, name, data)
            else:
                yield Copied("attachment", "damaged", f"{source}/{name} does not match its digest.")

    for key, data, found in shelf.scan(source):
        if isinstance(found, StoreError):
            yield Copied("recording", "damaged", str(found))
        elif data is not None:
            for name in filter(shelf.is_attachment, shelf.attachments_of(found)):
                yield from attachment(name)
            yield _put("recording", target, shelf.name_of(key), data)
    for name, _ in shelf.attachments(source):
        yield from attachment(name)


def _put(kind: Literal["recording", "attachment"], target: Store, name: str, data: bytes) -> Copied:
    if (there := target.get(name)) is None:
        if target.swap(name, None, data):
            return Copied(kind, "copied")
        there = target.get(name)  # still none, if the name is taken by a broken link
    if there is not None and there.replace(b"\r\n", b"\n") == data.replace(b"\r\n", b"\n"):
        return Copied(kind, "present")
    return Copied(kind, "different", f"{target}/{name} is different, and was left as it is.")
