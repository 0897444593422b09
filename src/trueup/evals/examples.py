"""Examples and their ids, from a list, JSON Lines or CSV."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar, overload

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from trueup.bounded import read_bounded
from trueup.errors import ConfigError
from trueup.evals import tables
from trueup.flow.values import digest
from trueup.prompts.folder import decode_text
from trueup.prompts.material import json_text
from trueup.prompts.template import PromptError

M = TypeVar("M", bound=BaseModel)
Examples: TypeAlias = Iterable[Any] | str | os.PathLike[str]

MAX_FILE = 256 << 20


class Example(NamedTuple):
    """Exact copies have one ``group``, and count once in the statistics."""

    id: str
    value: Any
    data: Any  # the value as JSON data
    group: str


def identified(given: Examples, what: str = "examples") -> list[Example]:
    """An example's id is its field ``id``, or else a digest of its content."""
    if isinstance(given, str | os.PathLike):
        given = load_examples(given)
    if isinstance(given, Mapping | bytes) or not isinstance(given, Iterable):
        raise ConfigError(f"{what} must be a list or a file, not a {type(given).__name__}.")
    found: dict[str, Example] = {}
    copies: Counter[str] = Counter()
    for number, value in enumerate(given, 1):
        try:
            data = from_json(json_text(value))
        except (PromptError, ValueError) as error:
            raise ConfigError(f"Number {number} of the {what} cannot be used. {error}") from None
        own = data.get("id") if isinstance(data, dict) else None
        if own is None or own == "":
            group = digest(json.dumps(data, sort_keys=True))[:12]
            copies[group] += 1
            name = group if copies[group] == 1 else f"{group}-{copies[group]}"
        else:
            name = group = str(own)
        if name in found:
            first = list(found).index(name) + 1
            raise ConfigError(f"Numbers {first} and {number} of the {what} have one id, {name!r}.")
        found[name] = Example(name, value, data, group)
    if not found:
        raise ConfigError(f"There are no {what}.")
    return list(found.values())


def fields_of(example: Any) -> Mapping[str, Any]:
    if isinstance(example, BaseModel):
        return dict(example)
    if is_dataclass(example):
        return {name: getattr(example, name) for name in example.__dataclass_fields__}
    return example if isinstance(example, Mapping) else {}


@overload
def load_examples(path: str | os.PathLike[str]) -> list[Any]: ...
@overload
def load_examples(path: str | os.PathLike[str], model: type[M]) -> list[M]: ...
def load_examples(path: str | os.PathLike[str], model: type[BaseModel] | None = None) -> list[Any]:
    """Read JSON Lines, a JSON array, or CSV with a header, and validate each as ``model``.

    Without a model every value from CSV is text: 007 stays 007.
    """
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"load_examples takes the path of a file, not {path!r:.60}.")
    if model is not None and not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise ConfigError(f"model must be a pydantic model's class, not {model!r:.60}.")
    file = Path(path)
    suffix = file.suffix.lower()
    if suffix not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt"):
        raise ConfigError(f"Cannot read examples from {file}. Save them as .jsonl, .json or .csv.")
    try:
        text = decode_text(read_bounded(file, MAX_FILE), file)
    except OSError as error:
        raise ConfigError(f"Cannot read the examples in {file}: {error.strerror}.") from None
    try:
        rows = _json_rows(text, suffix) if "json" in suffix else list(tables.rows(text, model))
        found = [row if model is None else _validated(model, row, place) for place, row in rows]
    except ConfigError as error:
        raise ConfigError(f"{file}, {error}") from None
    if not found:
        raise ConfigError(f"{file} holds no examples.")
    return found


def _json_rows(text: str, suffix: str) -> Iterator[tuple[str, Any]]:
    """Values one after another, on one line each or not. A lone array stands for its items."""
    decoder, found = json.JSONDecoder(object_pairs_hook=_object), list[tuple[str, Any]]()
    position, line = 0, 1
    while (start := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ConfigError(f"line {error.lineno}: this is not JSON ({error.msg}).") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"line {line}: {error}.") from None
        found.append((f"line {line}", value))
        line += text.count("\n", start, position)
    if len(found) == 1 and isinstance(only := found[0][1], list):
        return ((f"item {number}", item) for number, item in enumerate(only, 1))
    if len(found) == 1 and isinstance(only, dict) and len(only) == 1:
        ((name, inner),) = only.items()
        if isinstance(inner, list):
            raise ConfigError(
                f"line 1: {name!r} may be one example or hold many. Save its list on its own."
            )
    if len(found) == 1 and suffix == ".json":  # as a wrapper, or a table saved by columns, would be
        raise ConfigError(
            "line 1: this may be one example or hold many. Save an array with an item for each."
        )
    return iter(found)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the field {name!r} is given twice")
    return fields


def _validated(model: type[BaseModel], row: Any, place: str) -> BaseModel:
    try:
        return model.model_validate(row)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or model.__name__
        raise ConfigError(
            f"{place}: {where}: {first['msg']} (got {first['input']!r:.80})."
        ) from None
