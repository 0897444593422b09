"""Keeps evolution honest: no example in both sets, and no example's text in a prompt."""

from __future__ import annotations

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from trueup.errors import ConfigError
from trueup.evals.examples import Example
from trueup.prompts.template import slots_of

RUN = 6  # so many words in a row are a copy
SHORTEST = 3  # so are so many, if they are a whole value that no other example has
# In scripts that have no spaces, each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")


def refuse_overlap(template: str, train: Sequence[Example], val: Sequence[Example]) -> None:
    """Examples are the same if the template's slots are, whatever their ids, case and spacing."""
    slots = slots_of(template)

    def essence(data: Any) -> str:
        if isinstance(data, dict):
            shown = slots if slots and slots <= data.keys() else data.keys() - {"id"} or {"id"}
            data = {name: data.get(name) for name in shown}
        return json.dumps(_levelled(data), sort_keys=True)

    trained = {essence(example.data): number for number, example in enumerate(train, 1)}
    for number, example in enumerate(val, 1):
        if twin := trained.get(essence(example.data)):
            raise ConfigError(
                f"Number {number} of val is also number {twin} of train, so its score would "
                "flatter the prompt. Keep each example in one set."
            )


class Copies:
    """Finds examples' text in a prompt. What the first template already says is no copy."""

    def __init__(self, template: str, examples: Sequence[Example]) -> None:
        texts = [set(map(_words, _texts(example.data))) for example in examples]
        owners = Counter(words for own in texts for words in own)
        self._runs = {
            run: example.id
            for example, own in zip(examples, texts, strict=True)
            for words in own
            if len(words) >= RUN or (len(words) >= SHORTEST and owners[words] == 1)
            for run in _runs(words, min(RUN, len(words)))
        }
        for run in _all_runs(template):
            self._runs.pop(run, None)

    def source(self, prompt: str) -> str | None:
        """The id of an example that it copies from."""
        return next((self._runs[run] for run in _all_runs(prompt) if run in self._runs), None)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _levelled(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _levelled(value) for name, value in data.items()}
    if isinstance(data, list):
        return list(map(_levelled, data))
    return " ".join(_folded(data).split()) if isinstance(data, str) else data


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(_folded(text)))


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _texts(part)


def _runs(words: tuple[str, ...], size: int) -> Iterator[tuple[str, ...]]:
    return (words[start : start + size] for start in range(len(words) - size + 1))


def _all_runs(text: str) -> Iterator[tuple[str, ...]]:
    words = _words(text)
    return (run for size in range(SHORTEST, RUN + 1) for run in _runs(words, size))
