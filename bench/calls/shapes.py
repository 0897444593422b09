"""The inputs of calls: fixed ones that the targets name, and fresh ones drawn from a seed."""

from __future__ import annotations

import json
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import stub

Classes = dict[str, dict[str, str]]  # the last is the output, and no two shapes' are named alike

PERSON = {"Person": {"name": "str", "age": "int", "city": "str"}}
CATALOG = {
    "Origin": {"city": "str", "postcode": "str"},
    "Item": {
        "id": "int",
        "name": "str",
        "price": "float",
        "note": "str",
        "tags": "list[str]",
        "origin": "Origin",
    },
    "Catalog": {"title": "str", "year": "int", "items": "list[Item]"},
}
LATIN = "abcdefghijklmnopqrstuvwxyz"
SCRIPTS = [range(0x430, 0x450), range(0x3B1, 0x3C9), range(0x4E00, 0x5E00), range(0x1F600, 0x1F640)]


class Shape(NamedTuple):
    classes: Classes
    value: dict[str, Any]  # what the model answers
    model: str = ""  # has the stub give that answer; without it, the stub must be told the value
    prompt: str = "Describe the record."
    history: tuple[dict[str, str], ...] = ()


def fixed(model: str) -> Callable[[random.Random], Shape]:
    options = stub.parse_options(model)
    value = json.loads(stub.reply_text(options, valid=True))
    return lambda _: Shape(CATALOG if options.items else PERSON, value, model)


def words(dice: random.Random, count: int, letters: Any = LATIN) -> str:
    return " ".join("".join(dice.choices(letters, k=dice.randint(2, 9))) for _ in range(count))


def fields(dice: random.Random, count: int) -> tuple[dict[str, str], dict[str, Any]]:
    """Annotations of several kinds, and a value for each."""
    annotations, values = {}, {}
    for number in range(count):
        choices = [f"{word}_{place}" for place, word in enumerate(words(dice, 3).split())]
        kinds = {
            "str": words(dice, dice.randint(1, 6)),
            "int": dice.randint(-999, 99_999),
            "float": dice.randint(0, 9999) / 8,
            "bool": dice.random() < 0.5,
            "str | None": dice.choice([None, words(dice, 2)]),
            "list[int]": dice.sample(range(1000), dice.randint(0, 5)),
            f"Literal{json.dumps(choices)}": dice.choice(choices),
        }
        name = f"{words(dice, 1)}_{number}"
        annotations[name], values[name] = dice.choice(list(kinds.items()))
    return annotations, values


def wide(dice: random.Random) -> Shape:
    annotations, value = fields(dice, 120)
    return Shape({"Wide": annotations}, value)


def union(dice: random.Random) -> Shape:
    """Four levels of three tagged branches, each of which holds a list of the level below."""
    classes: Classes = {}
    samples: list[dict[str, dict[str, Any]]] = []
    below = ""
    for level in range(4):
        samples.append({})
        for name in (f"Level{level}{branch}" for branch in "ABC"):
            annotations, samples[level][name] = fields(dice, 3)
            classes[name] = {"kind": f'Literal["{name}"]', **annotations}
            classes[name] |= {"parts": below} if below else {}
        below = f"list[{' | '.join(samples[level])}]"

    def grow(level: int) -> list[dict[str, Any]]:
        return [
            {"kind": name, **sample, **({"parts": grow(level - 1)} if level else {})}
            for name, sample in dice.choices(list(samples[level].items()), k=2)
        ]

    classes["Tree"] = {"title": "str", "parts": below}
    return Shape(classes, {"title": words(dice, 3), "parts": grow(3)})


def foreign(dice: random.Random) -> Shape:
    """Text in four scripts, with the quotes and line breaks that JSON escapes."""

    def text(count: int) -> str:
        letters = list(map(chr, dice.choice(SCRIPTS)))
        return '{} "{}"\n{}'.format(*(words(dice, size, letters) for size in (count, 2, 3)))

    passages = [{"speaker": words(dice, 1), "text": text(25)} for _ in range(40)]
    classes = {
        "Passage": {"speaker": "str", "text": "str"},
        "Transcript": {"title": "str", "passages": "list[Passage]"},
    }
    return Shape(classes, {"title": text(3), "passages": passages}, prompt=text(300))


def record(dice: random.Random, name: str = "Record") -> Shape:
    annotations, value = fields(dice, 12)
    return Shape({name: annotations}, value)


def long_prompt(dice: random.Random) -> Shape:
    return record(dice, "Summary")._replace(prompt="\n".join(words(dice, 15) for _ in range(1000)))


def history(dice: random.Random) -> Shape:
    roles = ("user", "assistant") * 30
    turns = ({"role": role, "content": words(dice, dice.randint(10, 90))} for role in roles)
    return record(dice, "Outcome")._replace(history=tuple(turns))


SHAPES = {
    "small": fixed("small"),
    "4 KB": fixed("items20"),
    "12 KB": fixed("items60"),
    "40 KB": fixed("large"),
    "120 fields": wide,
    "deep union": union,
    "non-ASCII": foreign,
    "12 fields": record,
    "100 KB prompt": long_prompt,
    "60 turns": history,
}


def draw(name: str, seed: int) -> Shape:
    return SHAPES[name](random.Random(f"{name} {seed}"))
