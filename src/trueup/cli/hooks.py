"""Puts a project under the guards: lists its workflow, and installs the git hook."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

from trueup.errors import ConfigError

# One hook can serve several worktrees, branches and repositories, so it looks before it checks.
HOOK = """\
#!/bin/sh
# Checks the workflows under [tool.trueup]. Written by `trueup init --hooks`.
project={project}
grep -qs 'tool\\.trueup' "$project" || exit 0
grep -E '^([^#]*[^[:alnum:]_#-])?flows["'\\''[:space:]]*=' "$project" |
    grep -Eqv 'flows["'\\''[:space:]]*=[[:space:]]*\\[[[:space:]]*]' || exit 0
python={python}
if [ -x "$python" ]; then
    exec "$python" -m trueup check "$project"
fi
exec trueup check "$project"
"""


def list_flow(root: Path, flow: Path) -> bool:
    """Add ``flows`` to a project that has none, unless its form allows no safe edit."""
    file = root / "pyproject.toml"
    name = Path(os.path.relpath(flow, root)).as_posix()
    try:
        text = file.read_bytes().decode() if file.exists() else ""
        end = "\r\n" if "\r\n" in text else "\n"
        line = f"flows = [{json.dumps(name, ensure_ascii=False)}]"
        if header := re.search(r"(?m)^\ufeff?[ \t]*\[tool\.trueup\][^\r\n]*", text):
            edited = f"{text[: header.end()]}{end}{line}{text[header.end() :]}"
        else:
            gap = end * (bool(text) + (text[-1:] not in ("", "\n")))
            edited = f"{text}{gap}[tool.trueup]{end}{line}{end}"
        expected, parsed = (tomllib.loads(t.removeprefix("\ufeff")) for t in (text, edited))
        expected.setdefault("tool", {}).setdefault("trueup", {})["flows"] = [name]
        if parsed == expected:
            file.write_bytes(edited.encode())
    except tomllib.TOMLDecodeError:
        return False
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from error
    return parsed == expected


def install(root: Path) -> tuple[Path, bool]:
    """The pre-commit hook of the repository around ``root``, and whether it is new."""
    prefix = _git(root, "--show-prefix")
    path = Path(os.path.realpath(root / _git(root, "--git-path", "hooks"))) / "pre-commit"
    project = shlex.quote(f"./{prefix}pyproject.toml")
    try:
        if os.path.lexists(path):
            text = path.read_text("utf-8", "replace") if path.is_file() else ""
            if "trueup check" in text and project in text:
                return path, False
            raise ConfigError(
                f"There is already a hook at {path}, and it stays as it is. Add "
                f"`trueup check {project}` to it, or use pre-commit: see `trueup docs guards`."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(HOOK.format(project=project, python=shlex.quote(sys.executable)))
        path.chmod(0o755)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
    return path, True


def _git(root: Path, *query: str) -> str:
    try:
        done = subprocess.run(["git", "rev-parse", *query], cwd=root, capture_output=True)
    except OSError as error:
        raise ConfigError(f"Cannot run git: {error.strerror}. A hook needs it.") from error
    if done.returncode:
        said = os.fsdecode(done.stderr).strip()
        raise ConfigError(f"No hook was installed. Run `git init` in {root} first. git: {said}")
    return os.fsdecode(done.stdout).removesuffix("\n")
