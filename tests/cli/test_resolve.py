import shlex

import pytest

from support.flows import Project, write
from support.provider_server import ProviderServer
from trueup.store.receipts import Receipts


@pytest.fixture
def trueup(tmp_path):
    with ProviderServer() as server:
        yield Project(tmp_path, server)


def abandon(root, key):
    with Receipts.local(root).claim(key, {"agent": "claude"}):
        pass


def typed(command, action):
    return shlex.split(command.replace("retry|done|fail", action).replace("TEXT", "checked"))[1:]


def test_any_receipt_is_listed_and_settled_with_no_graph(trueup, tmp_path):
    assert trueup("resolve").stdout == "No outcome is unknown.\n"
    keys = ["once:-it's", "once:b", "other:c"]
    for key in keys:
        abandon(tmp_path, key)
    commands = {found["key"]: found["next"] for found in trueup.json("resolve")}
    assert "once:b began at" in trueup("resolve").stdout
    trueup(*typed(commands[keys[0]], "done"), "--value", '{"score": 3}')
    trueup("resolve", "--once", "b", "--action", "retry", "--reason", "checked")
    assert trueup.json(*typed(commands[keys[2]], "fail"))["state"] == "failed"
    found = [(r.state, r.outcome, r.reason) for r in map(Receipts.local(tmp_path).get, keys)]
    assert found == [
        ("done", {"score": 3}, "checked"),
        ("open", None, "checked"),
        ("failed", None, "checked"),
    ]
    assert trueup.json("resolve") == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--once k", "Say what became of it"),
        ("--once k --action done", "Give a reason"),
        ("--action done --reason r", "Name one thing"),
        ("--once typo --action done --reason r", "no receipt 'once:typo'"),
        ("--once k --action done --reason r --value yes", "is not JSON"),
    ],
)
def test_half_a_decision_changes_nothing(trueup, tmp_path, arguments, cause):
    abandon(tmp_path, "once:k")
    assert cause in trueup("resolve", *arguments.split(), status=2).stderr
    assert Receipts.local(tmp_path).get("once:k").state == "claimed"


def test_the_printed_commands_settle_a_killed_run(trueup, tmp_path):
    flow = """
        import os
        from trueup import Dag
        dag = Dag()
        dag.node("items")(lambda: ["a b"])

        @dag.map(over="items", key=str)
        def each(item, ctx):
            return ctx.effect("go", lambda: os.kill(os.getpid(), 9))
    """
    write(tmp_path, {"flow.py": flow})
    trueup("run", "flow.py", status=-9)
    (listed,) = trueup.json("resolve")
    assert "'each@a b:go'" in listed["next"]
    resolve, resume = trueup.json("resume", "flow.py", status=1)["next"]
    assert resume in trueup(*typed(resolve, "done"), "--value", "7").stdout
    assert trueup.json(*shlex.split(resume)[1:])["artifacts"]["each"] == [7]
