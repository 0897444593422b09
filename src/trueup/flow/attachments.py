"""The files of agent tasks, stored once each, by content, beside the recordings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from trueup import credentials
from trueup.errors import ConfigError, StoreError
from trueup.flow.run import Run
from trueup.flow.values import digest
from trueup.store import shelf
from trueup.store.protocol import Store


def digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: digest(data) for name, data in sorted(files.items())}


def keep(store: Store, contents: Iterable[bytes]) -> None:
    """One that holds a credential is left out, and a damaged copy is replaced."""
    with shelf.store_errors(f"store an agent's files in {store}"):
        for data in contents:
            name = shelf.attachment_name(digest(data))
            if not credentials.holds_credential(data) and (old := store.get(name)) != data:
                store.swap(name, old, data)


def load(store: Store, wanted: str) -> bytes | None:
    """``None`` if it is missing or damaged. Line ends that git changed are no damage."""
    with shelf.store_errors(f"read an agent's file from {store}"):
        data = store.get(shelf.attachment_name(wanted))
    forms = () if data is None else (data, data.replace(b"\r\n", b"\n"))
    return next((form for form in forms if digest(form) == wanted), None)


def of_run(run: Run, target: str, store: Store) -> dict[str, bytes]:
    """What a finished agent task collected."""
    entry = run.latest.get(target)
    if entry is None or entry["status"] != "done" or "attachments" not in entry:
        raise ConfigError(f"No agent task {target!r} has finished in the run {run.run_id}.")
    files = {}
    for name, wanted in entry["attachments"].items():
        if (data := load(store, wanted)) is None:
            raise StoreError(
                f"The file {name!r} of {target} is not in {store}. An evidence policy, a "
                "credential or the mode off kept it out, or it was removed."
            )
        files[name] = data
    return files
