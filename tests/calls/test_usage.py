import pickle

import pytest

from trueup import LLMCaller, ProviderError, Reply, Route, Usage, try_validated
from trueup.testing import ScriptedTransport


def spend(model, *usages):
    script = [Reply("a", usage=usage) for usage in usages]
    caller = LLMCaller(ScriptedTransport(script, {"default": model}))
    for _ in usages:
        caller.call("Hi")
    return caller.usage


def test_cached_tokens_are_priced_apart():
    usage = spend("openai/gpt-4o", Usage(1000, 100, cached_tokens=400))
    assert usage.cost_usd == pytest.approx((600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6)


def test_a_total_costs_what_its_requests_cost_even_across_price_tiers():
    model = "anthropic/claude-sonnet-4-5"
    usages = [Usage(150_000, 9), Usage(150_000, 5, cached_tokens=7), Usage(250_000, 1)]
    apart = [spend(model, usage).cost_usd for usage in usages]
    assert apart[2] / 250_000 > apart[0] / 150_000 * 1.5
    total = pickle.loads(pickle.dumps(spend(model, *usages)))
    assert total.cost_usd == pytest.approx(sum(apart))


@pytest.mark.parametrize("model", ["vllm/gpt-4o", "openai/mine", "anthropic/claude-sonnet-4-59"])
def test_an_unknown_cost_is_none_and_never_zero_or_a_neighbours(model):
    assert spend(model, Usage(10, 1)).cost_usd is None


def test_a_reported_cost_is_believed():
    assert spend("openai/gpt-4o", *[Usage(10, 1, cost_usd=0.25)] * 2).cost_usd == 0.5


def test_requests_that_reported_nothing_are_counted_as_unknown():
    class Silent:
        def resolve(self, model):
            return Route("openai", "gpt-4o")

        def send(self, request):
            return Reply("1")

    lost = ScriptedTransport([ProviderError("x", kind="timeout")], {"default": "openai/gpt-4o"})
    for transport in (Silent(), lost):
        usage = try_validated(LLMCaller(transport, retries=0), "Hi", int).usage
        assert (usage.requests, usage.unknown, usage.cost_usd) == (1, 1, None)
