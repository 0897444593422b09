"""What a function's compiled code says, and what it may take from the process around it."""

from __future__ import annotations

import dis
import os
import sys
from collections.abc import Iterator
from types import CodeType

# Whatever has one of these names can read any variable.
ENVIRONMENT_READERS = ("environ", "environb", "getenv", "getenvb", "expandvars", "BaseSettings")
_ARGUMENT_READERS = {"argv", "parse_args", "parse_known_args"}
_BLIND = ("globals", "eval", "exec", "__import__", "import_module")
_SHELLS_OWN = ("_", "OLDPWD", "SHLVL")


def instructions(code: CodeType) -> Iterator[object]:
    """All of a code object but its file and its line numbers."""
    yield code.co_code, code.co_names, code.co_varnames, code.co_exceptiontable
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)
        else:
            yield sorted(map(ascii, constant)) if isinstance(constant, frozenset) else constant


def names(code: CodeType) -> list[str]:
    return list(dict.fromkeys(name for part in _parts(code) for name in part.co_names))


def blind_lookup(code: CodeType) -> str | None:
    """The function, if it calls one, through which it can reach anything at all."""
    if not set(_BLIND).intersection(names(code)):
        return None
    steps = (step for part in _parts(code) for step in dis.get_instructions(part))
    used = (s.argval for s in steps if s.opname == "LOAD_GLOBAL" or s.argval == "import_module")
    return next((name for name in used if name in _BLIND), None)


def surroundings(code: CodeType) -> Iterator[object]:
    """The command line and the environment variables that it can read, as they are now."""
    if _ARGUMENT_READERS.intersection(names(code)):
        yield sys.argv
    for part in _parts(code):
        if set(ENVIRONMENT_READERS).intersection(part.co_names):
            for name in _variables(part):
                yield environment() if name is None else os.environ.get(name)


def environment() -> list[tuple[str, str]]:
    return sorted(item for item in os.environ.items() if item[0] not in _SHELLS_OWN)


def _variables(code: CodeType) -> Iterator[str | None]:
    """The name in each look-up, or ``None`` where it is not written out."""
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("PUSH_NULL", "PRECALL")]
    for at, step in enumerate(steps):
        if step.opcode in dis.hasname and step.argval in ENVIRONMENT_READERS:
            is_get = steps[at + 1].opcode in dis.hasname and steps[at + 1].argval == "get"
            ends = ("CALL", "LOAD_CONST") if is_get or step.argval == "getenv" else ()
            match steps[at + 1 + is_get : at + 3 + is_get]:
                case [name, end] if name.opname == "LOAD_CONST" and isinstance(name.argval, str):
                    yield name.argval if end.opname in ("BINARY_SUBSCR", *ends) else None
                case _:
                    yield None


def _parts(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)
