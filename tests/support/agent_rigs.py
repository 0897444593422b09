"""Runs steps on a real agent CLI against the stub, and watches for what they leave behind."""

import json
import os
from contextlib import suppress

import psutil
from pydantic import BaseModel

from support.agent_clis import BIN, INSTALL
from support.components import need
from support.messages_stub import HttpError, MessagesStub
from trueup import agent


class Verdict(BaseModel):
    score: int


class Rig:
    def __init__(self, cli, home, stack):
        need((BIN / cli.name).exists(), f"The pinned {cli.name}", INSTALL)
        self.cli, self.home, self.stack = cli, home, stack
        self.name, self.answer, self.use = cli.name, cli.answer, cli.use

    def invoker(self, *script, then=HttpError(400, "the script has run out"), env=None):  # noqa: B008
        self.stub = self.stack.enter_context(MessagesStub(script, then=then))
        return self.cli.invoker(self.stub, self.home, **(env or {}))

    def run(self, *script, prompt="Judge it", env=None, then=None, **options):
        invoker = self.invoker(*script, env=env, **({"then": then} if then else {}))
        return agent(prompt, invoker=invoker, **{"output": Verdict, "timeout": 120, **options})

    def sent(self, index=-1):
        """All that one request showed to the model."""
        return json.dumps(self.stub.requests[index].body)

    def offered(self, index=-1):
        names = set(self.stub.requests[index].tool_names)
        return {name.lower() for name in names - {"StructuredOutput", "DeferredToolPlaceholder"}}


def survivors(folder):
    """The live processes, other than this one, that work under a test's own folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_young = process.create_time() >= psutil.Process().create_time()
            if (
                is_young
                and process.pid != os.getpid()
                and f"{process.cwd()}/".startswith(f"{folder}/")
            ):
                found.append(process.cmdline())
    return found
