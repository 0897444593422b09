"""Where recordings and attachments lie in a store, and the reads and writes on them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from trueup import credentials
from trueup.errors import StoreError, TrueupError
from trueup.messages import Attachment
from trueup.store.address import Unreachable
from trueup.store.protocol import Store
from trueup.store.recording import Recording, decode

ATTACHMENTS = "attachments/"
_ATTACHMENT = re.compile(ATTACHMENTS + r"[0-9a-f]{2}/([0-9a-f]{64})")
_RECORDING = re.compile(r"([0-9a-f]{2})/(\1[0-9a-f]{62})\.json")


def name_of(key: str) -> str:
    return f"{key[:2]}/{key}.json"


def attachment_name(digest: str) -> str:
    return f"{ATTACHMENTS}{digest[:2]}/{digest}"


def locate(store: Store, key: str) -> str:
    return f"{store}/{name_of(key)}"


def keys(store: Store, prefix: str = "") -> Iterator[str]:
    """The keys of the recordings. Whatever else lies in the store is not ours to touch."""
    names = store.names(f"{prefix[:2]}/{prefix}" if len(prefix) >= 2 else prefix)
    return (match[2] for name in names if (match := _RECORDING.fullmatch(name)))


@contextmanager
def store_errors(doing: str, passing: type[Exception] = TrueupError) -> Iterator[None]:
    """Each store has its own errors, which become ``StoreError``."""
    try:
        yield
    except (TrueupError, passing):
        raise
    except Exception as error:
        raise StoreError(credentials.scrub(f"Cannot {doing}: {error}")) from error


def read(store: Store, key: str) -> bytes | None:
    try:
        return store.get(name_of(key))
    except Exception:
        with store_errors(f"read {locate(store, key)}"):  # entered late, to keep replay quick
            raise


def load(store: Store, key: str) -> Recording | None:
    data = read(store, key)
    return None if data is None else decode(data, key, locate(store, key))


def readable(store: Store, among: Iterable[str] | None = None) -> Iterator[Recording]:
    """Every recording, or those of some keys, but the damaged ones."""
    return (found for _, _, found in scan(store, among) if not isinstance(found, StoreError))


def scan(
    store: Store, among: Iterable[str] | None = None
) -> Iterator[tuple[str, bytes | None, Recording | StoreError]]:
    """Each key, with its bytes and what they hold. An outage is no damage, so it is raised."""
    for key in keys(store) if among is None else among:
        data = None
        try:
            if (data := read(store, key)) is not None:
                yield key, data, decode(data, key, locate(store, key))
        except Unreachable:
            raise
        except StoreError as error:
            yield key, data, error


def is_attachment(name: str) -> bool:
    return _ATTACHMENT.fullmatch(name) is not None


def is_intact(name: str, data: bytes) -> bool:
    """Whether an attachment has the digest in its name. Changed line ends are no damage."""
    return any(name.endswith(sha256(x).hexdigest()) for x in (data, data.replace(b"\r\n", b"\n")))


def attachments(store: Store) -> Iterator[tuple[str, str]]:
    """The name and the digest of each stored attachment."""
    matches = map(_ATTACHMENT.fullmatch, store.names(ATTACHMENTS))
    return ((match[0], match[1]) for match in matches if match)


def attachments_of(recording: Recording) -> Iterator[str]:
    """The names of the attachments that a recording refers to."""
    for turn in recording.request["messages"]:
        if not isinstance(turn["content"], str):
            parts = (part for part in turn["content"] if not isinstance(part, str))
            yield from (attachment_name(part["attachment"]) for part in parts)
    for exchange in recording.exchanges:  # an agent task's: those it left, and those it was given
        details = exchange.details or {}
        yield from map(attachment_name, details.get("files", {}).values())
        yield from map(attachment_name, details.get("staged", ()))


def text_of(turn: dict[str, Any]) -> str:
    """A recorded message, with a mark for each attachment."""
    content = turn["content"]
    parts = [content] if isinstance(content, str) else content
    return "\n".join(
        part if isinstance(part, str) else f"[{part['type']} {part['attachment'][:12]}]"
        for part in parts
    )


def keep_attachments(store: Store, attachments: Iterable[Attachment]) -> None:
    """Store each once. Replay needs only the digest, so one with a credential is left out."""
    for attachment in attachments:
        name = attachment_name(attachment.digest)
        if store.get(name) is None and not credentials.holds_credential(attachment.data):
            store.swap(name, None, attachment.data)
