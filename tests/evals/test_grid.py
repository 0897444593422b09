import asyncio
import json
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from support.experiments import (
    EXAMPLES,
    as_is,
    calling,
    counting,
    echo,
    exact,
    lasting,
    number_in,
    right,
)
from trueup import (
    Budget,
    ConfigError,
    LLMCaller,
    ProviderError,
    agent,
    aio,
    call_many,
    call_validated,
    try_validated,
)
from trueup.evals import Judgment, Prompted, Variant, bench
from trueup.testing import ScriptedTransport


def prompted(caller, name="a", **options):
    return Variant(name, Prompted(caller, "{{text}}", int, **options))


def test_each_variant_example_and_seed_is_one_cell_with_a_stable_id():
    variants = [Variant("a", right), Variant("b", right, hypothesis="No change.", incumbent=True)]
    report = bench(variants, EXAMPLES, exact, seeds=(3, "x"))
    ids = {(cell.variant, cell.example_id, cell.seed): cell.id for cell in report.cells}
    assert len(set(ids.values())) == len(report.cells) == 48
    other = bench(variants[::-1], EXAMPLES[:3:-1], exact, seeds=["x"])
    assert all(ids[cell.variant, cell.example_id, cell.seed] == cell.id for cell in other.cells)
    assert report.variants["b"].difference is None
    assert report.variants["a"].difference.within_noise
    assert "winner" not in json.dumps(report.as_dict())


def test_a_subjects_failure_scores_zero_and_a_metrics_is_left_out():
    def subject(example, ctx):
        return 1 / example["n"]

    def metric(example, output):
        return {1: None, 2: float("nan"), 3: "1"}.get(example["n"], Judgment(1, "Fine."))

    report = bench([Variant("a", subject)], EXAMPLES, metric)
    assert [cell.score for cell in report.cells] == [0, None, None, None, *[1] * 8]
    summary = report.variants["a"]
    assert summary.score.mean == pytest.approx(8 / 9)
    assert summary.subject_failures == {"ZeroDivisionError": 1}
    assert summary.metric_failures == {"ValueError": 3}
    assert report.is_complete


def test_a_cell_cannot_change_what_another_sees():
    def greedy(example, ctx):
        return example.pop("n")

    assert bench([Variant("a", greedy)], EXAMPLES, exact, seeds=2).variants["a"].score.mean == 1
    assert all("n" in example for example in EXAMPLES)


def in_own_thread(caller, ctx):
    with ThreadPoolExecutor() as pool:
        return pool.submit(ctx.carry(caller.call), "Pick.").result()


WAYS = {
    "plain": lambda caller, ctx: caller.call("Pick."),
    "with its own seed": lambda caller, ctx: call_validated(caller, "Pick.", int, seed=7),
    "many": lambda caller, ctx: call_many(caller, ["Pick."], int)[0].value,
    "async": lambda caller, ctx: aio.call_validated(caller, "Pick.", int),
    "own loop": lambda caller, ctx: asyncio.run(aio.call_validated(caller, "Pick.", int)),
    "own thread": in_own_thread,
}


@pytest.mark.parametrize("way", WAYS)
def test_seeds_and_variants_never_share_a_recording_however_the_call_is_made(way):
    caller = counting()
    variants = [Variant(name, lambda _, ctx: int_of(WAYS[way](caller, ctx))) for name in "ab"]
    first, again = (bench(variants, EXAMPLES[:1], as_is, seeds=3) for _ in range(2))
    assert sorted(cell.score for cell in first.cells) == [0, 1, 2, 3, 4, 5]
    assert again == first
    assert (first.usage.requests, again.usage.requests, again.usage.saved.requests) == (6, 0, 6)
    assert again.variants["a"].cost_usd == pytest.approx(0.03)


def test_the_report_tells_of_calls_that_a_subjects_thread_took_out_of_its_cell():
    def subject(example, ctx):
        with ThreadPoolExecutor() as pool:
            return int(pool.submit(calling().call, example["text"]).result())

    assert "ctx.carry" in bench([Variant("a", subject)], EXAMPLES, exact).notes[0]
    assert bench([prompted(calling())], EXAMPLES, exact).notes == []


def int_of(value):
    return int(value) if isinstance(value, str) else value


def test_a_rerun_is_never_stale_and_pays_only_for_what_is_new():
    caller = calling()
    bench([prompted(caller)], EXAMPLES[:8], exact)
    shifted = Variant("a", lambda example, ctx: prompted(caller).subject(example) + 1)
    assert bench([shifted], EXAMPLES[:8], exact).variants["a"].score.mean == 0
    assert bench([prompted(caller)], EXAMPLES, lambda e, o: 0.25).variants["a"].score.mean == 0.25
    assert len(caller.transport.requests) == 12


def test_a_recorded_failure_is_not_tried_until_it_passes():
    caller = calling(["many", "0", "0"])
    reports = [bench([prompted(caller, max_repairs=0)], EXAMPLES[:1], exact) for _ in range(2)]
    assert reports[0] == reports[1]
    assert reports[1].variants["a"].subject_failures == {"invalid_output": 1}
    assert len(caller.transport.requests) == 1
    assert bench([prompted(caller, max_repairs=1)], EXAMPLES[:1], exact).cells[0].score == 1


@pytest.mark.parametrize("ask", [call_validated, lambda *given: try_validated(*given).value])
def test_an_outage_is_no_score_even_if_the_subject_hides_it(ask):
    caller = calling([ProviderError("Down."), "0"], retries=0)
    variants = [Variant("a", lambda example, ctx: ask(caller, example["text"], int))]
    first = bench(variants, EXAMPLES[:1], exact)
    assert (first.cells[0].score, first.variants["a"].missing) == (None, {"server": 1})
    assert "A rerun tries them again" in first.notes[0]
    assert bench(variants, EXAMPLES[:1], exact).cells[0].score == 1


def test_a_subject_that_outlasts_an_outage_is_scored():
    caller = calling([ProviderError("Down."), "0"], retries=0)

    def subject(example, ctx):
        return [try_validated(caller, example["text"], int).value for _ in range(2)][-1]

    assert bench([Variant("a", subject)], EXAMPLES[:1], exact).cells[0].score == 1


def test_a_request_that_the_provider_rejects_scores_zero():
    caller = calling([ProviderError("Too long.", kind="context_length")])
    assert bench([prompted(caller)], EXAMPLES[:1], exact).cells[0].score == 0


@pytest.mark.parametrize("kind", ["server", "auth"])
def test_a_metric_that_hides_its_failed_call_gives_no_bad_score(kind):
    caller = calling(lambda request: ProviderError("No.", kind=kind), retries=0)
    report = bench([Variant("a", right)], EXAMPLES, lambda e, o: try_validated(caller, "?", int).ok)
    assert report.variants["a"].metric_failures == {kind: 12}


def test_a_generator_cannot_have_its_work_counted_as_the_metrics():
    caller = calling()

    def subject(example, ctx):
        yield caller.call(example["text"])

    report = bench([Variant("a", subject)], EXAMPLES, lambda example, output: len(list(output)))
    assert (report.variants["a"].missing, caller.transport.requests) == ({"config": 12}, [])


@pytest.mark.parametrize("caps", [(10**6, 60), (60, 10**6)])
def test_a_callers_budget_and_the_experiments_both_hold(caps):
    own, shared = (Budget(tokens=cap) for cap in caps)
    report = bench([prompted(calling(budget=own), max_tokens=2)], EXAMPLES, exact, budget=shared)
    assert 0 < report.usage.total_tokens == own.spent_tokens == shared.spent_tokens <= 60


def test_an_agent_whose_caller_has_a_budget_is_charged_once():
    caller, shared = calling(budget=Budget(tokens=10**6)), Budget(tokens=10**6)
    variants = [Variant("a", lambda example, ctx: agent(example["text"], invoker=caller).value)]
    report = bench(variants, EXAMPLES, lambda example, output: 1, budget=shared)
    assert report.usage.total_tokens == shared.spent_tokens == 144


def test_a_subject_that_cannot_reach_another_process_is_refused():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(ConfigError, match="pickle"):
        bench([Variant("a", lambda example, ctx: 1)], EXAMPLES[:1], exact, executor=pool)


def test_an_interrupted_run_resumes_with_its_first_costs_and_latencies():
    def script(request):
        if len(caller.transport.requests) == 9:
            raise KeyboardInterrupt
        threading.Event().wait(0.002)
        return "wrong" if number_in(request) == 1 else echo(request)

    caller = calling(script)
    variants = [prompted(caller, name, max_repairs=0) for name in "ab"]
    with pytest.raises(KeyboardInterrupt):
        bench(variants, EXAMPLES, exact, workers=1)
    resumed, replayed = (bench(variants, EXAMPLES, exact) for _ in range(2))
    assert len(caller.transport.requests) == 24 + 1
    assert (resumed.usage.requests, resumed.usage.saved.requests) == (16, 8)
    assert lasting(resumed) == lasting(replayed)
    assert all(cell.latency and cell.usage.requests == 1 for cell in replayed.cells)


def test_a_cell_that_outlives_an_interruption_begins_no_call():
    caller, begun, left, ended = calling(), *(threading.Event() for _ in range(3))

    def subject(example, ctx):
        if example["n"]:
            begun.wait()
            raise KeyboardInterrupt
        begun.set()
        left.wait()
        try:
            return caller.call(example["text"])
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        bench([Variant("a", subject)], EXAMPLES[:2], exact)
    left.set()
    assert ended.wait(30)
    assert caller.transport.requests == []


@pytest.mark.parametrize("own_budget", [None, Budget(tokens=10**6)])
def test_a_cell_that_the_budget_stopped_is_missing_even_if_the_subject_hides_it(own_budget):
    caller = calling(budget=own_budget)

    def subject(example, ctx):
        return try_validated(caller, example["text"], int, max_tokens=2).value

    variants = [Variant("a", subject)]
    report = bench(variants, EXAMPLES, exact, budget=Budget(tokens=72), workers=1)
    summary = report.variants["a"]
    assert 0 < report.usage.total_tokens <= 72
    assert summary.missing == {"budget": 12 - report.usage.requests}
    assert (summary.score.mean, summary.subject_failures, report.is_complete) == (1, {}, False)
    assert bench(variants, EXAMPLES, exact, budget=Budget(tokens=0)).variants["a"].score == (
        summary.score
    )
    assert bench(variants, EXAMPLES, exact).is_complete
    assert len(caller.transport.requests) == 12


def test_a_wrong_key_leaves_its_variant_missing_and_is_not_tried_in_every_cell():
    locked = calling(lambda request: ProviderError("Wrong key.", kind="auth"))
    report = bench([prompted(calling()), prompted(locked, "b")], EXAMPLES, exact, workers=1)
    assert report.variants["b"].missing == {"auth": 12}
    assert report.variants["b"].score is None
    assert report.variants["a"].score.mean == 1
    assert len(locked.transport.requests) == 1


def test_under_replay_an_unrecorded_cell_is_missing(monkeypatch):
    variants = [prompted(calling())]
    bench(variants, EXAMPLES[:5], exact)
    monkeypatch.setenv("TRUEUP_MODE", "replay")
    assert bench(variants, EXAMPLES, exact).variants["a"].missing == {"cache_miss": 7}


def test_as_many_cells_as_workers_run_at_once():
    together = threading.Barrier(4, timeout=30)
    report = bench([Variant("a", lambda e, ctx: together.wait())], EXAMPLES, as_is, workers=4)
    assert sorted(cell.score for cell in report.cells) == sorted([0, 1, 2, 3] * 3)


def test_cells_run_in_other_processes_under_one_budget():
    variants = [prompted(LLMCaller(ScriptedTransport(echo))), Variant("b", right)]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        budget = Budget(usd=0.035)
        capped = bench(variants, EXAMPLES, exact, executor=pool, workers=1, budget=budget)
        whole = bench(variants, EXAMPLES, exact, executor=pool)
    assert capped.variants["a"].missing == {"budget": 8}
    assert whole.usage.requests == 8
    assert whole == bench(variants, EXAMPLES, exact)


def test_the_progress_bar_counts_cells_and_spend(capsys):
    bench([prompted(calling())], EXAMPLES, exact, progress=True)
    shown = capsys.readouterr().err
    assert "12/12" in shown
    assert "$0.1200" in shown


def test_the_json_report_has_a_version_and_no_credential(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "sk-0123456789abcdefghij")
    outputs = [key, object(), "\ud800", float("inf"), {3, 1, 2}]
    subject = Variant("a", lambda example, ctx: outputs[example["n"]])
    data = bench([subject], EXAMPLES[:5], lambda example, output: Judgment(1, output)).as_dict()
    assert data["format"] == 1
    shown = ["[redacted]", "<object>", "?", None, [1, 2, 3]]
    assert [cell["output"] for cell in data["cells"]] == shown
    assert key not in json.dumps(data, allow_nan=False)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"variants": []}, "one Variant"),
        ({"variants": [Variant("a", right)] * 2}, "2 variants are named 'a'"),
        ({"variants": [Variant(n, right, incumbent=True) for n in "ab"]}, "Only one"),
        ({"variants": [Variant("a", Prompted(calling(), "{{txet}}"))]}, "'a'.*no field 'txet'"),
        ({"examples": []}, "no examples"),
        ({"examples": [{"id": 1}, {"id": "1"}]}, "Numbers 1 and 2"),
        ({"examples": [object()]}, "Number 1"),
        ({"metric": lambda output: 1}, r"\(example, output\)"),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": [1, 1]}, "distinct"),
        ({"budget": 5}, "Budget"),
        ({"executor": 4}, "Executor"),
        ({"examples": b"a.csv"}, "a list or a file"),
        ({"workers": 0}, "workers"),
    ],
)
def test_what_cannot_work_is_refused_before_any_cell(change, complaint):
    arguments = {"variants": [Variant("a", right)], "examples": EXAMPLES, "metric": exact}
    with pytest.raises(ConfigError, match=complaint):
        bench(**arguments | change)


def test_a_subject_of_the_wrong_shape_is_refused():
    with pytest.raises(ConfigError, match=r"\(example, ctx\)"):
        Variant("a", lambda example: 1)
    with pytest.raises(ConfigError, match="hypothesis"):
        Variant("a", right, hypothesis=object())
    with pytest.raises(ConfigError, match="no slot"):
        Prompted(calling(), "Classify {text}")
