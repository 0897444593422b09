"""One test item for each workflow under ``[tool.trueup]``."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from trueup.errors import ConfigError
from trueup.settings import load_settings


class Flows(pytest.File):
    """A pyproject.toml that lists flows."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            flows = load_settings(self.path.parent).flows
        except ConfigError as error:
            raise self.CollectError(str(error)) from None
        for flow in dict.fromkeys(flows):
            yield Guards.from_parent(self, name=f"guards[{flow}]", flow=flow)


class Guards(pytest.Item):
    def __init__(self, *, name: str, parent: Flows, flow: str) -> None:
        super().__init__(name=name, parent=parent)
        self.flow = flow

    def runtest(self) -> None:
        """In a process of its own, so that no test's import or patch changes the verdict."""
        from trueup.flow.guards import Finding, GuardWarning, rings

        command = [sys.executable, "-m", "trueup", "check", "--json", "--flow", self.flow]
        folders = [*map(str, self.config.getini("pythonpath")), os.environ.get("PYTHONPATH", "")]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
        done = subprocess.run(
            command, cwd=self.path.parent, env=env, input="", capture_output=True, encoding="utf-8"
        )
        lines = [line for line in done.stdout.split("\n") if line.startswith('{"file": ')]
        findings = [Finding(**json.loads(line)) for line in lines]
        if not done.returncode:
            with suppress(GuardWarning):  # a filter has made it an error
                for finding in findings:
                    rings.warn(finding)
                return
        pytest.fail("\n".join(map(str, findings)) or done.stderr, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def add_items(session: pytest.Session, file: Path, items: list[pytest.Item]) -> None:
    """Also where ``testpaths`` leaves the file out, but not if only some files were asked for."""
    start = session.config.invocation_params.dir
    whole = any(os.path.isdir(start / arg) for arg in session.config.args)
    if whole and not any(item.path == file for item in items):
        items += session.genitems(Flows.from_parent(session, path=file))
