"""``AgentSpec``: an agent's model, tools, limits, system prompt and skills, as one value."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from trueup import credentials
from trueup.calls.options import count, non_negative, seconds
from trueup.errors import ConfigError
from trueup.flow.agent_task import checked_names, listed
from trueup.flow.values import digest

MANIFEST = "agent.toml"
MAX_FILES, MAX_BYTES = 1000, 16 << 20

_SETTINGS = ("model", "tools", "system", "skills", "limits")
_KEY_FILE = re.compile(
    r"\.env(\..+)?|\.netrc|\.npmrc|\.pypirc|\.?credentials(\.json)?|auth\.json"
    r"|id_(rsa|ecdsa|ed25519)|.+\.(key|p12|pfx)",
    re.IGNORECASE,
)
_KEY = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY-----"
    rb"|\b(?:sk-(?:ant|proj)-|gh[pousr]_|github_pat_|xox[bp]-)(?=[\w-]*\d)[\w-]{24,}"
)


@dataclass(frozen=True, kw_only=True)
class AgentSpec:
    """``model`` serves a CLI invoker that names none. ``skills`` maps paths to their content.

    The last three limits are on the files that a task collects or publishes.
    """

    model: str | None = None
    tools: Sequence[str] = ()
    system: str | None = field(default=None, repr=False)
    skills: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    timeout: float = 3600.0
    budget_usd: float | None = None
    max_turns: int | None = None
    max_repairs: int = 2
    max_files: int = 100
    max_file_bytes: int = 10 << 20
    max_total_bytes: int = 50 << 20

    def __post_init__(self) -> None:
        for name in ("model", "system"):
            if not isinstance(value := getattr(self, name), str | None):
                raise ConfigError(f"{name} must be text, not {value!r:.60}.")
        if self.model is not None and not re.fullmatch(r"\w[^\0]*", self.model):
            raise ConfigError(f"model must be the name of a model, not {self.model!r}.")
        object.__setattr__(self, "tools", tuple(map(str, listed("tools", self.tools))))
        object.__setattr__(self, "timeout", seconds("timeout", self.timeout))
        for name in ("max_repairs", "max_files", "max_file_bytes", "max_total_bytes"):
            count(name, getattr(self, name))
        if self.max_turns is not None:
            count("max_turns", self.max_turns, 1)
        if self.budget_usd is not None:
            non_negative("budget_usd", self.budget_usd)
        checked_names("skills", self.skills)
        object.__setattr__(self, "skills", dict(self.skills))  # the digest is computed once
        settings = " ".join([self.model or "", *self.tools])
        texts = {"the system prompt": self.system or "", "the model or a tool": settings}
        for name, text in texts.items():
            try:
                _refuse_credentials(name, text.encode())
            except UnicodeEncodeError as error:
                raise ConfigError(f"There is invalid Unicode in {name}: {error}") from None
        for name, data in self.skills.items():
            if not isinstance(data, bytes):
                raise ConfigError(f"The skill file {name!r} must be given as bytes.")
            _refuse_credentials(name, data)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> AgentSpec:
        """Read a capsule: ``agent.toml``, and by default ``system.md`` and ``skills/*/``."""
        if not isinstance(folder, str | os.PathLike):
            raise ConfigError(
                f"A capsule is a folder, given as text or a Path, not {folder!r:.60}."
            )
        try:
            return cls(**_Capsule(Path(os.path.realpath(os.path.expanduser(folder)))).settings())
        except (ConfigError, OSError, ValueError, RecursionError) as error:
            message = credentials.scrub(f"Cannot load the capsule {folder}: {error}")
            raise ConfigError(message) from None

    @cached_property
    def digest(self) -> str:
        """Of all but the timeout and the budget, so that raising those costs no finished work."""
        skills = {name: digest(data) for name, data in sorted(self.skills.items())}
        facts = {**asdict(self), "skills": skills, "tools": sorted(self.tools)}
        return digest({k: v for k, v in facts.items() if k not in ("timeout", "budget_usd")})


_LIMITS = tuple(each.name for each in fields(AgentSpec) if each.name not in _SETTINGS)


class _Capsule:
    def __init__(self, root: Path) -> None:
        self.root, self.files, self.size = root, 0, 0

    def settings(self) -> dict[str, Any]:
        import tomllib

        _refuse_credentials(MANIFEST, manifest := self._read(MANIFEST))
        table = tomllib.loads(manifest.decode("utf-8-sig"))
        _only(table, _SETTINGS, MANIFEST)
        _only(limits := table.pop("limits", {}), _LIMITS, "[limits]")
        if "system" in table or os.path.lexists(self.root / "system.md"):
            table["system"] = self._read(table.get("system", "system.md")).decode("utf-8-sig")
        usual = sorted(file.parent for file in self.root.glob("skills/*/SKILL.md"))
        folders = table.get("skills", [f"skills/{folder.name}" for folder in usual])
        names = [Path(folder).name for folder in listed("skills", folders)]
        if len(set(names)) < len(names):
            raise ConfigError("two skills have one name.")
        table["skills"] = dict(file for folder in folders for file in self._skill(folder))
        return {**table, **limits}

    def _skill(self, name: str) -> Iterator[tuple[str, bytes]]:
        if not ((folder := self._inside(name)) / "SKILL.md").is_file():
            raise ConfigError(f"the skill {name} has no SKILL.md.")
        for file in sorted(folder.rglob("*")):
            inner = file.relative_to(folder)
            is_litter = {"__pycache__", ".DS_Store"} & set(inner.parts)
            if not is_litter and (file.is_symlink() or not file.is_dir()):
                yield f"{Path(name).name}/{inner.as_posix()}", self._read(f"{name}/{inner}")

    def _inside(self, name: object) -> Path:
        if not isinstance(name, str):
            raise ConfigError(f"a file is named with text, not {name!r:.60}.")
        if self.root not in (path := Path(os.path.realpath(self.root / name))).parents:
            raise ConfigError(f"{name} leads out of its folder. Copy the file in.")
        return path

    def _read(self, name: str) -> bytes:
        """Text gets ``\\n`` line ends, so that a checkout on Windows has the same digest."""
        if not (file := self._inside(name)).is_file():
            raise ConfigError(f"there is no file {name}.")
        if _KEY_FILE.fullmatch(file.name):
            raise ConfigError(f"{name} is named like a file of credentials. Remove it.")
        self.files, self.size = self.files + 1, self.size + file.stat().st_size
        if self.files > MAX_FILES or self.size > MAX_BYTES:
            raise ConfigError(f"it has more than {MAX_FILES} files or {MAX_BYTES >> 20} MiB.")
        data = file.read_bytes()
        return data if b"\0" in data else data.replace(b"\r\n", b"\n")


def _only(table: object, names: Sequence[str], where: str) -> None:
    if not isinstance(table, dict):
        raise ConfigError(f"{where} must be a table.")
    for name in sorted(table.keys() - set(names)):
        if credentials.looks_secret(name):
            raise ConfigError(f"{name} is a credential. Give it to the invoker, in env=.")
        raise ConfigError(f"{where} has no setting {name!r}. It has: {', '.join(names)}.")


def _refuse_credentials(name: str, data: bytes) -> None:
    if credentials.holds_credential(data) or _KEY.search(data):
        raise ConfigError(f"There is a credential in {name}. Give it to the invoker, in env=.")
