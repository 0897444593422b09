"""A folder with a log and consumer files, driven through the real command."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from textwrap import dedent

from support.commands import environment, trueup
from trueup import EventLog


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "events.jsonl"
        self.log = EventLog(self.path)
        self.env = {"PATH": f"{os.path.dirname(sys.executable)}:{folder}/.bin"}
        _link_tools(folder / ".bin")
        self.write("pyproject.toml", "")

    def write(self, name, content):
        """Text, or data as JSON, which is YAML too."""
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(content) if isinstance(content, str) else json.dumps(content))
        return file

    def read(self, name):
        return (self.folder / name).read_text()

    def run(self, *arguments, status=0, stdin="", env=None):
        done = trueup(*arguments, cwd=self.folder, stdin=stdin, env={**self.env, **(env or {})})
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stderr
        return done

    def consume(self, config="step.yaml", *more, **options):
        return self.run("consume", "--config", config, "--once", *more, **options)

    def step(self, run, prompt=None, name="step", **more):
        """Write a consumer of job.sent. A ``run`` that is text is a shell script."""
        run = {"command": ["/bin/sh", "-c", run]} if isinstance(run, str) else run
        uniform = {"uniform": {"prompt": prompt}} if prompt else {}
        usual = {"source": {"types": ["job.sent"]}, "lifecycle": {"done": "job.done"}}
        self.write(f"{name}.yaml", {**usual, "run": run, **uniform, **more})

    def events(self, *types):
        return list(self.log.events(*types))

    def payloads(self, *types):
        return [event.payload for event in self.events(*types)]

    def kinds(self, *types):
        return [event.error["kind"] for event in self.events(*types) if event.error]

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def spawn(self, *arguments, **options):
        """Python with these arguments, in the background."""
        options = {"stdin": subprocess.DEVNULL, "text": True, **options}
        env = environment(self.folder, **self.env)
        return subprocess.Popen([sys.executable, *arguments], cwd=self.folder, env=env, **options)

    @contextmanager
    def background(self, *arguments):
        with self.spawn(
            "-m", "trueup", *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def daemon(self, *arguments):
        """Gives the process, its addresses and its token's file."""
        with self.background("daemon", "--log", "events.jsonl", *arguments) as process:
            lines = []
            while not lines or lines[-1][0] != "token file":
                line = process.stdout.readline()
                assert line, process.stderr.read()
                lines.append(line.strip().split(": "))
            yield process, [value for key, value in lines if key == "listening"], lines[-1][1]


def line(id, type="job.sent", time="2026-03-04T10:00:00Z", **more):
    """An event as another program might write it."""
    return json.dumps({"v": 1, "id": id, "type": type, "time": time, **more}).encode() + b"\n"


def _link_tools(folder):
    """Only these are on PATH, so that no agent CLI of this machine can be found."""
    folder.mkdir()
    for name in ("sh", "cat", "sleep", "find", "grep", "tee", "touch", "git"):
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
