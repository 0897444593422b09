"""``project=True``: a folder's instructions and skills, as text for the system prompt.

They are read here, not by the CLI, which would also load the folder's hooks and settings.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from trueup.errors import ConfigError

INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/**/*.md")
SKILLS = (".claude/skills/*/SKILL.md", ".agents/skills/*/SKILL.md", ".pi/skills/*/SKILL.md")
MAX_BYTES = 1 << 20

_IMPORT = re.compile(r"(?<!\S)@([\w./-]+\.md)\b")
_FRONT_MATTER = re.compile(r"---\n(.*?)\n---", re.DOTALL)


class Project(NamedTuple):
    """Texts by their path relative to the working folder."""

    instructions: dict[str, str]
    skills: dict[str, str]

    def as_prompt(self, can_read: bool) -> str:
        """An agent that can read is shown what each skill is for, and opens those it needs."""
        parts = [f"Instructions from {name}:\n\n{text}" for name, text in self.instructions.items()]
        for name, text in self.skills.items():
            if can_read and (summary := _FRONT_MATTER.match(text)):
                parts.append(f"A skill. Read {name} when it fits the task:\n{summary[1]}")
            else:
                parts.append(f"A skill, from {name}. Use it when it fits the task:\n\n{text}")
        return "\n\n".join(parts)


def load_project(cwd: Path) -> Project:
    """From the top of the git repository down to ``cwd``. Nothing outside it is read."""
    root = next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), cwd)
    folders = [folder for folder in (*reversed(cwd.parents), cwd) if folder.is_relative_to(root)]
    project = Project({}, {})
    seen: set[Path] = set()
    for texts, globs in ((project.instructions, INSTRUCTIONS), (project.skills, SKILLS)):
        files = [file for folder in folders for each in globs for file in sorted(folder.glob(each))]
        for file in files:  # grows as it is read
            real = Path(os.path.realpath(file))
            if real not in seen and real.is_relative_to(root) and real.is_file():
                seen.add(real)
                text = texts[os.path.relpath(file, cwd)] = _text_of(real)
                if texts is project.instructions:
                    files += [file.parent / name for name in _IMPORT.findall(text)]
    return project


def _text_of(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        return file.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise ConfigError(f"project=True cannot load {file}: {error}") from error
