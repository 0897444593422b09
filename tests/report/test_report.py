"""``trueup report``, as Chromium shows it."""

import json
import re
import shutil

import pytest
from pydantic import BaseModel, Field

from support.browser import chromium, visit  # noqa: F401
from support.commands import trueup
from support.components import ROOT
from support.event_projects import Project, line
from support.flows import make_dag, with_items, write
from support.provider_server import Fail, ProviderServer
from support.reports import HOSTILE, MODELS, command, paid
from trueup import (
    AgentTask,
    Dag,
    ItemRef,
    ParamRef,
    PromptAxis,
    PromptLayer,
    PromptMaterial,
    PromptRef,
    PromptSpec,
    ProviderError,
)
from trueup.report import texts, view
from trueup.testing import ScriptedInvoker

GOOD, BAD = '{"stars": 3}', '{"stars": 9}'


class Rating(BaseModel):
    stars: int = Field(le=5)


@pytest.fixture
def report(visit, tmp_path):  # noqa: F811
    def report(*arguments, folder=tmp_path, **options):
        assert command(folder, "report", *arguments) == "report.html\n"
        return visit(folder / "report.html", **options)

    return report


def rating(root, items, script, **caller):
    caller = {"cache_dir": root / "recordings", "retries": 1, **caller}
    dag, _ = make_dag(root, script, aliases=MODELS, caller=caller, name="ratings")
    with_items(dag, items)
    dag.map("rate", over="items", key=lambda item: item.split()[0])(
        lambda item, ctx: ctx.call_validated(f"Rate {item}", Rating, max_repairs=1)
    )
    return dag


@pytest.fixture
def mixed(tmp_path):
    """A second run with one of each: replayed, edited, repaired, retried and failed."""
    busy = ProviderError("Busy", kind="overloaded", retry_after=0)
    script = [paid(GOOD, 50), paid(GOOD)]
    script += [paid('{"stars": 4}', 2), paid(BAD, 3), paid(GOOD, 4), busy, paid(GOOD, 5)]
    script += [paid(BAD, 6), paid("no idea", 7)]
    items = ["kept", "edited before"]
    dag = rating(tmp_path, items, script)
    dag.node("total")(lambda rate: len(rate))
    first = dag.run(workers=1)
    items[1:] = ["edited after", "repaired", "retried", "failed"]
    return first.run_id, dag.run(workers=1).run_id


def tiles(page):
    found = page.locator(".tile").all_inner_texts()
    return {label: value for label, value, _ in (text.split("\n") for text in found)}


def rows(page, title):
    found = page.locator(f"section:has(> h2:text-is('{title}')) tbody tr").all_inner_texts()
    return [" ".join(text.split()) for text in found]


def listed(page):
    return page.locator("#calls tbody tr:not(.detail) td:first-child").all_inner_texts()


def unfolded(page, target):
    page.locator("#calls tbody tr", has_text=target).first.click()
    return page.locator(".call").last


def test_the_page_leads_with_what_was_spent_and_why(mixed, report):
    page = report()
    assert page.inner_text(".lead") == (
        "This run spent $27.00, all of it in rate. Repairs and failed calls took 63%. "
        "Replay saved $50.00.\nWhy 93% of the spend was not replayed: a new item."
    )
    assert tiles(page) == {
        "Spent": "$27.00",
        "First replies": "$10.00",
        "Repairs": "$4.00",
        "Retries": "$0",
        "Failed calls": "$13.00",
        "Saved by replay": "$50.00",
    }
    assert "1 request got an error and no reply" in page.inner_text(".caveat")
    assert rows(page, "Where it went")[0].startswith("rate $27.00 660 $50.00 5 1 1 ")
    assert rows(page, "Costliest calls")[:2] == [
        "rate@failed invalid_output $13.00",
        "rate@repaired 1 repair $7.00",
    ]
    assert rows(page, "Why calls were not replayed") == [
        "A new item 3 $25.00",
        "A change to the prompt 1 $2.00",
    ]
    assert re.fullmatch(
        r"stars: less_than_equal .* 2 \$11.00", rows(page, "Why replies were rejected")[0]
    )
    assert rows(page, "What is not done")[0].startswith("rate@failed failed invalid_output")
    boxes = {
        tone: page.locator(f".box.{tone} strong").inner_text() for tone in ("good", "bad", "plain")
    }
    assert boxes == {"good": "items", "bad": "rate", "plain": "total"}
    page.click("button:text-is('Tokens')")
    assert tiles(page)["Repairs"] == "110 tokens"


def test_a_rejected_reply_stands_beside_its_errors_and_a_miss_shows_its_diff(mixed, report):
    page = report()
    rejected, accepted = unfolded(page, "rate@repaired").locator(".reply").all()
    reply, errors = rejected.locator("pre"), rejected.locator(".problems")
    assert (reply.inner_text(), accepted.locator("pre").inner_text()) == (BAD, GOOD)
    assert errors.inner_text().startswith("stars\nInput should be less than or equal to 5")
    left, right = reply.bounding_box(), errors.bounding_box()
    assert (left["y"], left["x"] + left["width"] <= right["x"]) == (right["y"], True)
    diff = unfolded(page, "rate@edited").locator(".diff")
    assert diff.inner_text() == "- user: 'Rate edited before'\n+ user: 'Rate edited after'"


def test_search_filters_and_clicks_narrow_the_calls(mixed, report):
    page = report()
    for query, found in {
        "NO IDEA": ["rate@failed"],
        '"less than" repaired': ["rate@repaired"],
        "after": ["rate@edited"],
        "(.*": [],
    }.items():
        page.fill("input", query)
        assert listed(page) == found
    page.fill("input", "")
    page.select_option("[name=kind]", "replayed")
    assert page.inner_text(".summary") == "1 of 5 calls, saved $50.00"
    page.click(".tile:has-text('Retries')")
    assert listed(page) == ["rate@retried"]
    page.click("tr:has-text('A new item')")
    assert listed(page) == ["rate@failed", "rate@repaired", "rate@retried"]
    page.click(".chip")
    page.click("#calls th button:text-is('Call')")
    assert listed(page) == sorted(listed(page))
    assert len(listed(page)) == 5


def test_the_timeline_names_what_is_under_the_pointer(tmp_path, report):
    dag, _ = make_dag(tmp_path, [paid("a")])
    dag.node("only")(lambda ctx: ctx.call("a"))
    dag.run()
    page = report()
    page.click("canvas", position={"x": 600, "y": 64})
    assert page.inner_text(".chip") == "only ✕"
    page.hover("canvas", position={"x": 600, "y": 64})
    assert re.fullmatch(r"only\ndone · .* · \$1.00", page.inner_text(".tip"))


def test_two_runs_are_compared(mixed, report):
    page = report(*mixed)
    assert page.locator(".lead").first.inner_text().startswith("B spent $24.00 less than A.")
    assert rows(page, "Node by node")[0].startswith("rate done → failed $51.00 $27.00 \u2212$24.00")
    page.click("tr:has(td:text-is('rate@edited')):has-text('changed')")
    sides = page.locator(".detail pre").all_inner_texts()
    assert list(map(json.loads, sides)) == [{"stars": 3}, {"stars": 4}]
    page.click("button:text-is('Run A')")
    assert tiles(page)["Spent"] == tiles(report(mixed[0]))["Spent"] == "$51.00"


def test_each_cause_of_a_miss_is_named(tmp_path, report):
    write(tmp_path / "prompts", {"ask.md": "{{tone}} {{item}}", "a.md": "A", "b.md": "B"})
    axis = PromptAxis("tone", ParamRef("tone"), {"a": PromptRef("a"), "b": PromptRef("b")})
    layers = [PromptLayer("tone", axis), PromptMaterial("item", ItemRef())]
    script = [*map(paid, "abcde"), paid("cut", finish="length"), paid("whole", 3)]
    dag, _ = make_dag(tmp_path, script, aliases=MODELS)
    with_items(dag, ["x"])
    dag.map("say", over="items", prompt_specs=[PromptSpec("ask", PromptRef("ask"), layers)])(
        lambda item, ctx: ctx.call(ctx.resolve_prompt("ask"), seed=ctx.params["seed"])
    )

    def cause(tone="b", seed=1, **options):
        dag.run(params={"tone": tone, "seed": seed}, **options)
        (row,) = rows(report(), "Why calls were not replayed")
        return row.removesuffix(" 1 $1.00")

    assert cause("a") == "No earlier run made this call"
    assert cause() == "A change to the axis tone, from a to b"
    assert cause(force="say") == "It was forced"
    write(tmp_path / "prompts", {"b.md": "Edited"})
    assert cause() == "A change to the prompt file b.md"
    shutil.rmtree(tmp_path / ".trueup" / "recordings")
    assert cause() == "The same request, made afresh"
    assert cause(seed=2) == "A change to the seed"
    dag.resume(dag.runs()[0].run_id)
    assert tiles(report()).items() >= {"Failed calls": "$1.00", "Retries": "$3.00"}.items()


def misses(folder):
    """The cause and the diff of each live call of the last run, by its prompt."""
    page = command(folder, "report", "-o-")
    data = json.loads(re.search('id="data">(.*?)</script>', page)[1])
    text = data["texts"]
    return {
        text[call["prompt"][0][1]]: (call["miss"], text[call.get("diff", 0)])
        for call in data["views"][0]["calls"]
        if "miss" in call
    }


def test_an_inserted_call_or_item_is_not_shown_as_an_edit_of_another(tmp_path):
    dag, _ = make_dag(tmp_path, lambda request: "fine")
    prompts, items = ["Draft a poem", "Check the rhyme"], ["x", "y"]
    with_items(dag, items)
    dag.map("each", over="items")(lambda item, ctx: ctx.call(item))
    # trueup: allow item-loop: it stands for a body that is edited
    dag.node("body")(lambda ctx: [ctx.call(prompt) for prompt in prompts])
    dag.run()
    more = "One call more than in the earlier run", ""
    prompts.insert(0, "Pick one topic")
    items.insert(0, "w")
    dag.run()
    assert misses(tmp_path) == {"Pick one topic": more, "w": ("A new item", "")}
    prompts[2:] = ["Translate it", "Check the rhyme twice"]
    dag.run()
    diff = "- user: 'Check the rhyme'\n+ user: 'Check the rhyme twice'"
    assert misses(tmp_path) == {
        "Translate it": more,
        "Check the rhyme twice": ("A change to the prompt", diff),
    }
    prompts[:] = ["Say hello", *prompts[:3]]
    dag.run()
    assert misses(tmp_path) == {"Say hello": ("No earlier run made this call", "")}


def test_an_unknown_cost_is_shown_as_unknown(tmp_path, report):
    dag, _ = make_dag(tmp_path, [paid("a"), paid("b"), "c", "d"])
    dag.node("priced")(lambda ctx: [ctx.call("a"), ctx.call("b")])
    dag.node("local")(lambda priced, ctx: ctx.call("c", model="llamacpp/small"))
    dag.run()
    page = report()
    assert tiles(page)["Spent"] == "≥ $2.00"
    assert rows(page, "Where it went")[1].startswith("local unknown")
    assert re.search(r"1 request is unknown.*llamacpp/small", page.inner_text(".caveat"))
    dag.run(force="local")
    assert "cost unknown" in report().locator(".tile").first.inner_text()


def test_a_lost_damaged_replaced_or_withheld_recording_costs_only_its_text(tmp_path, report):
    dag = rating(tmp_path, ["a", "b", "c"], [*map(paid, [BAD, GOOD, GOOD, GOOD]), GOOD])
    run_id = dag.run(workers=1).run_id
    dag.run(force="rate@c")
    lost, damaged, _ = (
        next(tmp_path.glob(f"recordings/*/{attempt['calls'][0]['key']}.json"))
        for attempt in dag.profile(run_id)["run"]["attempts"][1:]
    )
    lost.unlink()
    damaged.write_text("{")
    page = report(run_id)
    assert (tiles(page)["Spent"], tiles(page)["Repairs"]) == ("$4.00", "$1.00")
    for item, words in {"a": "not found", "b": "cannot be read", "c": "recorded again"}.items():
        assert words in unfolded(page, f"rate@{item}").inner_text()
    assert "1 of 2 recordings" in report("recordings").inner_text(".caveat")

    rating(tmp_path, ["d private"], [paid(BAD), paid(GOOD)], evidence="redacted").run()
    shown = unfolded(report(), "rate@d")
    assert f"not kept: {len(BAD)} characters" in shown.locator(".reply pre").first.inner_text()
    assert "private" not in (tmp_path / "report.html").read_text()


def test_an_agent_node_is_shown_with_its_repairs(tmp_path, report):
    dag = Dag(root=tmp_path)
    dag.agent("review", invoker=ScriptedInvoker([BAD, GOOD]))(
        lambda: AgentTask("Rate it", output=Rating, files={"draft.md": "text"})
    )
    assert dag.run().status == "done"
    page = report()
    assert page.inner_text(".box .row") == "review\nagent"
    assert rows(page, "Where it went")[0].split()[-4:-2] == ["0", "1"]  # replayed, repairs
    assert unfolded(page, "review").locator(".reply pre").all_inner_texts() == [BAD, GOOD]
    assert "- `review` runs `scripted`" in command(tmp_path, "describe")


def test_a_project_that_has_moved_keeps_its_recordings(tmp_path, report):
    (old := tmp_path / "old").mkdir()
    rating(old, ["a"], [paid(GOOD)]).run()
    new = old.rename(tmp_path / "new")
    assert unfolded(report(folder=new), "rate@a").locator(".reply").count() == 1
    (new / "recordings").rename(new / "other")
    assert unfolded(report("-d", "other", folder=new), "rate@a").locator(".reply").count() == 1


def test_naming_the_workflow_finds_its_own_state_and_store(tmp_path, visit):  # noqa: F811
    source = """
        from trueup import Dag, DiskCacheStore, FileStore, LLMCaller
        from trueup.testing import ScriptedTransport

        caller = LLMCaller(ScriptedTransport(["fine"]), store=DiskCacheStore("cache"))
        dag = Dag(caller, state=FileStore("state"))
        dag.node("say")(lambda ctx: ctx.call("Well?"))
    """
    write(tmp_path, {"flow.py": source})
    for arguments in ["run", "flow.py"], ["report", "flow.py"]:
        assert trueup(*arguments, cwd=tmp_path).returncode == 0
    assert unfolded(visit(tmp_path / "report.html"), "say").inner_text().endswith("fine")


def test_a_folder_of_recordings_is_reported(report):
    page = report(ROOT / "examples" / "tickets" / "recordings")
    assert re.match(
        r"Recording these calls took \S+ tokens, all of it in Ticket\. Repairs",
        page.inner_text(".lead"),
    )
    assert "order_id must be" in rows(page, "Why replies were rejected")[0]


def test_an_event_log_is_reported_with_its_retries_repairs_and_failures(tmp_path, report):
    project, busy = Project(tmp_path), Fail(503, headers={"retry-after": "0"})
    with ProviderServer([busy, BAD, GOOD, BAD, BAD, BAD]) as server:
        run = {"model": "openai/gpt-5", "base_url": server.url}
        project.step(run, "Rate {{.payload.n}}", output={"schema": Rating.model_json_schema()})
        for n in 1, 2:
            project.log.dispatch("job.sent", {"n": n})
            project.consume(status=n - 1)
    odd = {"consumer": "<i>", "usage": {"requests": "many", "cost_usd": []}, "recording": "../x"}
    project.append(line("odd", "job.done", meta=odd))
    page = report("events.jsonl")
    assert page.locator(".box strong").all_inner_texts() == ["<i>", "job.sent", "step"]
    assert page.inner_text(".box.bad .toned") == "1 done, 1 failed"
    page.click("section:has-text('What is not done') tbody tr")
    assert "trueup redrive" in page.inner_text(".detail")
    spent = sum(
        event.meta["usage"]["cost_usd"]
        for event in project.events("job.*")[:-1]
        if event.is_outcome
    )
    assert tiles(page)["Spent"] == f"≥ ${spent:.4f}"
    page.click(".tile:has-text('Repairs')")
    assert page.locator(".reply pre").all_inner_texts() == [BAD, GOOD]


def test_text_stays_text_and_the_page_can_load_nothing(tmp_path, report):
    dag, _ = make_dag(tmp_path, lambda request: paid(HOSTILE), name=HOSTILE)
    with_items(dag, [HOSTILE])
    dag.map("say", over="items", key=str)(lambda item, ctx: ctx.call(item))
    dag.map("rate", over="items", key=str)(lambda item, ctx: ctx.call_validated(item, Rating))
    ids = [dag.run(params={HOSTILE: HOSTILE}).run_id for _ in "ab"]
    for page in report(*ids), report(".trueup/recordings"), report():
        page.evaluate("document.querySelectorAll('#calls tbody tr').forEach(row => row.click())")
        assert HOSTILE in page.locator(".reply pre").all_text_contents()
        assert page.locator("#page img, #page script").count() == 0
    assert page.text_content("h1") == HOSTILE
    for attempt in "document.body.innerHTML = '<b>'", "fetch('data:,')":
        with pytest.raises(Exception, match=r"TrustedHTML|Failed to fetch"):
            page.evaluate(attempt)
    page.close()
    page.faults.clear()  # the browser's own word on those two


def test_no_credential_is_shown_even_if_it_was_stored_or_is_cut(tmp_path, monkeypatch):
    key = "sk-report-5f1d9c7e3b2a48d6"
    long = "x" * (texts.MAX_TEXT // 2 - 20) + key + "y" * texts.MAX_TEXT
    dag, _ = make_dag(tmp_path, lambda request: paid(f"It is {key}"))
    with_items(dag, [key])
    dag.map("say", over="items", key=str)(lambda item, ctx: [ctx.call(item), ctx.call(long)])
    dag.run()
    monkeypatch.setenv("LATE_API_KEY", key)
    for arguments in ["report", "-o-"], ["report", ".trueup/recordings", "-o-"], ["trace"]:
        printed = command(tmp_path, *arguments)
        assert (key[:12] in printed, "[redacted]" in printed) == (False, True)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_reads_in_light_and_dark_and_fits_a_phone(mixed, report, scheme):
    page = report(*mixed, width=360, color_scheme=scheme)
    unfolded(page, "rate@failed")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    def light(selector, part):
        colour = page.eval_on_selector(selector, f"e => getComputedStyle(e).{part}")
        red, green, blue = (
            ((int(n) / 255 + 0.055) / 1.055) ** 2.4 for n in re.findall(r"\d+", colour)
        )
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    card = light(".card", "backgroundColor")
    assert (card > 0.5) == (scheme == "light")
    for selector in ".lead", ".note", ".badge.bad", ".badge.warn", ".badge.good", ".badge.info":
        text = light(selector, "color")
        assert max(text, card) / min(text, card) >= 4.5  # WCAG's contrast for body text
    page.click(".theme")
    assert (light(".card", "backgroundColor") > 0.5) == (scheme == "dark")


def test_a_large_run_builds_few_elements_and_is_searched_whole(tmp_path, report, monkeypatch):
    monkeypatch.setattr(texts, "MAX_TOTAL", 500_000)
    items = [f"item{n} {'word ' * 200} end{n}." for n in range(2000)]
    rating(tmp_path, items, lambda request: paid(GOOD)).run()
    page = report()
    assert tiles(page)["Spent"] == "$2,000.00"
    assert page.locator("#page *").count() < 1500
    assert "The middle of 2,000 long texts is left out" in page.inner_text("footer")
    page.click("#calls .more button")
    assert len(listed(page)) == 250
    page.fill("input", "end1999.")
    assert listed(page) == ["rate@item1999"]


def test_bad_input_is_named_and_writes_nothing(tmp_path, monkeypatch):
    def refusal(*arguments, status=2):
        return command(tmp_path, "report", *arguments, status=status)

    assert "There are no runs" in refusal()
    rating(tmp_path, ["a", "b"], lambda request: GOOD).run()
    write(tmp_path, {"notes.txt": "mine", "empty/other.txt": ""})
    assert "is no run, folder of recordings or event log" in refusal("typo.jsonl")
    assert "There are no recordings" in refusal("empty")
    assert "holds no event" in refusal("notes.txt")
    assert "only runs can be compared" in refusal("recordings", "last")
    assert "at most one workflow and 2 runs" in refusal("last", "last", "last")
    assert "is no .html file" in refusal("-o", "notes.txt")
    assert "Cannot write" in refusal("-o", "empty", status=9)
    monkeypatch.setattr(view, "MAX_CALLS", 1)
    assert "a page holds up to 1" in refusal()
    assert ((tmp_path / "notes.txt").read_text(), [*tmp_path.glob("*.html")]) == ("mine", [])
