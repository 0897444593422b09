import json
import re

import jsonschema_rs
import pytest

from support.components import ROOT
from trueup.cli import main
from trueup.events.yaml_file import read_yaml

FIRST = """\
source:
  types: [doc.received]
  external: {doc.received: [path]}
run: {agent: claude, tools: [Read]}
uniform:
  prompt: |
    Classify
    {{.payload.path}}
output:
  schema:
    type: object
    properties:
      kind: {enum: [invoice, other]}
      due: {type: string, default: 2026-01-02}
    additionalProperties: false
lifecycle: {done: doc.classified, failed: doc.failed}
"""
SECOND = """\
source:
  types: [doc.classified]
run: {command: [cat]}
uniform:
  prompt: |
    {{.payload.kind}}
    {{.payload.path}}
lifecycle: {done: doc.filed, failed: doc.failed}
"""


@pytest.fixture
def check(project, capsys):
    def check(first=FIRST, second=SECOND):
        (project.folder / "first.yaml").write_bytes(
            first.encode() if isinstance(first, str) else first
        )
        project.write("second/consumer.yaml", second)
        project.write("compose.yaml", "services: &a {web: {source: here}}\nother: *a")
        status = main(["check", "--json"])
        found = [json.loads(text) for text in capsys.readouterr().out.splitlines()]
        assert status == any(each["level"] == "error" for each in found)
        return [
            "{file}:{line}: {level}: {message}".format(**f) for f in found if f["level"] != "note"
        ]

    return check


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sound_workflow_has_no_findings_however_it_was_saved(check, encoding):
    assert check(FIRST.replace("\n", "\r\n").encode(encoding)) == []


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("  types:", "  typs:", 2, "Unknown key 'typs' under source. Did you mean 'types'?"),
        ("uniform:\n", "prompt: x\nuniform:\n", 5, "It belongs under uniform"),
        ("[doc.received]\n", "doc.received\n", 2, "source.types must be a list"),
        ("[doc.received]\n", "[doc received]\n", 2, "must be an event type"),
        ("[doc.received]\n", "[*.received]\n", 2, "needs quotes"),
        ("  types:", "\ttypes:", 2, "tabs"),
        ("output:", "run: {}\noutput:", 9, "there twice"),
        ("output:", "retries: &a 1\nconcurrency: *a\noutput:", 10, "Aliases"),
        ("output:", "name: !!python/name:os.getcwd ''\noutput:", 9, "tag"),
        ("output:", "description: {{.id}}\noutput:", 9, "needs quotes"),
        ("output:", "window: soon\noutput:", 9, "length of time"),
        ("output:", "partition: '1) | env | (.'\noutput:", 9, "partition: syntax error"),
        ("output:", "partition: 'include \"x\"; .'\noutput:", 9, "cannot import"),
        ("output:", "session: {fresh_types: [a], resume_types: [a]}\noutput:", 9, "both"),
        ("[Read]", "[Reed]", 4, "Did you mean 'Read'"),
        ("[Read]", "[Read], command: [cat]", 4, "does not go with"),
        ("{agent: claude, tools: [Read]}", "{}", 4, "Nothing runs this step"),
        ("{agent: claude, tools: [Read]}", "{model: openai/gpt-5}", 7, "cannot read"),
        (
            "{agent: claude, tools: [Read]}",
            "{command: [echo, '{{.payload}}']}",
            4,
            "not a template",
        ),
        ("{{.payload.path}}", "{{.payload.path | shout}}", 8, "'shout' is not supported"),
        ("{{.payload.path}}", "{{.window.start}}", 7, "only in a consumer with a window"),
        ("type: object", "type: objec", 11, "JSON Schema is not valid"),
        ("type: object", "$ref: 'absent.json'", 10, "JSON Schema is not valid"),
    ],
)
def test_bad_configuration_is_named_with_its_file_and_line(check, old, new, line, cause):
    (finding,) = check(FIRST.replace(old, new, 1))
    assert finding.startswith(f"first.yaml:{line}: error: ")
    assert cause in finding


@pytest.mark.parametrize("content", [b"source: \xe9\n", b"source: " + b"[" * 5000, b"source: [\n"])
def test_a_file_that_is_not_yaml_is_a_finding(check, content):
    (finding,) = check(content)
    assert finding.startswith("first.yaml:")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("payload.path", "payload.pth", "7: error: .payload.pth cannot exist"),
        ("payload.kind", "payload.due.day", "6: error: .payload.due.day cannot exist"),
        ("[doc.classified]", "[doc.classified, doc.clasified]", "Did you mean doc.classified?"),
        ("[doc.classified]", "[doc.classified, mail.sent]", "warning: No consumer emits mail.sent"),
        ("\nrun:", "\n  filter: .payload.path\nrun:", "no event that this filter sees has path"),
        ("\nrun:", '\n  filter: .payload.kind == "invoice"\nrun:', 'when kind is "other"'),
        ("\nrun:", '\n  filter: .payload.kind != "bill"\nrun:', '"bill", which it never is'),
        ("\nrun:", "\nname: first\nrun:", "also that of first.yaml"),
        ("\nrun:", "\njoin: {count: 2}\nrun:", "waits for ever"),
        (
            "doc.filed",
            "doc.received",
            "error: A cycle that no filter ends: first -> doc.classified",
        ),
        ("doc.failed", "doc.received", "warning: A cycle: first"),
    ],
)
def test_faults_between_consumers_are_found(check, old, new, expected):
    assert any(expected in finding for finding in check(second=SECOND.replace(old, new, 1)))


def test_a_field_that_nothing_declares_is_suspect_even_if_the_input_is_undeclared(check):
    first = FIRST.replace("  external: {doc.received: [path]}\n", "")
    found = check(first, SECOND.replace("payload.path", "payload.pth"))
    assert found[1].endswith("no event before this step declares pth. Did you mean path?")


def test_graph_draws_each_link(project, check, capsys):
    check(second=SECOND.replace("\nrun:", '\n  filter: .payload.kind != "other"\nrun:'))
    drawn = {}
    for format in ("text", "mermaid", "dot"):
        assert main(["graph", "--format", format]) == 0
        drawn[format] = capsys.readouterr().out
    assert drawn["text"].splitlines()[:4] == [
        "doc.received",
        "└─ [first (agent claude)]",
        "   ├─ doc.classified",
        '   │  └─ [second (command cat)]  if .payload.kind != "other"',
    ]
    assert 'n2 -->|".payload.kind != #34;other#34;"| n3' in drawn["mermaid"]
    assert drawn["dot"].count(" -> ") == 6


def test_the_published_schema_accepts_the_examples(capsys):
    main(["check", "--schema"])
    jsonschema_rs.meta.validate(schema := json.loads(capsys.readouterr().out))
    files = list((ROOT / "examples" / "events").rglob("*.yaml"))
    assert len(files) == 10
    assert all(jsonschema_rs.is_valid(schema, read_yaml(file)[0]) for file in files)


def test_every_consumer_file_in_the_manual_loads(project):
    project.write("pyproject.toml", '[tool.trueup]\nrun = { agent = "claude", tools = ["Read"] }')
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("events.md", "consumers.md"))
    blocks = re.findall(r"^```yaml\n(.*?)^```$", pages, re.DOTALL | re.MULTILINE)
    for number, block in enumerate(blocks):
        project.write(f"block{number}/consumer.yaml", block)
    assert f"{len(blocks)} consumers loaded: 0 errors" in project.run("check").stderr
    assert len(blocks) > 4
