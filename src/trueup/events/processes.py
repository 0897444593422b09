"""Runs the programs of command steps and watches."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from trueup import credentials, runtime

_KEPT = 1000


def without_secrets(message: str) -> str:
    """Also without the values of credential-like variables, which `set -x` and the like print."""
    from trueup.agents.environment import is_credential

    message = credentials.scrub(message)
    for name, value in os.environ.items():
        is_there = len(value) >= 8 and value in message
        if is_there and is_credential(name, value) and not os.path.isabs(value):
            message = message.replace(value, credentials.REDACTED)
    return message


def run_program(command: Sequence[str], **options: Any) -> tuple[int | None, bytes, str]:
    """The status (``None`` if it was stopped), the output, and its errors as a message's end."""
    from trueup.agents.process import run_command
    from trueup.calls.io import BLOCKING

    status, output, errors = runtime.run(run_command(BLOCKING, command, **options))
    errors = errors and without_secrets(errors)
    if len(errors) > 2 * _KEPT:  # some programs give the cause first, and others last
        errors = f"{errors[:_KEPT]} […] {errors[-_KEPT:]}"
    return status, output, f" It said: {errors}" if errors else ""
