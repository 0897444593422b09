"""Count the recorded rejections by type, field and error. No model is called.

Pass a line of advice as lessons=[...] to have it in the first request, and save the repair.
"""

from __future__ import annotations

import argparse
from collections import Counter

from trueup.attempts import Problem
from trueup.cli import inputs
from trueup.cli.output import inert, one_line, print_json
from trueup.store import shelf

# By the problem's code, or by its start.
_ADVICE = {
    "missing": "Always include {field}.",
    "extra_forbidden": "Leave out {field}: give only the keys of the type.",
    "int_": "Write {field} as a whole number, in digits only.",
    "float_": "Write {field} as a plain number, with no unit or separator.",
    "decimal_parsing": "Write {field} as a plain number, with no unit or separator.",
    "bool_": "Write {field} as true or false.",
    "datetime_from": "Write {field} in ISO 8601, as YYYY-MM-DDThh:mm:ss.",
    "date_": "Write {field} as YYYY-MM-DD.",
    "string_type": "Write {field} as a string, in quotes.",
    "list_type": "Write {field} as a JSON array, even for one item.",
    "json_invalid": "Answer with one complete JSON value, and nothing else.",
    "empty": "Always give the answer itself, after any reasoning.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_cache_dir(parser, inputs.TEST_RECORDINGS)
    parser.add_argument("--json", action="store_true", help="print JSON lines")


def run(options: argparse.Namespace) -> int:
    store = inputs.existing_store(options.cache_dir)
    counts: Counter[tuple[str, str, str]] = Counter()
    messages: dict[tuple[str, str, str], Counter[str]] = {}
    for recording in shelf.readable(store):
        for exchange in recording.exchanges:
            for attempt in exchange.attempts:
                found = {(exchange.output, _field(p), p.code): p for p in attempt.problems}
                counts.update(found.keys())  # a reply counts once, however long its list
                for group, problem in found.items():
                    messages.setdefault(group, Counter())[problem.message] += 1
    for group, number in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        output, field, code = group
        advice = _advice(field, code, messages[group].most_common(1)[0][0])
        if options.json:
            row = {"count": number, "type": output, "field": field, "error": code}
            print_json({**row, "advice": advice})
        else:
            print(inert(f"{number:>4}  {output}  {field or '(reply)'}  {code}\n      {advice}"))
    if not counts and not options.json:
        print(f"No reply was rejected in {store}.")
    return 0


def _field(problem: Problem) -> str:
    """The path, with all items of a list as one."""
    steps = ("[]" if isinstance(step, int) else f".{step}" for step in problem.path)
    return one_line("".join(steps).removeprefix("."), 80)


def _advice(field: str, code: str, message: str) -> str:
    for start, advice in _ADVICE.items():
        if code == start or (start.endswith(("_", "_from")) and code.startswith(start)):
            return advice.format(field=f"`{field}`" if field else "the answer")
    rule = one_line(message.removeprefix("Value error, "), 300).rstrip(".")
    if field and rule.startswith(("Input should", "String should", "List should")):
        return f"`{field}` must{rule.partition(' should')[2]}."
    return f"Avoid this error{f' in `{field}`' if field else ''}: {rule}."
