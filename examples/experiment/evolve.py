"""Have SmolLM2-360M rewrite its own instruction, from 8 messages, and score it on the other 12."""

import textwrap

from tickets import FILE, asking, caller, metric

from trueup.evals import evolve_prompt, load_examples

# So small a model needs a shorter request than the default one.
REFLECTION = """\
{{failures}}
These answers were wrong. They came from this instruction:
{{template}}
Write a better instruction in two sentences. Say how to choose category, urgent and order_id."""


def task(instruction, example):
    return asking(instruction)(example)


examples = load_examples(FILE)
evolution = evolve_prompt(
    "Classify this support message.",
    examples[:8],
    examples[8:],
    task,
    metric,
    caller,
    max_metric_calls=70,
    max_rounds=6,
    prompt=REFLECTION,
    max_tokens=120,
)
for candidate in evolution.candidates:
    line = f"train {candidate.train_score:.2f}  val {candidate.val_score:.2f}"
    if gain := candidate.gain:
        verdict = "within noise" if gain.within_noise else "beyond noise"
        line += f"  {gain.mean:+.2f} [{gain.low:+.2f}, {gain.high:+.2f}] {verdict}"
    print(line)
    print(textwrap.fill(repr(candidate.template), 96, initial_indent="  ", subsequent_indent="  "))
for rejection in evolution.rejected:
    print(f"rejected ({rejection.kind})  {rejection.reason.split('.')[0]}")
usage = evolution.usage
print(f"{evolution.metric_calls} metric calls, stopped by {evolution.stopped}")
print(f"{usage.requests} requests sent, {usage.saved.requests} replayed")
