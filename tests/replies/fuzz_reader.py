"""Coverage-guided fuzzing of the reader, starting from the labelled replies. Needs atheris.

python tests/replies/fuzz_reader.py -max_total_time=180
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["trueup"]):
    import trueup.replies.recover  # noqa: F401  (it loads on first use, too late to instrument)
    from trueup.errors import InvalidReply
    from trueup.replies import UNCHANGED, PartialReader, answer_text, read_reply
    from trueup.schema import target_for

from models import TYPES

OUTPUTS = {**TYPES, "any": Any, "str": str, "mapping": dict[str, int | str | None]}
TARGETS = [target_for(output) for output in OUTPUTS.values()]


def check(data):
    if not data:
        return
    target, text = TARGETS[data[0] % len(TARGETS)], data[1:].decode(errors="ignore")
    answer_text(text)
    reader = PartialReader(target)
    for start in range(0, len(text), 13):
        reader.feed(text[start : start + 13])
        if (shown := reader.snapshot()) is not UNCHANGED:
            json.dumps(shown)
    try:
        reading = read_reply(text, target)
    except InvalidReply as error:
        str(error).encode()  # it must be fit to send to the model
        return
    assert target.validate(reading.json) == reading.value
    if not reading.fixes and text.lstrip().startswith(("{", "[")):
        # The mark sends it the long way, which must agree with the proof that it is clean.
        assert read_reply(f"\ufeff{text}", target).value == reading.value


def main():
    with tempfile.TemporaryDirectory() as seeds:
        for path in Path(__file__).parent.glob("*.jsonl"):
            for case in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
                selector = bytes([list(OUTPUTS).index(case["type"])])
                Path(seeds, case["id"]).write_bytes(selector + case["reply"].encode())
        atheris.Setup([sys.argv[0], seeds, "-max_len=600", "-timeout=5", *sys.argv[1:]], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
