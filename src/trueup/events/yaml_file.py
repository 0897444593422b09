"""Reads a YAML file as JSON data, with the line of every key."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any, NoReturn

from trueup import extras
from trueup.events.config import Key
from trueup.events.errors import BadConsumer, Finding

MAX_FILE = 1 << 20
MAX_DEPTH = 60
_TOO_DEEP = f"This is nested more than {MAX_DEPTH} levels deep."
_CORE = "tag:yaml.org,2002:"
_HINTS = {
    "alias": " A value that starts with * or & needs quotes.",
    "'\\t'": " Indent with spaces, not tabs.",
    "mapping values are not allowed": " A value that holds ': ' needs quotes.",
}


def read_yaml(path: Path) -> tuple[Any, dict[Key, int]]:
    """A block of text has the line on which its text begins. Raises ``BadConsumer``."""
    module = extras.require("events", "ruamel.yaml")
    yaml = module.YAML(typ="safe", pure=True)
    lines: dict[Key, int] = {}
    seen: set[int] = set()

    def refuse(line: int, message: str) -> NoReturn:
        raise BadConsumer([Finding(str(path), line, "error", "config", message)]) from None

    def build(node: Any, key: Key, line: int) -> Any:
        lines[key] = line + (getattr(node, "style", None) in ("|", ">"))
        tag = str(node.tag).removeprefix(_CORE)
        if id(node) in seen or tag == "merge":
            refuse(line, "Aliases are not allowed. Write the value out in full.")
        seen.add(id(node))
        if len(key) > MAX_DEPTH:
            refuse(line, _TOO_DEEP)
        if tag == "seq":
            items = enumerate(node.value)
            return [build(item, (*key, n), item.start_mark.line + 1) for n, item in items]
        if tag == "map":
            built: dict[str, Any] = {}
            for name, value in node.value:
                line = name.start_mark.line + 1
                if not isinstance(name.value, str):
                    refuse(line, "A value that starts with {{ needs quotes.")
                if name.value in built:
                    refuse(line, f"The key {name.value!r} is there twice.")
                built[name.value] = build(value, (*key, name.value), line)
            return built
        if tag in ("str", "timestamp", "value"):
            return node.value
        if tag not in ("int", "float", "bool", "null"):
            refuse(line, f"The tag {tag} is not allowed. A value that starts with ! needs quotes.")
        value = yaml.constructor.construct_object(node)
        if tag == "float" and not math.isfinite(value):
            refuse(line, f"{node.value} is not a JSON number.")
        return value

    try:
        with path.open("rb") as file:
            if len(data := file.read(MAX_FILE + 1)) > MAX_FILE:
                refuse(1, f"The file is larger than {MAX_FILE >> 20} MiB.")
        if deep := re.search(rb"(?:[\[{]\s*){100}", data):  # the scanner is slow to find that out
            refuse(data.count(b"\n", 0, deep.start()) + 1, _TOO_DEEP)
        root = yaml.compose(data)
        return None if root is None else build(root, (), root.start_mark.line + 1), lines
    except OSError as error:
        refuse(1, f"Cannot read the file: {error.strerror}.")
    except RecursionError:
        refuse(1, _TOO_DEEP)
    except module.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        refuse(line, f"This is not UTF-8 text that YAML allows ({error.reason}). Save it as UTF-8.")
    except module.error.MarkedYAMLError as error:
        cause = ", ".join(filter(None, [error.context, error.problem]))
        hint = next((hint for sign, hint in _HINTS.items() if sign in cause), "")
        mark = error.problem_mark or error.context_mark
        refuse(mark.line + 1 if mark else 1, f"Not valid YAML: {cause}.{hint}")
    except (module.YAMLError, ValueError, KeyError, TypeError) as error:
        refuse(1, f"Not valid YAML: {error}")
