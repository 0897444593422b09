"""Runs the programs of command steps and watches."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from trueup import credentials, runtime

_KEPT = 1000


def run_program(command: Sequence[str], **options: Any) -> tuple[int | None, bytes, str]:
    """The status (``None`` if it was stopped), the output, and its errors as a message's end."""
    from trueup.agents.environment import is_credential
    from trueup.agents.process import run_command
    from trueup.calls.io import BLOCKING

    status, output, errors = runtime.run(run_command(BLOCKING, command, **options))
    for name, value in os.environ.items() if errors else ():  # `set -x` and the like print them
        if len(value) >= 8 and is_credential(name, value) and not os.path.isabs(value):
            errors = errors.replace(value, credentials.REDACTED)
    if len(errors) > 2 * _KEPT:  # some programs give the cause first, and others last
        errors = f"{errors[:_KEPT]} […] {errors[-_KEPT:]}"
    return status, output, f" It said: {errors}" if errors else ""
