"""Templates that have slots and no logic."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from trueup.errors import ConfigError

_SLOT = re.compile(r"\{\{ *([^\W\d]\w*) *\}\}")


class PromptError(ConfigError):
    """A prompt cannot be built. Nothing was sent."""

    kind = "prompt"


def require(what: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise PromptError(f"{what} must be a {names}, not a {type(value).__name__}.")


def render_template(text: str, slots: Mapping[str, str | int | float]) -> str:
    """Fill each ``{{name}}`` in one pass. Missing and surplus slots raise ``PromptError``."""
    require("A template", text, str)
    require("The slots of a template", slots, Mapping)
    check_slots(text, slots.keys(), "The template")
    for name, value in slots.items():
        if not isinstance(value, str | int | float):
            raise PromptError(
                f"The slot {name!r} was given a {type(value).__name__}. "
                "Pass text, or put data through inject()."
            )
    return _SLOT.sub(lambda slot: str(slots[slot[1]]), text)


def slots_of(text: str) -> set[str]:
    return set(_SLOT.findall(text))


def check_slots(text: str, given: Collection[str], where: str) -> None:
    wanted = slots_of(text)
    faults = []
    if missing := wanted.difference(given):
        faults.append(f"missing a value for {_listed(missing)}")
    if surplus := set(given) - wanted:
        faults.append(f"given the surplus {_listed(surplus)}, which it does not have")
    if faults:
        raise PromptError(f"{where} is {', and is '.join(faults)}.")


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(f"{{{{{name}}}}}" for name in names))
