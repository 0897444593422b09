"""The rules. In each source, ``#! rule`` marks the lines that must have findings."""

import re
import runpy
import sys
import textwrap
import warnings
from functools import partial

import pytest

from support.flows import write
from trueup import Dag, PromptRef, PromptSpec
from trueup.flow import GraphError
from trueup.flow.guards import GuardError, GuardWarning, rings

HEAD = """\
import asyncio, functools, gzip, io, json, os, random, shutil, tempfile, time, uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path
import tenacity
import trueup
from trueup import Dag, inject
HERE = Path(__file__).parent
dag = Dag(root=HERE)
cached = dag.node(cache="auto")
"""

GUILTY = {
    "reads": """
        from io import open as slurp
        import pathlib as pl
        DATA = HERE / "data"
        @cached
        def n(ctx):
            json.load(open("a.json"))  #! raw-read
            slurp("a", mode="rb")  #! raw-read
            (DATA / "a").with_suffix(".md").read_text()  #! raw-read
            pl.Path("a").open()  #! raw-read
            gzip.open("a.gz", "rt")  #! raw-read
            (dag.root / "a").read_bytes()  #! raw-read
            for path in sorted(DATA.glob("*")):
                path.read_text()  #! raw-read
            import pandas as pd
            return pd.read_csv("a.csv")  #! raw-read
    """,
    "another file under a covered name": """
        def declare(ctx, path):
            return ctx.read_text(path)
        def load(path):
            return open(path)  #! raw-read
        @cached
        def n(ctx):
            declare(ctx, "a"), load("b")
            name = "c"
            ctx.read_text(name)
            name = "d"
            open(name)  #! raw-read
            shutil.copy("e", "f")  #! raw-write
            open("f")
            open("e")  #! raw-read
    """,
    "helpers": """
        class Base:
            def load(self):
                return self.path.read_text()  #! raw-read
        class Corpus(Base):
            def __init__(self, name):
                self.path = HERE / name
        @cached
        def n(ctx):
            def inner():
                return open("b")  #! raw-read
            return below("a"), inner(), Corpus("c").load(), typed(ctx.params["p"])
        @functools.cache
        def below(name, mode="r"):
            return open(name, mode) and below(name)  #! raw-read
        def typed(path: Path):
            return path.read_text()  #! raw-read
    """,
    "writes": """
        @dag.node
        def n(ctx):
            with open("log", "a") as file:  #! raw-write
                file.write("x")
            (HERE / "out").write_text("x")  #! raw-write
            shutil.copy("a", "b")  #! raw-write
            save("out", mode="wb")
            open("notes", "w").write(ctx.read_text("notes"))  #! raw-write
        @cached
        def m(ctx):
            (path := HERE / "work").parent.mkdir()
            path.write_text("x")  #! raw-write
            return path.read_text()
        def save(path, mode):
            Path(path).open(mode)  #! raw-write
    """,
    "calls": """
        def client():
            from openai import OpenAI as Client
            return Client()
        @dag.node
        async def n(ctx):
            import anthropic, litellm
            client().chat.completions.create(model="m")  #! raw-call
            async with anthropic.AsyncAnthropic() as claude:
                await claude.messages.create(model="m")  #! raw-call
            await asyncio.to_thread(litellm.completion, "m")  #! raw-call
            trueup.call_validated(dag.caller, "x", int)  #! raw-call
            dag.caller.call("x")  #! raw-call
    """,
    "retries": """
        @tenacity.retry(stop=None)
        def stubborn(c):  #! retry-loop
            return c.call("x")
        @dag.node
        def n(ctx):
            stubborn(ctx)
            for attempt in range(3):  #! retry-loop
                try:
                    ctx.call("x", seed=attempt)
                    break
                except Exception:
                    time.sleep(2**attempt)
            value = None
            while value is None:  #! retry-loop
                try:
                    value = json.loads(ctx.call("x"))
                except ValueError:
                    pass
            for _ in range(3):  #! retry-loop
                if "yes" in ctx.call("Well?"):
                    break
            for seed in range(3):  #! retry-loop
                result = ctx.try_validated("x", int, seed=seed)
                if result.ok:
                    return result.value
    """,
    "items": """
        dag.node("rows")(lambda: [])
        def ask(context, text):
            return context.call(f"Sum up {text}")
        @dag.node
        async def n(rows, ctx):
            for number, row in enumerate(rows):  #! item-loop
                try:
                    ask(ctx, text=row["text"].strip())
                except Exception:
                    continue
            for i in range(len(rows)):  #! item-loop
                ctx.call(rows[i])
            await asyncio.gather(*(ctx.call(inject(row)) for row in rows))  #! item-loop
            with ThreadPoolExecutor() as pool:
                return list(pool.map(lambda row: ask(ctx, row), rows))  #! item-loop
    """,
    "clocks": """
        TODAY = date.today().isoformat()
        def stamped(text):
            return "{} {}".format(text, uuid.uuid4().hex[:8])
        @dag.node
        def n(ctx):
            ctx.call(f"It is {datetime.now():%H:%M}")  #! volatile-prompt
            ctx.call("x", system="Today is " + TODAY)  #! volatile-prompt
            ctx.call_validated(stamped("x"), int)  #! volatile-prompt
            ctx.call(prompt=inject({"run": ctx.run_id}))  #! volatile-prompt
            prompt = "Pick"
            prompt += random.choice("ab")
            ctx.call(prompt)  #! volatile-prompt
            messages = []
            messages.append({"role": "user", "content": time.strftime("%c")})
            ctx.call(messages)  #! volatile-prompt
    """,
    "agents": """
        @dag.agent
        def n(ctx):
            trueup.agent("Look around")  #! raw-call
            return trueup.AgentTask(f"Fix it by {date.today()}")  #! volatile-prompt
    """,
    "factories and lambdas": """
        def build(name):
            folder = HERE / name
            dag.node(name, cache="refresh")(lambda: (folder / "a").read_text())  #! raw-read
        build("a")
    """,
    "waivers that waive nothing": """
        @dag.node
        def n(ctx):
            open("a", "w")  # trueup: allow raw-write  #! raw-write waiver
            open("a", "w")  # trueup: allow raw-writ: a typo  #! raw-write waiver
            open("a", "w")  # trueup: allow graph: it cannot be  #! raw-write waiver
            open("a", "w")  # trueup: allow raw-read: another rule  #! raw-write
            open("# trueup: allow raw-write: only text", "w")  #! raw-write
            open("a", "w")  # trueup: allow raw-write: only this line
            open("a", "w")  #! raw-write
    """,
}

INNOCENT = {
    "reads in a node that runs again": """
        @dag.node
        def n(ctx):
            return json.load(open("a.json")), (HERE / "b").read_text()
    """,
    "reads that the key covers": """
        STYLE = Path(__file__).read_text()
        @cached
        def n(ctx):
            name = "model.bin"
            ctx.read_bytes(name)
            return STYLE, open(name, "rb"), ctx.write("out", "x").read_text()
        @dag.node(cache="auto", external_fingerprint=lambda: 1)
        def m():
            return open("huge.csv")
    """,
    "a covered file under another spelling": """
        CONFIG = HERE / "etc" / "config.json"
        def slurp(where):
            return open(where).read()
        @cached
        def n(ctx):
            name = "a.txt"
            other = ctx.params["file"]
            ctx.read_bytes(name), ctx.read_text(path="etc/config.json"), ctx.read_bytes(other)
            ctx.write("out.txt", "x")
            for _ in range(2):
                print(name)
                open(name)
            full = dag.root / other
            ctx.read_bytes(ctx.params["third"])
            third = ctx.params["third"]
            ctx.read_bytes((inner := HERE / "inner").relative_to(HERE))
            open(third), inner.read_text()
            open("a.txt"), (dag.root / "a.txt").resolve().read_text(), CONFIG.read_text()
            return open("out.txt"), full.read_text(), slurp(os.path.join(HERE, other))
    """,
    "a pipe": """
        @cached
        def n():
            out, into = os.pipe()
            return open(into, "w"), open(out)
    """,
    "streams and namesakes": """
        import webbrowser
        @cached
        def n(ctx):
            import pandas
            data = io.BytesIO(ctx.read_bytes("a.gz"))
            webbrowser.open("https://example.com")
            ctx.params["page"].read_text()
            return gzip.open(data), pandas.read_csv(data), open(os.devnull, "w"), open(0)
    """,
    "shadowed names": """
        def open(ticket, mode=None):
            return ticket
        dag.node("random")(lambda: 1)
        @cached
        def n(random, ctx):
            time = ctx.params["time"]
            ctx.call(f"{time.time()} {random.choice('ab')} {open('a', 'w')}")
            return [Path("x").read_text() for Path in ctx.params["kinds"]]
    """,
    "a star import that shadows": """
        from os import *
        @cached
        def n():
            return open("a", O_RDONLY), open("b")
    """,
    "temporary files": """
        def render(folder: Path):
            (folder / "a.tex").write_text("x")
            return (folder / "a.pdf").read_bytes()
        @cached
        def n(ctx):
            with tempfile.TemporaryDirectory() as folder:
                open(os.path.join(folder, "a"), "w")
                return render(Path(folder))
    """,
    "effects": """
        def save(text):
            (HERE / "sent").write_text(text)
        @dag.node
        def n(ctx):
            ctx.effect("save", save, "x")
            ctx.effect("log", lambda: open("log", "a").write("x"))
    """,
    "a helper's other branch": """
        DEBUG = False
        def load(name, ctx=None):
            if ctx is not None:
                return ctx.read_text(name)
            return open(name).read()
        def show(text, to=None):
            if to:
                open(to, "w")
        @cached
        def n(ctx):
            if DEBUG:
                open("dump", "w")
            return show(load("a", ctx))
    """,
    "a replaced helper": """
        def offline(function):
            return lambda: "stub"
        @offline
        def fetch():
            return open("a")
        def other():
            return open("a")
        other = lambda: "stub"
        @cached
        def n():
            return fetch(), other()
    """,
    "timing and ids outside the prompt": """
        @dag.node
        def n(ctx):
            started = time.monotonic()
            record = {"id": uuid.uuid4().hex, "text": "x"}
            text = ctx.call(record["text"] + record.get("text"), timeout=time.time())
            note = str(datetime.now())
            note = "Again"
            ctx.call(note + time.strftime("%Y", time.gmtime(0)) + str(date(2020, 1, 1)))
            return text, time.monotonic() - started
    """,
    "seeded draws": """
        random.seed(7)
        @dag.node
        def n(ctx):
            ctx.call(inject(random.Random(1).sample("abc", 2)) + random.choice("ab"))
    """,
    "refining, voting and fixed panels": """
        JUDGES = {"critic": "Be hard", "fan": "Be kind"}
        @dag.node
        def n(ctx):
            draft = ctx.call("Write")
            for _ in range(3):
                review = ctx.call_validated(f"Review {draft}", dict)
                if review["good"]:
                    break
                draft = ctx.call(f"Improve {draft}: {review}")
            votes = [ctx.call(draft, seed=seed) for seed in range(5)]
            for name, system in JUDGES.items():
                ctx.call(draft, system=system)
            return [ctx.call(f"In {language}: {votes}") for language in ("fr", "de")]
    """,
    "a conversation, a search and plain loops": """
        dag.node("rows")(lambda: [])
        @dag.node
        def n(rows, ctx):
            messages = [{"role": "user", "content": "Go"}]
            while True:
                try:
                    step = ctx.call_validated(messages, dict)
                except trueup.Refused:
                    return None
                if step["done"]:
                    break
                messages.append({"role": "user", "content": step["next"]})
            for row in rows:
                if ctx.call_validated(f"Is it {row}?", bool):
                    break
            for row in ctx.call_validated("List", list[str]):
                ctx.write(row, row)
            for _ in range(3):
                try:
                    return os.listdir("flaky")
                except OSError:
                    pass
    """,
    "an SDK that asks no model": """
        @dag.node
        def n(ctx):
            import openai, litellm, twilio.rest
            twilio.rest.Client().messages.create(body="x")
            return openai.OpenAI().embeddings.create(input="x"), litellm.token_counter(text="x")
    """,
    "waivers": """
        DAY = date.today()  # trueup: allow volatile-prompt: one digest a day
        def load():
            return open("a")
        # trueup: allow raw-write: the tool wants a lock file
        @cached
        def n(ctx):
            open("lock", "w")
            # trueup: allow raw-read, volatile-prompt: both are meant
            # to be as they are
            ctx.call(f"{load()} {time.time()}")
            now = time.time()  # trueup: allow volatile-prompt - the answer must be fresh
            ctx.call(str(now), system=str(DAY))
            return open(
                "b",
            )  # trueup: allow raw-read: it never changes
    """,
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("kit", None)


def found_in(path):
    with rings.inspecting() as at_registration:
        findings = runpy.run_path(str(path))["dag"].check()
    assert set(findings) == at_registration
    return {(finding.file, finding.line, finding.code) for finding in findings}


def marked(root):
    return {
        (str(path.relative_to(root)), number, rule)
        for path in root.rglob("*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        for rule in line.partition("#!")[2].split()
    }


def flow(root, text):
    (path := root / "flow.py").write_text(HEAD + textwrap.dedent(text))
    return path


@pytest.mark.parametrize("name", GUILTY)
@pytest.mark.parametrize("form", ["plain", "with a BOM and CRLF"])
def test_each_violation_is_found_on_its_line(tmp_path, name, form):
    path = flow(tmp_path, GUILTY[name])
    expected = marked(tmp_path)
    if form != "plain":
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert found_in(path) == expected


@pytest.mark.parametrize("name", INNOCENT)
def test_an_innocent_workflow_raises_no_alarm(tmp_path, name):
    assert found_in(flow(tmp_path, INNOCENT[name])) == set()


def test_helpers_are_followed_into_other_modules_without_importing_them(tmp_path):
    files = {
        "kit/__init__.py": "from .files import *\nraise SystemExit('imported')",
        "kit/files.py": "from .deep import last as load\ndef unused():\n    open('a')",
        "kit/deep.py": "def last(name):\n    return open(name)  #! raw-read",
        "litellm.py": "def completion():\n    return 'the project has its own'",
    }
    write(tmp_path, files)
    text = """
        @cached
        def n():
            import kit, litellm
            return kit.load("a"), litellm.completion()
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(sys.modules, "litellm", raising=False)
        assert found_in(flow(tmp_path, text)) == marked(tmp_path) != set()


def test_registration_warns_of_a_warning_and_refuses_a_node_with_an_error(tmp_path):
    dag = Dag(root=tmp_path)

    def body():
        with open("a") as source, open("b", "w") as copy:
            copy.write(source.read())

    line = body.__code__.co_firstlineno + 1
    with pytest.warns(GuardWarning, match="^raw-write: ") as caught:
        dag.node("plain")(body)
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)]
    with pytest.warns(GuardWarning), pytest.raises(GuardError) as error:
        dag.node("slow", cache="auto")(partial(body))
    assert re.match(rf".*test_guards.py:{line}: raw-read: .* Use ctx.read_text", str(error.value))
    assert [finding.code for finding in dag.check()] == ["raw-write"]


def test_a_helper_that_many_nodes_share_is_warned_of_once(tmp_path):
    text = "for n in 'abc':\n    dag.node(n)(lambda: open('a', 'w'))"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        runpy.run_path(str(flow(tmp_path, text)))
    assert len(caught) == 1


def test_a_run_that_cannot_start_names_every_fault_of_the_graph_and_its_prompts(tmp_path):
    dag = Dag(root=tmp_path)
    dag.node("a", prompt_specs=[PromptSpec("p", PromptRef("gone"))])(lambda b, nothing: 1)
    dag.node("b")(lambda a: 1)
    with pytest.raises(GraphError) as error:
        dag.run()
    assert error.value.findings == dag.check()
    assert sorted(finding.code for finding in dag.check()) == ["graph", "graph", "prompt-file"]


def test_a_node_without_its_source_runs_unchecked(tmp_path):
    dag, text = Dag(root=tmp_path), "def {}():\n    return len(open('edited.py').read())"
    (tmp_path / "edited.py").write_text(text.format("another"))
    (tmp_path / "broken.py").write_bytes(b"\xff(")
    for name in ("<stdin>", "<string>", "gone.py", "edited.py", "broken.py", "."):
        exec(compile(text.format("body"), name, "exec"), names := {})
        dag.node(re.sub(r"\W", "_", name), cache="auto")(names["body"])
    assert (dag.check(), dag.run().status) == ([], "done")


def test_code_too_deep_or_too_branching_to_follow_still_registers(tmp_path):
    calls = " + ".join(f"f{{0}}(x + '{n}', {n}, y)" for n in range(9))
    helpers = [f"def f{n}(x, y, z):\n    return {calls.format(n + 1)}" for n in range(40)]
    deep = " + ".join(["ctx.target"] * 600)
    text = "\n".join(helpers) + "\n@cached\ndef n(ctx):\n    open('a')  #! raw-read\n"
    path = flow(tmp_path, f"{text}    return f0('', 1, 2), {deep}")
    assert found_in(path) == marked(tmp_path)
