"""A project's settings: ``[tool.trueup]`` in the nearest pyproject.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trueup.errors import ConfigError

STATE = ".trueup"
STORE_VARIABLE = "TRUEUP_STORE"


class Settings(NamedTuple):
    """``root`` is the folder of pyproject.toml, or else the working folder."""

    root: Path
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    cache_dir: str | None = None
    run: Mapping[str, Any] | None = None
    flows: Sequence[str] = ()
    store: str | None = None

    @property
    def address(self) -> str | Path | None:
        """Where the commands keep recordings: TRUEUP_STORE, else ``store``, else ``cache_dir``."""
        return os.environ.get(STORE_VARIABLE) or self.store or self.recordings

    @property
    def recordings(self) -> Path | None:
        return None if self.cache_dir is None else self.root / Path(self.cache_dir).expanduser()

    def access(
        self, model: str, base_url: str | None, api_key_env: str | None
    ) -> tuple[str | None, str | None]:
        """The address and the key's variable for a model, where those given come first."""
        # The project's address and key belong together, and to the project's provider.
        same = not self.model or model.partition("/")[0] == self.model.partition("/")[0]
        if same and not base_url:
            return self.base_url, api_key_env or self.api_key_env
        return base_url, api_key_env


def project_root(start: Path | None = None) -> Path:
    """The nearest folder with a pyproject.toml, or else ``start``."""
    start = (start or Path.cwd()).absolute()
    return next((f for f in (start, *start.parents) if (f / "pyproject.toml").is_file()), start)


def flow_file(flow: str) -> str | None:
    """The file of ``flow.py`` or ``flow.py:name``. ``None`` for ``module:name``."""
    found = re.fullmatch(r"(.+\.py)(:\w+)?", flow)
    return found[1] if found else None


def state_folder(root: Path | None = None) -> Path:
    return (root or project_root()) / STATE


def load_settings(start: Path | None = None) -> Settings:
    import tomllib

    file = project_root(start) / "pyproject.toml"
    if not file.is_file():
        return Settings(file.parent)
    try:
        table = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {}).get("trueup", {})
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {file}: {error}") from error
    names = Settings._fields[1:]
    for name, value in table.items():
        if name not in names:
            raise ConfigError(
                f"{file}: [tool.trueup] has no setting {name!r}. It has: {', '.join(names)}."
            )
        kind, wording = (dict, "a table") if name == "run" else (str, "text, in quotes")
        if name == "flows":
            if not isinstance(value, list) or not all(isinstance(v, str) and v for v in value):
                raise ConfigError(f'{file}: flows must be a list, as in ["flow.py", "module:dag"].')
        elif not isinstance(value, kind):
            raise ConfigError(f"{file}: {name} under [tool.trueup] must be {wording}.")
    if not re.fullmatch(r"[A-Z_][A-Z\d_]*|\w{1,19}", table.get("api_key_env", "NONE")):
        raise ConfigError(f"{file}: api_key_env must name a variable, and never hold the key.")
    if not re.match(r"postgres(ql)?://", store := table.get("store", "postgresql://")):
        raise ConfigError(f"{file}: store must be a postgresql:// URL. A folder goes in cache_dir.")
    if re.search(r"://[^/@]*:.*@|password=", store):
        raise ConfigError(
            f"{file}: store must not hold the password. Put that in PGPASSWORD or ~/.pgpass, "
            f"or the whole URL in {STORE_VARIABLE}."
        )
    return Settings(file.parent, **table)
