import pytest
from hypothesis import given, strategies as st

from trueup.events import Event, StepFailed
from trueup.events.templates import EventData, Template

PAYLOAD = {
    "name": "Ada",
    "n": 3,
    "big": 2**70 + 1,
    "none": None,
    "yes": True,
    "empty": [],
    "items": [{"k": "a"}, {"k": "é"}],
    "map": {"z": 1, "a": 2},
    "a-b": " x ",
    "keys": "mine",
}


def render(source, payload=PAYLOAD):
    event = Event("id1", "a.b", "2026-01-01T00:00:00Z", "id1", None, 0, "", "", payload, {})
    return Template(source).render(EventData(event), lambda event, key: {"above": "up"}[key])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{.type}} {{ .payload.name }}\n", "a.b Ada\n"),
        ("{{.payload.above}} {{.payload.keys}}", "up mine"),
        ("{{.payload.items}}", '[{"k": "a"}, {"k": "é"}]'),
        ("{{.payload.none}} {{.payload.yes}} {{.payload.big}}", f"null true {2**70 + 1}"),
        ("a \n{{- .payload.n -}}\n b{{/* }} no */}}{{- /* no */ -}} c", "a3bc"),
        ('{% raw %} {# #} }} {{"{{"}} {{`"}}`}}', '{% raw %} {# #} }} {{ "}}'),
        ("{{if .payload.empty}}a{{else if gt .payload.n 2}}b{{else}}c{{end}}", "b"),
        ('{{if and .payload.nope (eq .payload.nope "x")}}a{{else}}b{{end}}', "b"),
        ("{{if not .payload.nope.deeper}}a{{end}}{{or .payload.nope .payload.n}}", "a3"),
        ('{{eq .payload.name "x" "Ada"}} {{eq .payload.yes 1}} {{ne 1 2}}', "true false true"),
        ("{{range .payload.items}}{{.k}}{{$.payload.n}}{{end}}", "a3é3"),
        ("{{range $k, $v := .payload.map}}{{$k}}={{$v}};{{end}}", "a=2;z=1;"),
        ("{{range .payload.empty}}x{{else}}{{.id}}{{end}}", "id1"),
        ("{{with .payload.map}}{{.z}}{{end}}{{with .payload.nope}}x{{else}}{{.v}}{{end}}", "11"),
        ("{{$n := .payload.name | upper}}{{if true}}{{$n := 1}}{{end}}{{$n}}", "ADA"),
        ('{{index .payload "a-b" | trim | json}} {{(index .payload.items 1).k}}', '"x" é'),
        ('{{.payload.nope | default "d"}} {{len .payload.items}} {{base "a/b.pdf"}}', "d 2 b.pdf"),
    ],
)
def test_go_syntax_renders(source, expected):
    assert render(source) == expected


@given(st.lists(st.sampled_from(["{{", "}}", "{%", "%}", ".id", "7*7", "<", "\n"]) | st.text()))
def test_payload_text_is_never_rendered(pieces):
    text = "".join(pieces)
    assert render("<{{.payload.text}}>", {"text": text}) == f"<{text}>"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{.payload.nmae}}", "no .payload.nmae, nor has any ancestor. .payload has: name"),
        ("{{.payload.name.__class__}}", "no .payload.name.__class__"),
        ("{{.payload.map.above}}", "no .payload.map.above"),
        ("{{range .payload.n}}{{end}}", "range needs a list"),
        ("{{lt .payload.name 3}}", "lt cannot take .payload.name"),
    ],
)
def test_a_missing_key_or_a_wrong_type_fails(source, cause):
    with pytest.raises(StepFailed, match=cause):
        render(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{.paylod.x}}", "Did you mean .payload"),
        ("{{.path}}", "Did you mean .payload.path"),
        ("{{ payload.x }}", "starts with a dot"),
        ("{{.payload.a-b}}", "index"),
        ('{{template "x"}}', "not supported"),
        ("{{.id", "no matching"),
        ("{{if .id}}", "has no {{end}}"),
        ("{{end}}", "belongs to no"),
        ("{{$x}}", "not set"),
        ("{{len}}", "takes 1 argument"),
        ("{{.id .type}}", "expected one value"),
        ("{{(.id}}", "no matching"),
    ],
)
def test_unsupported_syntax_is_refused_at_load_with_its_line(source, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        Template(f"one\ntwo\n{source}\nfour")
    assert refusal.value.further == 2


@given(
    st.lists(
        st.sampled_from(
            [
                "{{",
                "}}",
                "{{",
                "}}",
                "if",
                "else",
                "end",
                "range",
                "(",
                ")",
                "|",
                ".",
                "$",
                "$a",
                ":=",
                ",",
                '"',
                "1",
                "or",
            ]
        )
    )
)
def test_any_template_loads_and_renders_or_gives_a_typed_error(words):
    try:
        assert isinstance(render(" ".join(words)), str)
    except (ValueError, StepFailed) as error:
        assert str(error)  # noqa: PT017
