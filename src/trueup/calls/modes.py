"""Whether a call replays, goes live, and is recorded."""

from __future__ import annotations

import os
from typing import Literal, TypeAlias, cast, get_args

from trueup.calls.visit import governing, visits
from trueup.errors import ConfigError

Mode: TypeAlias = Literal["auto", "replay", "refresh", "off"]
MODES = get_args(Mode)

MODE_VARIABLE = "TRUEUP_MODE"
NO_LIVE_VARIABLE = "TRUEUP_NO_LIVE"
_RAW_MODE, _RAW_NO_LIVE = MODE_VARIABLE.encode(), NO_LIVE_VARIABLE.encode()

no_live = False  # the variable's twin, which outlasts a test that clears the environment


def checked(mode: str, source: str = "mode") -> Mode:
    if mode not in MODES:
        raise ConfigError(f"{source} is {mode!r}. Use one of: {', '.join(MODES)}.")
    return cast(Mode, mode)


def effective(mode: Mode | None, *, offline: bool = False) -> Mode:
    """The environment is read on each call, so it also reaches callers built at import.

    ``offline`` says that the transport is a fake, which may answer when live requests may not.
    """
    # os.environ.get raises inside for an unset name, and two of those are a tenth of a replay.
    raw = getattr(os.environ, "_data", None) if os.name == "posix" else None
    is_unset = raw is not None and _RAW_MODE not in raw and _RAW_NO_LIVE not in raw
    if is_unset and not no_live and not visits:
        return mode or "auto"
    default = ambient()
    if drivers := [trip.mode for trip in governing()]:
        default = "replay" if "replay" in (default, *drivers) else drivers[0]
    if default == "replay" or (not offline and live_is_forbidden()):
        return "replay"
    return mode or default


def ambient() -> Mode:
    """What this process's own environment says."""
    given = os.environ.get(MODE_VARIABLE)
    return checked(given.strip().lower(), MODE_VARIABLE) if given else "auto"


def live_is_forbidden() -> bool:
    return forbidden_here() or any(trip.no_live for trip in governing())


def forbidden_here() -> bool:
    return no_live or os.environ.get(NO_LIVE_VARIABLE, "") not in ("", "0")
