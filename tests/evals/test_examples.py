from pathlib import Path

import pytest
from pydantic import BaseModel

from trueup import ConfigError
from trueup.evals import Variant, bench, load_examples

ROWS = [{"text": "Late, again; café", "code": "007"}, {"text": 'A "box"\n=1+1', "code": ""}]
COMMAS = 'text,code\n"Late, again; café",007\n"A ""box""\n=1+1",\n'
LINES = '{"text": "Late, again; café", "code": "007"}\n{"text": "A \\"box\\"\\n=1+1", "code": ""}\n'


class Row(BaseModel):
    count: int = 5
    urgent: bool
    order: str | None


def loaded(name, text, *model):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_examples(name, *model)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.csv", COMMAS),
        ("WINDOWS.CSV", "\ufeff" + COMMAS.replace("\n", "\r\n")),
        ("semicolons.csv", 'text;code\n"Late, again; café";007\n"A ""box""\n=1+1";\n'),
        ("tabs.tsv", 'text\tcode\nLate, again; café\t007\n"A ""box""\n=1+1"\t'),
        ("declared.csv", "sep=,\n" + COMMAS),
        ("titled.csv", "Tickets of May,\n,\n" + COMMAS + ",\n\n"),
        ("commented.csv", "# Exported today\n" + COMMAS),
        ("padded.csv", 'text , code,,\n"Late, again; café", 007 ,,\n\n"A ""box""\n=1+1",,,\n'),
        ("plain.jsonl", LINES),
        ("windows.jsonl", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("array.json", "[" + LINES.replace("\n", ",\n", 1) + "]"),
    ],
)
def test_a_file_is_read_as_people_save_it_and_text_stays_text(name, text):
    assert loaded(name, text) == ROWS


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "text,code\nLate, again,7\n", "line 2: this row has 3 values"),
        ("a.csv", "text,code\nLate\n", "line 2: this row has 1 values"),
        ("a.csv", "text\nLate\nLate, again\n", "line 3.*in quotes"),
        ("a.csv", "text,text\na,b\n", "two columns are named 'text'"),
        ("a.csv", ",text\n0,a\n", "has no name"),
        ("a.csv", "Late,7\nEarly,8\n", "must name the columns"),
        ("a.csv", "a,b;c\nd,e;f\n", "separated by ',' or by ';'"),
        ("a.csv", 'text,code\n"Late,7\nEarly,8\n', "line 2: a quote"),
        ("a.csv", "text\ncafé\n".encode("cp1252"), "Save it as UTF-8"),
        ("a.csv", "text,code\n", "no examples"),
        ("a.jsonl", '{"a": 1}\n\n{"a": 2,}\n', "line 3: this is not JSON"),
        ("a.jsonl", '{"a": 1}\n{"a": 1, "a": 2}\n', "line 2: the field 'a' is given twice"),
        ("a.json", '{"examples": [1, 2]}', "one example or hold many"),
        ("a.json", "[" * 100_000, "line 1"),
        ("a.json", '{"name": "May", "examples": [{"a": 1}]}', "one example or hold many"),
        ("a.json", '{"text": {"0": "a"}, "code": {"0": 1}}', "one example or hold many"),
        ("a.csv", "# Exported, today\ntext,code\na,b\n", "line 1: this may be a title"),
        ("a.csv", "Tickets, May\n\ntext,code\na,b\n", "line 1: this may be a title"),
        ("a.xlsx", "", "Save them as"),
        ("a.csv", "text,size\na,1\nb,4\nTotal,5\n", "line 4: this looks like a row of totals"),
        ("a.csv", "id,text,size\n1,a,1\n2,b,4\nAverage:,,2.5\n", "line 4.*totals"),
        ("a.csv", "text;size\na;1,5\nb;4\nc;2\n;7,5\n", "line 5.*totals"),
        ("a.csv", "text,x,y\na,1,2\nb,4,2\nc,2,2\nGesamt,7,6\n", "line 5.*totals"),
        ("a.csv", "text,weight\n,kg\na,1\nb,4\n", "line 2: this looks like units"),
        ("a.csv", "About,Values\ntext,size\nToo late,1\nToo dear,4\n", "line 2.*second header"),
        ("a.csv", "text,weight\n(words),(kg)\na,1\nb,4\nTotal,5\n", "line 2.*units"),
        ("a.csv", "T-1,Late\nT-2,Early\n", "line 1: 'T-1'.*must name the columns"),
        ("a.csv", "Too late,slow\nToo dear,price\nNot here,slow\n", "line 1: 'slow'"),
        ("a.csv", "Who wrote it?,Ann\nWhere is it?,Rome\n", "line 1.*must name the columns"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_ambiguous_file_gets_a_message_that_names_the_cause(name, text, cause):
    with pytest.raises(ConfigError, match=f"{name}.*{cause}"):
        loaded(name, text)


@pytest.mark.parametrize(
    "text",
    [
        "text,spam\nBuy it now,spam\nSee you soon,ham\n",
        "word,kind\nrun,verb\ntotal,noun\n",
        "text,label\na,0\nb,1\nc,1\nd,2\n",
        "text,size\nLate,n/a\nEarly,4\nLost,5\n",
        "q1,2024 sales\nyes,10\nno,20\n",
        "Name,What went wrong?\nAnn,It broke.\nBo,It was late.\n",
    ],
)
def test_an_example_that_resembles_a_header_units_or_totals_is_kept(text):
    assert len(loaded("a.csv", text)) == text.count("\n") - 1


def test_a_missing_header_does_not_leave_every_example_the_defaults():
    class Note(BaseModel):
        text: str = ""

    with pytest.raises(ConfigError, match="line 1: no column is a field of Note"):
        loaded("a.csv", "Late\nEarly\n", Note)


@pytest.mark.parametrize(("score", "failures"), [(1e100, 0), (1.7e308, 150)])
def test_no_score_overflows_the_statistics(score, failures):
    variants = [Variant("up", lambda n, ctx: 1), Variant("down", lambda n, ctx: -1)]
    report = bench(variants, range(150), lambda n, sign: sign * score * (1 - n / 1000))
    down = report.variants["down"]
    assert sum(down.metric_failures.values()) == failures
    if failures:
        assert "A score must lie within" in report.notes[0]
    else:
        assert -2 * score < down.difference.low < down.difference.high < -score


def test_a_model_gives_csv_its_types():
    assert loaded("a.csv", "COUNT,Urgent?,order\n2,TRUE,007\n,no,\n", Row) == [
        Row(count=2, urgent=True, order="007"),
        Row(urgent=False, order=None),
    ]
    with pytest.raises(ConfigError, match=r"line 2: urgent: .*'perhaps'"):
        loaded("a.csv", "urgent,order\nperhaps,\n", Row)
    with pytest.raises(ConfigError, match="decimals or thousands"):
        loaded("a.csv", "count;urgent;order\n1.000;no;\n", Row)


def test_a_misspelt_column_does_not_leave_every_example_the_default():
    with pytest.raises(ConfigError, match="'cont' may stand for the field 'count'"):
        loaded("a.csv", "cont,urgent,order\n2,no,\n", Row)


def test_in_one_column_a_value_may_equal_the_header():
    assert loaded("a.csv", "word\na\nword\n") == [{"word": "a"}, {"word": "word"}]


@pytest.mark.parametrize("arguments", [(None,), ("a.csv", dict)])
def test_wrong_arguments_are_refused(arguments):
    Path("a.csv").write_text(COMMAS)
    with pytest.raises(ConfigError, match=", not "):
        load_examples(*arguments)


def test_an_example_has_one_id_from_any_kind_of_file():
    loaded("a.csv", COMMAS)
    variants = [Variant("a", lambda example, ctx: 1)]
    reports = [bench(variants, given, lambda e, o: o) for given in ("a.csv", Path("a.csv"), ROWS)]
    assert reports[0] == reports[1] == reports[2]
