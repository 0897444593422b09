import pytest

from support.flows import edit, make_dag, stored_bytes, with_items, write
from trueup import (
    CarryRef,
    FileRef,
    InputRef,
    ItemRef,
    ParamRef,
    PromptAxis,
    PromptLayer,
    PromptMaterial,
    PromptRef,
    PromptSpec,
    inject,
)
from trueup.flow import GraphError, RunChanged
from trueup.prompts import PromptError

WRITE = PromptSpec(
    name="write",
    base=PromptRef("base/task"),
    layers=(
        PromptLayer(
            slot="mode",
            source=PromptAxis(
                name="mode",
                selector=InputRef("config", path=("mode",)),
                variants={
                    "concise": PromptRef("variants/concise"),
                    "detailed": PromptRef("variants/detailed"),
                },
            ),
        ),
    ),
)
FILES = {
    "prompts/base/task.md": "Write a tale.\n{{mode}}",
    "prompts/variants/concise.md": "Be terse.\nVery.\n",
    "prompts/variants/detailed.md": "Be lavish.\n",
}


@pytest.fixture
def flow(tmp_path):
    write(tmp_path, FILES)
    dag, requests = make_dag(tmp_path, caller={"cache_dir": tmp_path / "recordings"})
    settings = {"mode": "concise"}
    dag.node("config")(lambda: settings)

    @dag.node("write", deps=("config",), prompt_specs=(WRITE,))
    def write_it(inputs, ctx):
        return {"text": ctx.call(ctx.resolve_prompt("write"))}

    return dag, requests, settings


def test_an_axis_inserts_the_selected_variant(flow):
    dag, requests, settings = flow
    dag.run()
    settings["mode"] = "detailed"
    dag.run()
    sent = [request.messages[0].text for request in requests]
    assert sent == ["Write a tale.\nBe terse.\nVery.\n", "Write a tale.\nBe lavish.\n"]


def test_only_an_edit_of_the_selected_variant_makes_a_request(flow, tmp_path):
    dag, requests, _ = flow
    first = dag.run()
    edit(tmp_path / "prompts/variants/detailed.md", "lavish", "florid")
    assert (dag.run().artifacts["write"], len(requests)) == (first.artifacts["write"], 1)
    edit(tmp_path / "prompts/variants/concise.md", "terse", "brief")
    assert "changed: the prompt file variants/concise.md" in dag.explain("write").changes
    assert dag.run().artifacts["write"] != first.artifacts["write"]
    assert len(requests) == 2


def test_a_run_begun_before_an_unselected_edit_refuses_to_resume(flow, tmp_path):
    dag, _, _ = flow
    dag.node("review")(lambda write, ctx: ctx.checkpoint("ok", write))
    run = dag.run()
    edit(tmp_path / "prompts/variants/detailed.md", "lavish", "florid")
    with pytest.raises(RunChanged, match=r"the prompt file prompts/variants/detailed\.md"):
        dag.resume(run.run_id)


def test_files_saved_on_windows_give_the_same_key(flow, tmp_path):
    dag, requests, _ = flow
    dag.node("review")(lambda write, ctx: ctx.checkpoint("ok", write))
    run = dag.run()
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert dag.run().status == dag.resume(run.run_id).status == "pending"
    assert len(requests) == 1


def test_an_unknown_selector_value_raises_before_any_request(flow):
    dag, requests, settings = flow
    settings["mode"] = "poetic"
    with pytest.raises(PromptError, match=r'write.*no variant "poetic".*concise, detailed'):
        dag.run()
    del settings["mode"]
    with pytest.raises(PromptError, match="has no 'mode'"):
        dag.run()
    assert requests == []


def test_a_call_records_its_lineage_and_never_the_text(flow, tmp_path):
    dag, _, _ = flow
    (call,) = dag.run().latest["write"]["calls"]
    (lineage,) = call["prompts"]
    assert (lineage["spec"], lineage["selections"]) == ("write", {"mode": "concise"})
    assert lineage["slots"]["mode"]["file"] == "variants/concise.md"
    assert (lineage["slots"]["mode"]["size"], lineage["size"]) == (16, 30)
    assert len(lineage["base"]["digest"]) == 64
    state = stored_bytes(tmp_path / ".trueup")
    assert b"terse" not in state
    assert b"a tale" not in state


def test_material_comes_fenced_from_each_kind_of_source(tmp_path):
    files = {"prompts/all.md": "{{rules}}{{a}}{{b}}{{c}}{{d}}{{e}}", "prompts/rules.md": "{{a}}\n"}
    write(tmp_path, {**files, "notes.txt": "note"})
    sources = [InputRef("config", ("k", 1)), ParamRef("p"), ItemRef("x"), CarryRef()]
    materials = list(map(PromptMaterial, "abcde", [*sources, FileRef("notes.txt")]))
    spec = PromptSpec(
        "all", PromptRef("all"), [PromptLayer("rules", PromptRef("rules"))], materials
    )
    dag, _ = make_dag(tmp_path, params={"p": "param"})
    with_items(dag, [{"x": "item"}])
    dag.node("config")(lambda: {"k": [0, {"deep": 1}]})

    @dag.scan(over="items", start="carry", deps=["config"], prompt_specs=[spec])
    def fold(item, carry, ctx):
        return ctx.resolve_prompt("all")

    fenced = map(inject, [{"deep": 1}, "param", "item", "carry", "note"])
    assert dag.run().artifacts["fold"] == "{{a}}\n" + "".join(fenced)


def test_prompt_files_are_read_once_per_run(tmp_path):
    write(tmp_path, {"prompts/p.md": "old"})
    dag, _ = make_dag(tmp_path)
    with_items(dag, [1, 2])

    @dag.map(over="items", prompt_specs=[PromptSpec("p", PromptRef("p"))])
    def each(item, ctx):
        write(tmp_path, {"prompts/p.md": "new"})
        return ctx.resolve_prompt("p")

    assert dag.run(workers=1).artifacts["each"] == ["old", "old"]
    assert dag.run().artifacts["each"] == ["new", "new"]


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("variants/detailed.md", None, r"detailed\.md: No such file"),
        ("base/task.md", b"no slot", r"task\.md is given the surplus \{\{mode\}\}"),
        ("base/task.md", b"{{mode}}{{more}}", r"task\.md is missing a value for \{\{more\}\}"),
        ("base/task.md", "{{mode}}".encode("utf-16"), r"task\.md is not UTF-8"),
        ("base/task.md", "{{mode}} é".encode("cp1252"), r"task\.md is not UTF-8"),
        ("base/task.md", "link", r"task\.md is a link that leads out"),
    ],
)
def test_a_bad_prompt_file_is_named_before_any_work(flow, tmp_path, file, content, cause):
    dag, requests, _ = flow
    dag.node("early")(lambda ctx: ctx.call("paid"))
    path = tmp_path / "prompts" / file
    path.unlink()
    if content == "link":
        write(tmp_path, {"private.md": "{{mode}}"})
        path.symlink_to(tmp_path / "private.md")
    elif content:
        path.write_bytes(content)
    with pytest.raises(PromptError, match=rf"test_layers\.py:\d+: .*node 'write'.*{cause}"):
        dag.run()
    assert (requests, dag.runs()) == ([], [])


def test_a_bad_parameter_is_found_before_any_work(tmp_path):
    write(tmp_path, {"prompts/p.md": "{{m}}", "prompts/on.md": "on"})
    axis = PromptAxis("m", ParamRef("loud"), {"true": PromptRef("on")})
    dag, requests = make_dag(tmp_path)
    dag.node("early")(lambda ctx: ctx.call("paid"))
    spec = PromptSpec("p", PromptRef("p"), [PromptLayer("m", axis)])
    dag.node("late", prompt_specs=[spec])(lambda early, ctx: ctx.resolve_prompt("p"))
    for params, cause in ({}, "no such parameter"), ({"loud": False}, "no variant false"):
        with pytest.raises(PromptError, match=cause):
            dag.run(params=params)
    assert requests == []
    assert dag.run(params={"loud": True}).artifacts["late"] == "on"


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/etc/x", "C:\\x", "..\\x", ""])
def test_a_prompt_path_stays_inside_the_folder(name):
    with pytest.raises(PromptError, match="inside the prompt folder"):
        PromptRef(name)


def test_a_malformed_spec_is_refused_where_it_is_written(tmp_path):
    layer = PromptLayer("a", PromptRef("a"))
    for make in (
        lambda: PromptSpec("p", "base"),
        lambda: PromptSpec("p", PromptRef("p"), layer),
        lambda: PromptSpec("p", PromptRef("p"), (layer, layer)),
        lambda: PromptAxis("x", ParamRef("x"), {}),
        lambda: PromptMaterial("a", PromptRef("a")),
    ):
        with pytest.raises(PromptError):
            make()
    dag, _ = make_dag(tmp_path)
    with pytest.raises(GraphError, match="Add 'config' to its deps"):
        dag.node("a", prompt_specs=[WRITE])(lambda: 1)
    spec = PromptSpec("p", PromptRef("p"), materials=[PromptMaterial("a", ItemRef())])
    with pytest.raises(GraphError, match="a node has no item"):
        dag.node("a", prompt_specs=[spec])(lambda: 1)
