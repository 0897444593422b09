"""Fits parsed data to a type: mends what has one reading, and notes what does not."""

from __future__ import annotations

import re
from typing import Any

from trueup.replies import keys, wrappers
from trueup.replies.branches import read_custom, read_union
from trueup.replies.clean import CleanTest
from trueup.replies.data import Bare, Called, Plain, Repeated, dump, is_empty, shown
from trueup.replies.echoes import Echoes, check_blanks
from trueup.replies.limits import MAX_DEPTH
from trueup.replies.notes import Notes
from trueup.replies.patterns import lazy
from trueup.replies.placeholders import TYPE_WORDS, is_placeholder
from trueup.replies.plan import Plan
from trueup.replies.routes import check_routes, rerouted
from trueup.replies.scalars import fit_scalar, fit_untyped
from trueup.replies.shape import ANY, Path, Shape
from trueup.replies.spellings import words
from trueup.replies.syntax import BadSyntax, parse_all

_CONTAINERS = ("record", "array", "mapping")
_ELIDED = lazy(r"\.\.\.|…|^(?:etc\.?|and so on|and \d+ more.*)$")


class Fitter:
    def __init__(self, plan: Plan, clean: CleanTest, size: int) -> None:
        self._plan = plan
        self._decodable = 8 * size  # characters; keeps strings within strings linear
        self._clean = clean
        self._echoes = Echoes(plan)
        # Without this, nested unions would be tried an exponential number of times.
        self._tried: dict[tuple[int, Shape, Path], tuple[Any, Any, Notes]] = {}

    def read(self, data: Any, source: str | None = None) -> tuple[Any, Notes]:
        """The data as the validator should see it. ``source`` is its text, if that is JSON."""
        notes = Notes()
        if source is not None and self._clean.passes(source):
            return data, notes
        shape = self._plan.shape
        if self._echoes.is_our_schema(data):
            notes.reject("schema_echo", "This is the schema. Send the values that it describes.")
            return data, notes
        fitted = self.fit(data, shape, (), notes)
        if "record" not in shape.kinds:
            self._echoes.check_example(fitted, (), notes)
        return fitted, notes

    def fit(self, data: Any, shape: Shape, path: Path, notes: Notes, nullable: bool = False) -> Any:
        if isinstance(data, Repeated):
            return self._repeated(data, shape, path, notes, nullable)
        kind = shape.kind
        if kind == "nullable":
            if data is None or self._means_null(data, shape, notes):
                return None
            return self.fit(data, shape.inner, path, notes, True)
        if kind in ("union", "custom"):
            return self._once(data, shape, path, notes, nullable)
        if isinstance(data, Plain):
            data = data.text if kind in ("str", "choice") else data.typed
        elif isinstance(data, Bare) and _ELIDED.search(data.text):
            notes.reject("elided", "Write every item, with none left out.", path, shown(data))
            return data
        if kind == "any":
            if isinstance(data, dict):
                return self._mapping(data, ANY, path, notes)
            if isinstance(data, list):
                return [self.fit(each, ANY, (*path, n), notes) for n, each in enumerate(data)]
            return fit_untyped(data, path, notes)
        if (inner := self._unpacked(data, shape, path, notes)) is not data:
            return self.fit(inner, shape, path, notes, nullable)
        if kind == "array":
            return self._array(data, shape, path, notes)
        if kind not in _CONTAINERS:
            return fit_scalar(data, shape, path, notes, nullable)
        if not isinstance(data, dict):
            notes.misfits += 1
            return data
        if kind == "record":
            return self._record(data, shape, path, notes)
        return self._mapping(data, shape, path, notes)

    def _repeated(
        self, data: Repeated, shape: Shape, path: Path, notes: Notes, nullable: bool
    ) -> Any:
        first, *others = data.values
        other = next((each for each in others if each != first), first)
        if other is first:
            notes.fixes.append("repeated_key")
        else:
            message = "This key is given more than once, with different values. Give it once."
            notes.reject("duplicate_key", message, path, f"{shown(first)} and {shown(other)}")
        return self.fit(first, shape, path, notes, nullable)

    def _means_null(self, data: Any, shape: Shape, notes: Notes) -> bool:
        if (
            data == {"value": None}
            and shape.kinds.isdisjoint(("any", "mapping"))
            and "value" not in shape.names
        ):
            notes.fixes.append("wrapper")
            return True
        if isinstance(data, Plain):
            spelt = (str(choice).lower() for each in shape.options for choice in each.choices)
            return data.typed is None and data.text.lower() not in spelt
        if not isinstance(data, str) or data.lower() not in ("null", "none") or shape.strict:
            return False
        options = shape.inner.options
        spelt = (str(choice).lower() for each in options for choice in each.choices)
        if shape.inner.kinds & {"str", "any"} or data.lower() in spelt:
            return False
        notes.fixes.append("null_string")
        return True

    def _unpacked(self, data: Any, shape: Shape, path: Path, notes: Notes) -> Any:
        """What an envelope, a one-item array or a string of JSON holds; else ``data`` itself."""
        kind = shape.kind
        if isinstance(data, dict):
            key = wrappers.wrapper_key(data, shape, path)
            if key is not None:
                notes.fixes.append("wrapper")
                notes.labels += [(path, each) for each in (key, *wrappers.labels_in(data))]
                return data[key]
        elif shape.strict:
            pass
        elif isinstance(data, list):
            if len(data) == 1 and kind != "array" and not is_empty(data[0]):
                notes.fixes.append("one_item_list")
                return data[0]
        elif kind in _CONTAINERS and isinstance(data, str) and re.match(r'\s*(?:[\[{"]|```)', data):
            self._decodable -= len(data)
            if self._decodable < 0:
                return data
            try:
                inner, fixes = parse_all(re.sub(r"\A```\w*|```\Z", "", data.strip()))
            except BadSyntax:
                return data
            if len(path) < MAX_DEPTH and "unquoted_value" not in fixes:
                notes.fixes += ["double_encoded", *fixes]
                return inner
        return data

    def _array(self, data: Any, shape: Shape, path: Path, notes: Notes) -> Any:
        if not isinstance(data, list):
            if shape.strict or shape.prefix or not wrappers.is_lone_item(data, shape.inner, path):
                notes.misfits += 1
                return data
            notes.fixes.append("one_for_list")
            data = [data]
        elif _is_doubly_listed(data, shape):
            notes.fixes.append("one_item_list")
            data = data[0]
        start = len(notes.doubts)
        items = [self.fit(each, shape.item(n), (*path, n), notes) for n, each in enumerate(data)]
        if 0 < len(notes.doubts) - start < len(data):
            # Among real words, "string" is one too.
            notes.doubts[start:] = [
                each
                for each in notes.doubts[start:]
                if len(each.path) > len(path) + 1
                or str(each.got).strip('"').lower() not in TYPE_WORDS
            ]
        return items

    def _mapping(self, data: dict[str, Any], shape: Shape, path: Path, notes: Notes) -> Any:
        if not path and keys.is_only_error(data):
            notes.doubt("error_object", "This looks like an error, not an answer.", (), shown(data))
        key_shape = shape.prefix[0] if shape.prefix else ANY
        fitted: dict[str, Any] = {}
        stored = set()
        for key, value in data.items():
            where, name = (*path, key), key
            if key_shape.kind in ("choice", "int", "float", "date", "time", "bool"):
                own = Notes()
                read = fit_scalar(key, key_shape, where, own, False)
                name = read if isinstance(read, str) else dump(read)
                own.fixes = own.fixes if name != key else []
                notes.take(own)
            elif key[:1] in ".…<" and is_placeholder(key, "key", False):
                notes.doubt("placeholder", "This key looks like a placeholder.", where, shown(key))
            converted = shape.convert_key(name) if shape.convert_key else name
            if converted in stored:
                notes.reject("duplicate_key", "This key repeats an earlier one.", where)
            stored.add(converted)
            fitted[name] = self.fit(value, ANY if shape is ANY else shape.inner, where, notes)
        return fitted

    def _record(self, data: dict[str, Any], shape: Shape, path: Path, notes: Notes) -> Any:
        slots, doubted = shape.slots, len(notes.doubts)
        if isinstance(data, Called):
            notes.labels.append((path, data.name))
        if shape.routes:
            data = rerouted(data, shape, notes)
        known: dict[str, Any] = {}
        unknown: dict[str, Any] = {}
        key_of_field: dict[str, str] = {}
        for given, value in data.items():
            key = given if given in slots else keys.respelt(given, shape)
            if key is None:
                unknown[given] = value
                continue
            if key != given:
                notes.fixes.append("key_spelling")
            first = key_of_field.setdefault(slots[key].field, key)
            if first in known and slots[first].shape is slots[key].shape:
                known[first] = Repeated([known[first], value])
            else:
                known[key] = value
        fitted = {}
        for key, value in known.items():
            slot = slots[key]
            if (
                value is None
                and slot.empty_default
                and not shape.strict
                and slot.shape.kind in _CONTAINERS
            ):
                notes.fixes.append("null_for_empty")
            else:
                fitted[key] = self.fit(value, slot.shape, (*path, key), notes)
        notes.misfits += len(shape.required - key_of_field.keys())
        if shape.routes:
            check_routes(fitted, shape, path, notes)
        if len(notes.doubts) == doubted + 1 and _names_a_type(notes.doubts[-1].path, fitted, path):
            notes.doubts.pop()
        if unknown:
            notes.labels += [(path, each) for each in wrappers.labels_in(unknown)]
        if unknown and shape.extra == "forbid":
            notes.misfits += len(unknown)
        elif unknown:
            keys.judge_unknown(unknown, known, shape, self._plan.shape.names, path, notes)
        self._echoes.check_example(fitted, path, notes)
        check_blanks(fitted, shape, path, notes)
        for key, value in unknown.items():
            kept = shape.extra == "allow"
            fitted[key] = self.fit(value, ANY, (*path, key), notes) if kept else value
        return fitted

    def _once(self, data: Any, shape: Shape, path: Path, notes: Notes, nullable: bool) -> Any:
        key = id(data), shape, path
        if key not in self._tried:
            read = read_union if shape.kind == "union" else read_custom
            self._tried[key] = data, *read(self._attempt, data, shape, path, nullable)
        _, fitted, found = self._tried[key]
        notes.take(found)
        return fitted

    def _attempt(self, data: Any, shape: Shape, path: Path, nullable: bool) -> tuple[Any, Notes]:
        notes = Notes()
        return self.fit(data, shape, path, notes, nullable), notes


def _names_a_type(where: Path, fitted: dict[str, Any], path: Path) -> bool:
    """In ``{"column": "city", "type": "string"}``, beside real text, "string" is an answer."""
    key = str(where[-1]) if where[:-1] == path and where else ""
    return (
        fitted.get(key) in ("string", "str", "String", "STRING")
        and not {"type", "dtype", "datatype"}.isdisjoint(words(key))
        and sum(isinstance(each, str) and bool(each) for each in fitted.values()) > 1
    )


def _is_doubly_listed(data: list[Any], shape: Shape) -> bool:
    if len(data) != 1 or not isinstance(data[0], list) or shape.prefix or shape.strict:
        return False
    return bool(data[0]) and shape.inner.kinds.isdisjoint(("array", "any"))
