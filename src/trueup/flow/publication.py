"""Puts an agent's files in the project as owned outputs: all of them, or none."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise

from trueup.flow.agent_task import folded
from trueup.flow.errors import OutputConflict
from trueup.flow.job import Trace
from trueup.flow.outputs import Output

Places = Mapping[str, str | os.PathLike[str]]


def check(trace: Trace, places: Places) -> None:
    """Raise what is known before the agent is paid for."""
    outputs = [Output(trace, path, b"") for path in places.values()]
    for output in outputs:
        if os.path.isdir(output.file):
            raise OutputConflict(
                f"{trace.task.target} cannot write {output.path!r}: it is a folder. Name the file."
            )
    for first, second in pairwise(sorted(f"{folded(each.name)}/" for each in outputs)):
        if second.startswith(first):
            raise OutputConflict(f"{trace.task.target} publishes two files at {first[:-1]!r}.")


def publish(trace: Trace, places: Places, files: Mapping[str, bytes]) -> None:
    trace.go_on()
    outputs = [Output(trace, path, files[name]) for name, path in places.items()]
    if trace.sitting.dry:
        trace.sitting.unwritten.update({output.file: output.data for output in outputs})
    elif not trace.task.expected:  # else it has published, and is run only for its result
        _replace_all(trace, [output for output in outputs if output.claim()])
    for output in outputs:
        trace.entry.setdefault("writes", {})[output.name] = output.digest


def _replace_all(trace: Trace, outputs: list[Output]) -> None:
    done: list[tuple[Output, bytes | None]] = []
    try:
        for output in outputs:
            before = output.file.read_bytes() if output.present else None
            output.replace()
            done.append((output, before))
    except OSError as error:
        for each, before in done:
            with suppress(OSError):
                if before is None:
                    each.file.unlink()
                else:
                    Output(trace, each.path, before).replace()
        raise OutputConflict(
            f"{trace.task.target} cannot write {output.path!r}: {error.strerror}. Its other "
            "files were left as they had been. Put that right, and resume."
        ) from error
