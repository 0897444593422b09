"""What is refused unread: a reply past a size or depth, and numbers that JSON lacks."""

from typing import NoReturn

from trueup.attempts import Problem

MAX_CHARS = 2_000_000
MAX_DEPTH = 100
MAX_FALSE_STARTS = 1_000

TOO_LONG = Problem("too_long", f"The reply is over {MAX_CHARS:,} characters. Send a shorter one.")
TOO_DEEP = Problem("too_deep", f"The reply nests over {MAX_DEPTH} levels deep. Send a flatter one.")
TOO_TANGLED = Problem("too_tangled", "The reply has too many stray brackets. Send the JSON alone.")


def no_constant(name: str) -> NoReturn:
    """A ``parse_constant`` for Python's decoder, which would accept NaN and Infinity."""
    raise ValueError(f"{name} is not JSON")
