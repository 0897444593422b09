"""One recorded turn of a conversation in which the model may call tools."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from trueup.attempts import Attempt, Problem
from trueup.calls.call import Call, Plan
from trueup.calls.io import IO
from trueup.calls.loop import TextContract
from trueup.calls.prompt import with_instructions
from trueup.calls.sending import send
from trueup.calls.step import Live
from trueup.errors import InvalidReply, TrueupError
from trueup.messages import Attachment, Echo, Message, Reply, Request, Tool, ToolCall
from trueup.result import Failed, Ok, Result
from trueup.schema.normal import normal_schema
from trueup.store.key import Key, key_head
from trueup.store.recording import Exchange, now
from trueup.usage import Usage

if TYPE_CHECKING:
    from trueup.calls.caller import LLMCaller
    from trueup.schema import Target


class Entry(NamedTuple):
    """A turn, and apart from it trueup's own wording, which stays out of the key."""

    message: Message
    instructions: str = ""


History: TypeAlias = list[Entry]


class Setting(Protocol):
    @property
    def system(self) -> str | None: ...
    @property
    def output(self) -> Target[Any] | None: ...
    @property
    def tools_off(self) -> bool: ...


class Turn(Call[Reply]):
    """Its value is the whole reply, unread.

    A recorded answer that is not ``is_acceptable`` counts as a recorded failure: it comes back
    under replay, and is asked for afresh under auto.
    """

    def __init__(
        self,
        caller: LLMCaller,
        history: History,
        tools: tuple[Tool, ...],
        setting: Setting,
        seed: int | str | None,
        is_acceptable: Callable[[Reply], Awaitable[bool]],
    ) -> None:
        self.judge = _AnyReply(is_acceptable)
        plan: Plan[Reply] = Plan(caller, self.judge, "default", {})
        start = [Entry(Message("system", setting.system))] if setting.system else []
        super().__init__(plan, ())
        self.tools, self.tools_off = tools, setting.tools_off and bool(tools)
        self.messages = tuple(with_instructions((m,), text)[0] for m, text in (*start, *history))
        fields = {
            "seed": caller.seed if seed is None else seed,
            "tools": [tool._asdict() for tool in tools],
            "tools_off": self.tools_off or None,
            "schema": setting.output and setting.output.derive(normal_schema),
        }
        if caller.store is not None:
            logical = [entry.message for entry in (*start, *history)]
            heads = (key_head({**route._asdict(), **fields}) for _, route in plan.chain)
            self.keys = [Key(head, logical) for head in heads]

    async def replay(self, io: IO) -> Result[Reply] | None:
        found = await super().replay(io)
        if found is None and self.mode == "replay" and self._rejected:
            self.judge.is_acceptable = self._rejected = None
            return await super().replay(io)
        return found

    async def live(self, io: IO) -> Live[Reply]:
        for self.link, (transport, route) in enumerate(self.plan.chain):  # noqa: B020
            request = Request(route, self.messages, timeout=self.caller.timeout)
            request = request._replace(tools=self.tools, tools_off=self.tools_off)
            try:
                reply = await send(self, io, transport, request, ())
                break
            except TrueupError as error:
                if not self.fall_back(error):
                    return Live(Failed(error, (), Usage.of(self.spent)))
        usage = Usage.of(self.spent)
        attempts = (Attempt(reply.text, reply.finish, usage=usage, model=str(route)),)
        result = Ok(reply, attempts, usage)
        if not self.keys:
            return Live(result)
        said = Message("assistant", reply.text, reply.tool_calls, echo=reply.echo)
        self.accepted = entry_to_json(Entry(said), finish=reply.finish)
        exchange = Exchange(self.accepted, None, usage.lines, attempts, "turn", None, now())
        return Live(result, self.keys[self.link], exchange)


class _AnyReply(TextContract[Reply]):
    name = "turn"

    def __init__(self, is_acceptable: Callable[[Reply], Awaitable[bool]] | None) -> None:
        super().__init__(None)
        self.is_acceptable = is_acceptable

    async def check(self, value: Any) -> Reply:
        said, finish = entry_from_json(value).message, json.loads(value)["finish"]
        reply = Reply(said.text, finish, None, said.tool_calls, echo=said.echo)
        if self.is_acceptable and not await self.is_acceptable(reply):
            raise InvalidReply([Problem("check", "It ended the step in failure")])
        return reply


def entry_to_json(entry: Entry, **more: str) -> str:
    message = entry.message
    parts = [
        part if isinstance(part, str) else [part.media_type, b64encode(part.data).decode()]
        for part in message.parts
    ]
    fields = {**message._asdict(), "instructions": entry.instructions, **more}
    given = {name: value for name, value in fields.items() if value}
    return json.dumps({**given, "content": parts[0] if isinstance(message.content, str) else parts})


def entry_from_json(text: str) -> Entry:
    data = json.loads(text)
    content = data["content"]
    if not isinstance(content, str):
        content = tuple(
            p if isinstance(p, str) else Attachment(b64decode(p[1]), p[0]) for p in content
        )
    message = Message(
        data["role"],
        content,
        tuple(ToolCall(*call) for call in data.get("tool_calls", ())),
        ToolCall(*data["tool_call"]) if "tool_call" in data else None,
        Echo(*data["echo"]) if "echo" in data else None,
    )
    return Entry(message, data.get("instructions", ""))
