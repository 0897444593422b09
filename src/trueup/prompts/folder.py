"""Reads prompt files once, and builds layered prompts from what it read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from trueup.attempts import quote
from trueup.bounded import read_bounded
from trueup.prompts.material import inject
from trueup.prompts.spec import PromptAxis, PromptMaterial, PromptSpec, Source
from trueup.prompts.template import PromptError, check_slots, render_template

MAX_FILE = 16 << 20

Lookup: TypeAlias = Callable[[Source], Any]  # the whole value of a source, before its path


class Resolved(NamedTuple):
    """``lineage`` is JSON data that says what the text was made of, and holds none of it."""

    text: str
    lineage: dict[str, Any]


class PromptFolder:
    """A snapshot: an edit made after ``load`` is not seen."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.texts: dict[str, str] = {}
        self.facts: dict[str, dict[str, Any]] = {}

    def load(self, spec: PromptSpec) -> None:
        """Read every file of a spec, and check its slots."""
        for file in spec.files():
            if file not in self.texts:
                self.texts[file] = text = self.read(file)
                self.facts[file] = {"file": file, **_measured(text)}
        base = spec.base.file
        check_slots(self.texts[base], [part.slot for part in spec.parts], str(self.path / base))

    def resolve(self, spec: PromptSpec, lookup: Lookup) -> Resolved:
        selections = {axis.name: select(axis, lookup) for axis in spec.axes}
        slots, parts = {}, {}
        for part in spec.parts:
            if isinstance(part, PromptMaterial):
                slots[part.slot] = text = inject(_value(part.source, lookup), part.title)
                parts[part.slot] = {"source": repr(part.source), **_measured(text)}
                continue
            ref = part.source
            if isinstance(ref, PromptAxis):
                ref = ref.variants[selections[ref.name]]
            slots[part.slot], parts[part.slot] = self.texts[ref.file], self.facts[ref.file]
        text = render_template(self.texts[spec.base.file], slots)
        base = self.facts[spec.base.file]
        lineage = {"spec": spec.name, "selections": selections, "base": base, "slots": parts}
        return Resolved(text, lineage | _measured(text))

    def read(self, file: str) -> str:
        path = self.path / file
        try:
            if not path.resolve().is_relative_to(self.path.resolve()):
                raise PromptError(f"{path} is a link that leads out of the prompt folder.")
            return decode_text(read_bounded(path, MAX_FILE), path)
        except OSError as error:
            raise PromptError(f"Cannot read the prompt file {path}: {error.strerror}.") from None


def decode_text(data: bytes, path: object) -> str:
    """UTF-8 without its byte-order mark and with ``\\n`` line ends, so one text has one key."""
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        pass
    raise PromptError(f"{path} is not UTF-8 text. Save it as UTF-8.")


def select(axis: PromptAxis, lookup: Lookup) -> str:
    value = _value(axis.selector, lookup)
    if isinstance(value, Enum):
        value = value.value
    name = value.strip() if isinstance(value, str) else quote(value)  # true, 3, null
    if name not in axis.variants:
        raise PromptError(
            f"The axis {axis.name!r} has no variant {quote(value)}, which {axis.selector} gave. "
            f"Its variants are: {', '.join(axis.variants)}."
        )
    return name


def _value(source: Source, lookup: Lookup) -> Any:
    value, path = lookup(source), getattr(source, "path", ())
    for step in (path,) if isinstance(path, str | int) else path:
        is_model = hasattr(value, "model_dump")
        try:
            if not is_model and not isinstance(value, Mapping | list | tuple):
                raise TypeError
            value = getattr(value, str(step)) if is_model else value[step]
        except (LookupError, AttributeError, TypeError):
            raise PromptError(
                f"{source} finds nothing: the {type(value).__name__} there has no {step!r}."
            ) from None
    return value


def _measured(text: str) -> dict[str, Any]:
    data = text.encode(errors="surrogatepass")
    return {"digest": sha256(data).hexdigest(), "size": len(data)}
