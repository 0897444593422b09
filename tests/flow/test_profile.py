"""The profile, and the commands that render it."""

import json
import re

import pytest
from pydantic import BaseModel

from support.commands import trueup
from support.flows import make_dag, with_items, write
from support.reports import HOSTILE, MODELS, command, paid
from trueup import (
    ConfigError,
    Dag,
    EvidencePolicy,
    ItemRef,
    PromptAxis,
    PromptLayer,
    PromptRef,
    PromptSpec,
    ProviderError,
    RetryPolicy,
)
from trueup.flow import GraphError

FLOW = """
    from trueup import Dag, LLMCaller
    from trueup.testing import ScriptedTransport

    open("imported", "a").close()
    print("noise")
    dag = Dag(LLMCaller(ScriptedTransport(lambda request: "fine")))
    dag.node("b")(lambda: ["x", "y"])
    dag.node("a")(lambda: 1)
    dag.map("c", over="b", key=str)(lambda item, a, ctx: ctx.call(item))
"""


class Count(BaseModel):
    n: int


def toned(root, tones, script=lambda request: paid("fine")):
    """A map whose items choose a prompt's variant."""
    write(root / "prompts", {"base.md": "Be {{tone}}", "one.md": "brief", "two.md": "long"})
    variants = dict(zip(dict.fromkeys(tones), [PromptRef("one"), PromptRef("two")], strict=True))
    layer = PromptLayer("tone", PromptAxis("tone", ItemRef(), variants))
    dag, _ = make_dag(root, script, aliases=MODELS, name="toned")
    with_items(dag, tones)
    specs = [PromptSpec("ask", PromptRef("base"), [layer])]
    dag.map("say", over="items", prompt_specs=specs, retry=RetryPolicy(max_attempts=2))(
        lambda item, ctx: ctx.call(ctx.resolve_prompt("ask"))
    )
    return dag


def test_a_declared_profile_has_the_graph_mounts_policies_and_variants(tmp_path):
    dag, sub = toned(tmp_path, ["short", "full"]), Dag(root=tmp_path)
    sub.node("count", cache="auto")(lambda texts: len(texts))
    dag.mount(sub, "stats", inputs={"texts": "say"})
    profile = dag.profile()
    assert (profile["format"], profile["flow"], profile["run"]) == (1, "toned", None)
    assert profile["edges"] == [
        {"from": "items", "to": "say", "kind": "items"},
        {"from": "say", "to": "stats.count", "kind": "input"},
    ]
    assert profile["mounts"] == {"stats": ["stats.count"]}
    say = profile["nodes"]["say"]
    assert (say["retry"]["max_attempts"], profile["nodes"]["stats.count"]["cache"]) == (2, "auto")
    assert say["prompts"]["ask"]["slots"]["tone"]["variants"] == {
        "short": "one.md",
        "full": "two.md",
    }
    assert not (tmp_path / ".trueup").exists()
    assert dag.profile(dag.run().run_id) | {"run": None} == profile


def test_each_node_shows_the_evidence_policy_that_holds_for_it(tmp_path):
    dag = Dag(root=tmp_path, evidence=EvidencePolicy(request="redacted"))
    sub = Dag(root=tmp_path, evidence="hash_only")
    dag.node("a")(lambda: 1)
    sub.node("b")(lambda: 1)
    dag.mount(sub, "sub")
    nodes = dag.profile(dag.run().run_id)["nodes"]
    assert nodes == dag.profile()["nodes"]
    assert EvidencePolicy(**nodes["a"]["evidence"]) == dag.evidence
    described = command(tmp_path, "describe")
    assert "| `a` | node |  | request `redacted` |" in described
    assert "| `sub.b` | node |  | evidence `hash_only` |" in described


def test_no_command_lets_an_import_start_the_workflow(tmp_path):
    write(tmp_path, {"flow.py": (FLOW + "    dag.run()").replace("dag", "flow")})
    assert "c (map) ← a, b" in trueup("graph", "flow.py", "--format=text", cwd=tmp_path).stdout
    assert "There are no runs" in trueup("report", "flow.py", cwd=tmp_path).stderr
    for name in "plan", "run":
        done = trueup(name, "flow.py", cwd=tmp_path)
        assert (done.returncode, '__name__ == "__main__"' in done.stderr) == (2, True)
    assert not (tmp_path / ".trueup").exists()


def test_a_run_has_its_selections_hits_and_usage_and_no_text(tmp_path):
    dag = toned(tmp_path, ["short", "full", "short"])
    run = dag.run(workers=1)
    profile = dag.profile(run.run_id)
    say = profile["run"]["nodes"]["say"]
    assert say["selections"] == {"ask": {"tone": {"full": 1, "short": 2}}}
    assert (say["status"], say["items_done"], say["calls"], say["hits"]) == ("done", 3, 3, 1)
    assert profile["run"]["spent"]["cost_usd"] == run.usage.cost_usd == 2
    assert profile["run"]["saved"]["cost_usd"] == run.usage.saved.cost_usd == 1
    assert not re.search(f"brief|fine|{re.escape(str(tmp_path))}", json.dumps(profile))


def test_every_attempt_stays_and_only_a_standing_failure_is_listed(tmp_path):
    script = [ProviderError("Down", kind="overloaded"), paid("?"), paid('{"n": 1}')]
    dag, _ = make_dag(tmp_path, script, aliases=MODELS, caller={"retries": 0})
    dag.node("count")(lambda ctx: ctx.call_validated("Count", Count))
    dag.node("after")(lambda count: 1)
    dag.node("aside")(lambda: 1)
    run_id = dag.run("after").run_id
    ran = dag.profile(run_id)["run"]
    statuses = {name: node["status"] for name, node in ran["nodes"].items()}
    assert statuses == {"count": "failed", "after": "waiting", "aside": "skipped"}
    assert (ran["failures"]["count"]["kind"], ran["spent"]["cost_usd"]) == ("overloaded", None)
    dag.resume(run_id)
    ran = dag.profile(run_id)["run"]
    first, second, _ = ran["attempts"]
    assert (ran["failures"], first["status"], second["attempt"]) == ({}, "failed", 2)
    assert (second["calls"][0]["replies"], second["calls"][0]["repairs"]["cost_usd"]) == (2, 1)
    assert (ran["spent"]["requests"], ran["spent"]["unanswered"]) == (3, 1)


def test_an_unknown_cost_is_null_beside_the_part_that_is_known(tmp_path):
    dag, _ = make_dag(tmp_path, [paid("a"), "b"])
    dag.node("both")(lambda ctx: [ctx.call("a"), ctx.call("b")])
    spent = dag.profile(dag.run().run_id)["run"]["spent"]
    assert (spent["cost_usd"], spent["priced_usd"], spent["unpriced"]) == (None, 1, 1)
    assert "at least $1.0000" in command(tmp_path, "describe")


def test_a_killed_attempt_is_interrupted(tmp_path):
    write(tmp_path, {"flow.py": FLOW + "    dag.node('d')(lambda c: __import__('os')._exit(9))"})
    assert trueup("run", "flow.py", cwd=tmp_path).returncode == 9
    ran = json.loads(command(tmp_path, "profile"))["run"]
    found = ran["status"], ran["nodes"]["d"]["status"], ran["attempts"][-1]["status"]
    assert (set(found), ran["end"], ran["calls"]) == ({"interrupted"}, None, 2)


def test_the_bytes_are_stable_and_a_stored_run_imports_no_code(tmp_path):
    write(tmp_path, {"flow.py": FLOW})

    def printed(*arguments, seed="0"):
        done = trueup(*arguments, cwd=tmp_path, env={"PYTHONHASHSEED": seed})
        assert done.returncode == 0, done.stderr
        return done.stdout

    declared = printed("profile", "flow.py")
    assert declared == printed("profile", "flow.py", seed="1")
    assert list(json.loads(declared)["nodes"]) == ["b", "a", "c"]
    printed("run", "flow.py")
    (tmp_path / "imported").unlink()
    for arguments in ["profile"], ["report", "-o", "-"]:
        assert printed(*arguments) == printed(*arguments, seed="1")
    assert not (tmp_path / "imported").exists()


def test_each_command_renders_the_run(tmp_path):
    run_id = toned(tmp_path, ["short", "full"]).run().run_id
    described = command(tmp_path, "describe", run_id[-8:])
    assert "| `say` | done 2/2 | 2 | 0 | 220 tokens, $2.0000 | nothing |" in described
    assert "    - `full`: `two.md` (chosen in 1 of 2 calls)" in described
    plain, axes = command(tmp_path, "graph"), command(tmp_path, "graph", "last", "--prompts")
    assert plain.startswith("flowchart LR\n")
    assert plain.strip() in described
    assert ("axis tone" in plain, "axis tone" in axes) == (False, True)
    assert command(tmp_path, "graph", "--format", "dot").count(" -> ") == 1
    assert "say (map) ← items" in command(tmp_path, "graph", "--format", "text")
    _, attempt, call = command(tmp_path, "trace", "--node", "say@1").splitlines()
    assert "say@1  done" in attempt
    assert call.endswith("openai/gpt-5  text  1 request, 110 tokens, $1.0000  tone=full")
    lines = command(tmp_path, "trace", "--json").splitlines()
    assert (
        list(map(json.loads, lines)) == json.loads(command(tmp_path, "profile"))["run"]["attempts"]
    )


def test_text_stays_text_in_mermaid_markdown_and_the_terminal(tmp_path):
    def script(request):
        return ProviderError(HOSTILE, kind="bad_request")

    dag = toned(tmp_path, [HOSTILE, "plain"], script)
    dag.map("keyed", over="items", key=str)(lambda item, ctx: ctx.call(item))
    dag.run(params={"note": HOSTILE})
    printed = {name: command(tmp_path, name) for name in ("profile", "describe", "trace")}
    printed["graph"] = command(tmp_path, "graph", "--prompts")
    assert not re.search("[\x1b\x07\r\u202e]", "".join(printed.values()))
    assert json.loads(printed["profile"])["run"]["params"] == {"note": HOSTILE}
    for label in re.findall(r'"(.*)"', printed["graph"]):
        assert not re.search(r'["<>`%${}\[\]*:#]', re.sub(r"#\d+;|<br>", "", label))
    assert "#36;#36;" not in printed["graph"]  # Mermaid would still see a formula
    prose = re.sub(r"```mermaid\n.*?\n```\n", "", printed["describe"], flags=re.DOTALL)
    assert "onerror" in prose
    assert "onerror" not in re.sub(r"(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)", "", prose)
    assert all(line.startswith("  ") for line in printed["trace"].splitlines()[1:])


def test_bad_input_is_named(tmp_path):
    assert "There are no runs" in command(tmp_path, "profile", status=2)
    dag = toned(tmp_path, ["short", "full"])
    with pytest.raises(ConfigError, match="There is no run 'nope'"):
        dag.profile("nope")
    run_id = dag.run().run_id
    assert "Its nodes are: items, say" in command(tmp_path, "trace", "--node", "sy", status=2)
    assert "at most one" in command(tmp_path, "describe", "last", "last", status=2)
    assert "--prompts is for" in command(tmp_path, "graph", ".", "--prompts", status=2)
    (tmp_path / ".trueup" / "logs" / run_id / "00000000.json").write_text("{}")
    assert "is damaged" in command(tmp_path, "profile", status=9)
    dag.node("orphan")(lambda missing: 1)
    with pytest.raises(GraphError, match="needs 'missing'"):
        dag.profile()
