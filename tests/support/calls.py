"""A small output type, and callers that answer from a script."""

import asyncio
import json
import threading

from pydantic import BaseModel

from trueup import LLMCaller
from trueup.testing import ScriptedTransport


class Verdict(BaseModel):
    score: int
    reason: str


def answer(score=7, reason="tight"):
    return json.dumps({"score": score, "reason": reason})


GOOD = answer()
BAD = answer("high")
VALUE = Verdict(score=7, reason="tight")


def scripted(script, cache_dir=None, **options):
    return LLMCaller(ScriptedTransport(script), cache_dir, **options)


def sent(caller):
    return caller.transport.requests


def recordings(folder):
    return sorted(folder.glob("??/*.json"))


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def at_least(minimum):
    def check(verdict):
        if verdict.score < minimum:
            raise ValueError(f"score must be at least {minimum}")

    return check


def awaited(function):
    return lambda *arguments, **options: asyncio.run(function(*arguments, **options))


class Peak:
    """Counts how many threads are inside at once."""

    def __init__(self):
        self.now = self.most = 0
        self.lock = threading.Lock()

    def __enter__(self):
        with self.lock:
            self.now += 1
            self.most = max(self.most, self.now)

    def __exit__(self, *_):
        with self.lock:
            self.now -= 1
