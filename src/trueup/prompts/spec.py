"""Declares a layered prompt: a base file, and what goes into each of its slots."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import TypeAlias, get_args

from trueup.prompts.template import PromptError, require

Steps: TypeAlias = Sequence[str | int] | str


@dataclass(frozen=True)
class PromptRef:
    """A file in the prompt folder: ``base/task`` is ``prompts/base/task.md``."""

    name: str

    def __post_init__(self) -> None:
        require("A PromptRef's name", self.name, str)
        path = PureWindowsPath(self.name)  # it knows both kinds of separator, and drives
        if not path.parts or path.anchor or ".." in path.parts or "\0" in self.name:
            raise PromptError(f"The prompt {self.name!r} must be a path inside the prompt folder.")

    @property
    def file(self) -> str:
        return f"{PureWindowsPath(self.name).as_posix().removesuffix('.md')}.md"


@dataclass(frozen=True)
class InputRef:
    """The result of a dependency, or the part of it at ``path``."""

    name: str
    path: Steps = ()


@dataclass(frozen=True)
class ParamRef:
    """A parameter of the run, or the part of it at ``path``."""

    name: str
    path: Steps = ()


@dataclass(frozen=True)
class ItemRef:
    """The item of a map or scan, or the part of it at ``path``."""

    path: Steps = ()


@dataclass(frozen=True)
class CarryRef:
    """The carry of a scan, or the part of it at ``path``."""

    path: Steps = ()


@dataclass(frozen=True)
class FileRef:
    """The text of a file, named from the workflow's root."""

    file: str


Source: TypeAlias = InputRef | ParamRef | ItemRef | CarryRef | FileRef


@dataclass(frozen=True)
class PromptAxis:
    """Chooses the variant that the selector's value names."""

    name: str
    selector: Source
    variants: Mapping[str, PromptRef]

    def __post_init__(self) -> None:
        require(f"The selector of the axis {self.name!r}", self.selector, *get_args(Source))
        if not isinstance(self.variants, Mapping) or not self.variants:
            raise PromptError(f"The axis {self.name!r} needs variants: {{value: PromptRef(...)}}.")
        for value, ref in self.variants.items():
            require(f"The name of the variant {value!r}", value, str)
            require(f"The variant {value!r}", ref, PromptRef)


@dataclass(frozen=True)
class PromptLayer:
    """Fills a slot with a fixed fragment, or with an axis's choice."""

    slot: str
    source: PromptRef | PromptAxis

    def __post_init__(self) -> None:
        require(f"The source of the layer {self.slot!r}", self.source, PromptRef, PromptAxis)


@dataclass(frozen=True)
class PromptMaterial:
    """Fills a slot with fenced data."""

    slot: str
    source: Source
    title: str | None = None

    def __post_init__(self) -> None:
        require(f"The source of the material {self.slot!r}", self.source, *get_args(Source))


@dataclass(frozen=True)
class PromptSpec:
    """The slots of ``base`` must be exactly those of the layers and materials."""

    name: str
    base: PromptRef
    layers: Sequence[PromptLayer | PromptMaterial] = ()
    materials: Sequence[PromptMaterial] = ()

    def __post_init__(self) -> None:
        what = f"of the prompt {self.name!r}"
        require(f"The base {what}", self.base, PromptRef)
        require(f"The layers {what}", self.layers, tuple, list)
        require(f"The materials {what}", self.materials, tuple, list)
        for part in self.parts:
            require(f"Each part {what}", part, PromptLayer, PromptMaterial)
        slots = [part.slot for part in self.parts]
        for kind, names in ("slot", slots), ("axis", [axis.name for axis in self.axes]):
            if twice := [name for name in names if names.count(name) > 1]:
                raise PromptError(f"The {kind} {twice[0]!r} {what} is declared twice.")

    @property
    def parts(self) -> tuple[PromptLayer | PromptMaterial, ...]:
        return *self.layers, *self.materials

    @property
    def axes(self) -> list[PromptAxis]:
        return [part.source for part in self.parts if isinstance(part.source, PromptAxis)]

    def files(self) -> Iterator[str]:
        """Every prompt file that it can use, selected or not."""
        yield self.base.file
        yield from (part.source.file for part in self.parts if isinstance(part.source, PromptRef))
        yield from (ref.file for axis in self.axes for ref in axis.variants.values())

    def sources(self) -> Iterator[Source]:
        yield from (axis.selector for axis in self.axes)
        yield from (part.source for part in self.parts if isinstance(part, PromptMaterial))
