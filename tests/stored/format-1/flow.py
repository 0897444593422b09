"""The program that wrote the stored data beside it. Neither ever changes."""

from pydantic import BaseModel

from trueup import Dag, EventLog, LLMCaller, agent
from trueup.testing import ScriptedInvoker, ScriptedTransport


class Topic(BaseModel):
    name: str


transport = ScriptedTransport(lambda request: '{"name": "café"}')
invoker = ScriptedInvoker(['{"name": "merged"}'])
dag = Dag(LLMCaller(transport), root=".")
log = EventLog("events.jsonl")
done = []


@dag.node
def tickets():
    return ["T-1", "T-2"]


@dag.map(over=tickets, key=str)
def topics(ticket, ctx):
    ctx.effect("label", done.append, ticket)
    return ctx.call_validated(f"Name the topic of {ticket}.", Topic)


@dag.node
def publish(topics, ctx):
    return ctx.checkpoint("review", topics)


@log.consumer("note.written", done="note.read", failed="note.failed")
def read(event) -> Topic:
    done.append(event.id)
    return Topic(name=event.payload["text"])


def merge():
    return agent("Merge it.", tools=["Bash"], output=Topic, invoker=invoker, once="merge-42")
