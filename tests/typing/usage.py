"""What a user's type checker must infer. Checked by test_types.py, and never run."""

from typing import Any, Literal, assert_type

from pydantic import BaseModel

import trueup
from trueup import HTTPTransport, LLMCaller, Result, TrueupError, aio, call_validated, try_validated
from trueup.flow import AsyncContext, Context
from trueup.testing import ScriptedTransport


class Verdict(BaseModel):
    score: int


caller = LLMCaller(HTTPTransport(), fallbacks=["openai/m", ScriptedTransport([])])

assert_type(call_validated(caller, "p", Verdict, temperature=0), Verdict)
assert_type(call_validated(caller, "p", list[Verdict]), list[Verdict])
assert_type(call_validated(caller, "p", Literal["a", "b"]), Literal["a", "b"])
assert_type(call_validated(caller, [{"role": "user", "content": "p"}], int | None), int | None)
assert_type(call_validated(caller, "p", {"type": "object"}), Any)
assert_type(trueup.parse_reply("[]", list[Verdict]), list[Verdict])
assert_type(trueup.repair_loop(caller, "p", float), float)
assert_type(trueup.stream_validated(caller, "p", Verdict).value, Verdict)
assert_type(trueup.call_many(caller, ["p"], Verdict, concurrency=2), list[Result[Verdict]])
assert_type(trueup.agent("p"), Result[str])
assert_type(trueup.agent("p", output=list[Verdict], invoker=caller), Result[list[Verdict]])
assert_type(trueup.agent("p", output=Literal["a", "b"], tools=["Read"]), Result[Literal["a", "b"]])
assert_type(trueup.agent("p", output={"type": "object"}), Result[Any])

call_validated(caller, "p", Verdict, extra_check=lambda verdict: print(verdict.score))
call_validated(caller, "p", Verdict, temprature=0)  # type: ignore[call-overload]

result = try_validated(caller, "p", Verdict)
if result.ok:
    assert_type(result.value, Verdict)
else:
    assert_type(result.error, TrueupError)


def node(ctx: Context) -> None:
    assert_type(ctx.call_validated("p", Verdict), Verdict)
    assert_type(ctx.call_validated("p", list[Verdict]), list[Verdict])
    assert_type(ctx.call_validated("p", Literal["a", "b"]), Literal["a", "b"])
    assert_type(ctx.call_validated("p", {"type": "object"}), Any)
    assert_type(ctx.try_validated("p", list[Verdict]), Result[list[Verdict]])


async def async_node(ctx: AsyncContext) -> None:
    assert_type(await ctx.call_validated("p", list[Verdict]), list[Verdict])
    assert_type(await ctx.try_validated("p", Literal["a", "b"]), Result[Literal["a", "b"]])


async def concurrently() -> None:
    assert_type(await aio.agent("p", output=list[Verdict]), Result[list[Verdict]])
    assert_type(await aio.agent("p", output=Literal["a", "b"]), Result[Literal["a", "b"]])
    assert_type(await aio.call_validated(caller, "p", list[Verdict]), list[Verdict])
