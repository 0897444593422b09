"""``cache="auto"``: the stored result of a node or item, used only while all that it saw holds."""

from __future__ import annotations

import sys
import time
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trueup import credentials
from trueup.calls.scope import current_scope
from trueup.errors import ConfigError, CorruptRecord
from trueup.flow import bytecode, outputs, sources, values
from trueup.flow.calling import mode_of, route_of
from trueup.flow.classes import Unrestorable
from trueup.flow.fingerprint import Opaque, fingerprint
from trueup.flow.job import Job, Trace
from trueup.flow.state import is_secret, sharded
from trueup.store import shelf

if TYPE_CHECKING:
    from trueup.calls.caller import LLMCaller

_CODE = "code and the values that it uses"


def caller_facts(caller: LLMCaller | None) -> dict[str, Any]:
    """What decides the answers of a caller."""
    facts: dict[str, Any] = {"model": None, "seed": None, "fallbacks": []}
    if caller is not None:
        facts["seed"] = caller.seed
        facts["fallbacks"] = [list(other.resolve(name)) for other, name in caller.fallbacks]
        with suppress(ConfigError):  # each call may name its own model
            facts["model"] = route_of(caller, "default")
    return facts


def key_parts(job: Job) -> dict[str, str] | str:
    """The parts of the key that a node's items share, or why there can be no key."""
    if current_scope.get() is not None:
        return "it is part of an experiment, which must see its calls"
    if not job.keeps_results:
        return "the evidence policy keeps no results"
    external = job.node.external_fingerprint
    try:
        parts = {
            _CODE: fingerprint(job.node.body),
            "external_fingerprint": fingerprint(external() if callable(external) else external),
            "source files": job.sitting.code,
            "packages": sources.packages(),
            "caller": caller_facts(job.caller),
            "params": job.params,
            **{f"input {name}": _whole(packed) for name, packed in job.packed_inputs.items()},
        }
    except Opaque as cause:
        return f"{cause}, which cannot be fingerprinted"
    return {name: values.digest(part)[:32] for name, part in parts.items()}


def rekeyed(job: Job) -> dict[str, str] | str:
    """On a worker, whose own environment and packages are what the body will meet."""
    try:
        own = {_CODE: fingerprint(job.node.body), "packages": sources.packages()}
    except Opaque as cause:
        return f"{cause}, which cannot be fingerprinted"
    if isinstance(job.key_parts, str):
        return job.key_parts
    return job.key_parts | {name: values.digest(part)[:32] for name, part in own.items()}


class Reuse:
    """The stored result of one task."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.state = trace, trace.sitting.state
        self.facts: dict[str, Any] = {}
        trace.entry["cache"] = self.facts
        shared, task = trace.job.key_parts, trace.task
        try:
            if isinstance(shared, str):
                raise Opaque(shared)
            own = dict(zip(("item", "carry"), map(_whole, task.leading), strict=False))
        except Opaque as cause:
            self.facts["off"] = str(cause)
            return
        own |= {f"prompt {name}": prompt.text for name, prompt in trace.prompts.items()}
        parts = shared | {name: values.digest(part)[:32] for name, part in own.items()}
        key = values.digest([trace.sitting.flow, task.target, parts])
        short = {name: part[:8] for name, part in parts.items()}  # enough to name what changed
        self.facts |= {"key": key, "parts": short, "hit": False}

    def restore(self) -> bool:
        """Put the stored result in the trace, and bring back its files, if it still holds."""
        trace = self.trace
        afresh = trace.forced or mode_of(trace.job.caller) in ("refresh", "off")
        if "off" in self.facts or afresh or trace.job.node.cache == "refresh":
            return False
        try:
            stored = self.state.read(sharded("results", self.facts["key"]))
            if stored is None:
                return False
            if changes := list(self._changes(stored)):
                self.facts["changed"] = changes
                return False
            value = trace.sitting.classes.attach(stored["value"])
        except (CorruptRecord, Unrestorable):  # the body gives the same again
            return False
        for path, data in stored["writes"].items():
            outputs.write(trace, path, b64decode(data))
        self.facts["hit"] = True
        replayed = {"cached": True, "start": trace.entry["start"], "seconds": 0.0}
        calls = [call | replayed for call in stored["calls"]]
        trace.entry.update({"value": value, "reads": stored["reads"], "calls": calls})
        return True

    def keep(self) -> None:
        trace, entry, sitting = self.trace, self.trace.entry, self.trace.sitting
        if values.is_lossy(entry["value"]):
            trace.unreusable = "its model does not come back equal from JSON"
        elif is_secret(entry["value"]) or any(
            map(credentials.holds_credential, trace.written.values())
        ):
            trace.unreusable = "its result holds a credential"
        if trace.unreusable:
            self.facts["off"] = trace.unreusable
        if "off" in self.facts or sitting.dry or mode_of(trace.job.caller) == "off":
            return
        calls = entry.get("calls", [])
        loaded = _loaded(sitting.root, sitting.run_id, len(sys.modules))
        imports = {name: tree for name, tree in loaded.items() if name not in sitting.code}
        stored = {
            "time": time.time(),
            "value": entry["value"],
            "reads": entry.get("reads", {}),
            "writes": {path: b64encode(data).decode() for path, data in trace.written.items()},
            "calls": calls,
            "recordings": {call["key"]: self._recording(call["key"] or "") for call in calls},
            "imports": imports,
            "environment": _environment(sitting.root, imports),
        }
        self.state.put(sharded("results", self.facts["key"]), stored)

    def _changes(self, stored: dict[str, Any]) -> Iterator[str]:
        """What the body met as it ran, and so could not be in the key, that is now different."""
        job, sitting = self.trace.job, self.trace.sitting
        probe = Trace(job, self.trace.task)
        for path, before in stored["reads"].items():
            with suppress(OSError):
                probe.read(path)
            if probe.entry["reads"][path] != before:
                yield f"the file {path}"
        for name, tree in sources.digests(stored["imports"], sitting.root).items():
            if tree != stored["imports"][name]:
                yield f"the code in {name}"
        if stored.get("environment") != _environment(sitting.root, stored["imports"]):
            yield "the environment"
        for key, before in stored["recordings"].items():
            if self._recording(key) != before:
                yield f"the recording {key[:12]}"
        for alias, route in (call["alias"] for call in stored["calls"] if "alias" in call):
            if job.caller is None or route_of(job.caller, alias) != route:
                yield f"the model {alias}"

    def _recording(self, key: str) -> str | None:
        store = getattr(self.trace.job.caller, "store", None)
        data = None if store is None else shelf.read(store, key)
        return (data and values.digest(data)[:32]) or None


@lru_cache(maxsize=8)
def _loaded(root: Any, run_id: str, modules: int) -> dict[str, str | None]:
    """Read again only when the run or the number of modules has changed."""
    return sources.digests(sources.loaded_files(), root)


def _environment(root: Path, imports: Iterable[str]) -> str | None:
    """A module that a body imports is not there to be fingerprinted, nor are its constants."""
    for name in imports:
        with suppress(OSError):
            source = (root / name).read_bytes()
            if any(word.encode() in source for word in bytecode.ENVIRONMENT_READERS):
                return values.digest(ascii(bytecode.environment()))[:32]
    return None


def _whole(packed: values.Packed) -> values.Packed:
    """What identifies an input, including whatever its JSON leaves out."""
    return fingerprint(values.unpack(packed)) if values.is_lossy(packed) else packed
