"""Subjects, metrics and models for experiments. They are importable, so they reach processes."""

import re
from itertools import count

from trueup import LLMCaller, Reply, Usage
from trueup.testing import ScriptedTransport

EXAMPLES = [{"id": f"e{n}", "n": n, "text": f"number {n}"} for n in range(12)]


def number_in(request):
    return int(re.search(r"number (\d+)", request.messages[0].text)[1])


def echo(request):
    return Reply(str(number_in(request)), usage=Usage(10, 2, cost_usd=0.01))


def calling(script=echo, **options):
    return LLMCaller(ScriptedTransport(script), **options)


def counting():
    """A model that never gives one answer twice."""
    numbers = count()
    return calling(lambda request: Reply(str(next(numbers)), usage=Usage(10, 2, cost_usd=0.01)))


def right(example, ctx):
    return example["n"]


def exact(example, output):
    return output == example["n"]


def as_is(example, output):
    return output


def lasting(report):
    """The JSON report, less the part that is about this run."""
    return {name: part for name, part in report.as_dict().items() if name != "this_run"}
