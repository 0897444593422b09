"""CPU of one whole ``trueup call`` process, beside ``llm --schema`` and a script on BAML.

All take the type from a file, ask once without streaming, record nothing, and print the value.
"""

import json
from functools import partial

from calls import baml
from calls.setup import Setup, define
from lab import TRUEUP, check

from parts.calls import served

SCRIPT = "from {}.sync_client import b; import sys; print(b.Get(sys.argv[1]).model_dump_json())"


def trueup_call(lab, shape, url, folder):
    model = ["--model", f"openai/{shape.model}", "--base-url", url]
    return [TRUEUP, "call", *model, "--schema", "schema.json"], {}


def llm(lab, shape, url, folder):
    model = {"model_id": "m", "model_name": shape.model, "api_base": url, "supports_schema": True}
    (folder / "extra-openai-models.yaml").write_text(json.dumps([model]))
    options = ["--model", "m", "--schema", "schema.json", "--no-stream", "--no-log"]
    return [lab.python("llm").with_name("llm"), *options], {"LLM_USER_PATH": str(folder)}


def baml_script(lab, shape, url, folder):
    script = SCRIPT.format(baml.generate(lab, shape.classes))
    return [lab.python(baml.PACKAGES), "-c", script], {"STUB_URL": url, "STUB_MODEL": shape.model}


def measure(lab, prepare, shape, folder):
    setup = Setup("start", shape.model, None, lab.port, str(folder))
    command, env = prepare(lab, shape, setup.base_url, folder)
    with lab.requests(1):
        timed = lab.run([*command, shape.prompt], env=env, cwd=folder)
    check(json.loads(timed.output), shape.value)
    return {"ms": timed.ms}


def rows(lab):
    commands = {"trueup": trueup_call, "llm": llm, "BAML script": baml_script}
    for name in "small", "40 KB", "non-ASCII":
        shape, folder = served(lab, name), lab.folder()
        (folder / "schema.json").write_text(json.dumps(define(shape.classes).model_json_schema()))
        contestants = {n: partial(measure, lab, c, shape, folder) for n, c in commands.items()}
        race = lab.race(contestants, 9, warm_up=True)
        yield race.row(f"`trueup call`, {name}", 2)
        yield race.row(f"`trueup call`, {name}, beside llm", 2, against=["llm"])
