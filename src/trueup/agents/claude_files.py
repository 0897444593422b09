"""The claude CLI's transcripts on disk."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trueup.agents.driver import whole_lines
from trueup.agents.errors import AgentError

_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Half of a transcript is a log of requests, which resuming does not read.
_LOG_LINES = ('{"type":"api-request', '{"type":"queue-operation"')


def own_transcript(variable: Callable[[str], str | None], id: str) -> Path | None:
    """Where the CLI keeps a session that it began. The folder's name comes from its cwd."""
    if not re.fullmatch(_ID, id):
        return None
    home = variable("CLAUDE_CONFIG_DIR") or Path(variable("HOME") or Path.home(), ".claude")
    return next(Path(home).glob(f"projects/*/{id}.jsonl"), None)


def read_transcript(file: Path | None) -> str | None:
    lines = [line for line in whole_lines(file) if not line.startswith(_LOG_LINES)]
    return "".join(lines) if any('"type":"user"' in line for line in lines) else None


def remove_transcript(file: Path) -> None:
    """With the tool results that lie beside it, and its folder if no other session is there."""
    shutil.rmtree(file.with_suffix(""), ignore_errors=True)
    with suppress(OSError):
        file.unlink()
        file.parent.rmdir()


def private_copy(transcript: str, folder: Path) -> Path:
    """The CLI appends to a file that is named for its session, so no two steps share one."""
    if not (ids := re.findall(rf'"sessionId":"({_ID})"', transcript)):
        raise AgentError("That is not a transcript of the claude CLI.", kind="unknown_session")
    file = folder / f"{ids[-1]}.jsonl"
    file.write_bytes(transcript.encode(errors="replace"))
    return file
