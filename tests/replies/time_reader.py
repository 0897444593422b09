"""Prints the reader's CPU time for the table in docs/reader.md."""

import json
import time
import timeit
from functools import partial

from pydantic import create_model

from trueup.replies import PartialReader, read_reply
from trueup.schema import target_for

Person = create_model("Person", name=(str, ...), age=(int, ...), city=(str, ...))
Origin = create_model("Origin", city=(str, ...), postcode=(str, ...))
FIELDS = {"id": int, "name": str, "price": float, "note": str, "tags": list[str], "origin": Origin}
Item = create_model("Item", **{name: (kind, ...) for name, kind in FIELDS.items()})
Catalog = create_model("Catalog", title=(str, ...), year=(int, ...), items=(list[Item], ...))
NOTE = "A plain sentence that pads this record to a realistic size."


def report(name, function, *arguments):
    timer = timeit.Timer(partial(function, *arguments), timer=time.process_time)
    number, _ = timer.autorange()
    print(f"{name:32}{min(timer.repeat(3, number)) / number * 1e6:10,.1f} µs")


def stream(text, target, size):
    reader = PartialReader(target)
    for start in range(0, len(text), size):
        reader.feed(text[start : start + size])
        reader.snapshot()


def main():
    place, tags = {"city": "Lisbon", "postcode": "1100-148"}, ["alpha", "beta", "gamma"]
    rows = [(n, f"Item {n:04d}", n + 0.25, NOTE, tags, place) for n in range(200)]
    items = [dict(zip(FIELDS, row, strict=True)) for row in rows]
    large = json.dumps({"title": "Stock", "year": 2020, "items": items}, separators=(",", ":"))
    small, catalog = '{"name":"Ada","age":36,"city":"London"}', target_for(Catalog)
    for name, text, target in (("small", small, target_for(Person)), ("large", large, catalog)):
        report(f"{name}, validation alone", target.validate, text)
        report(f"{name}, clean", read_reply, text, target)
    report("large, after prose", read_reply, f"Here it is: {large}", catalog)
    report("large, broken syntax", read_reply, large[:-1] + ",}", catalog)
    for size in (1500, 300, 4):
        report(f"large, in pieces of {size}", stream, large, catalog, size)


if __name__ == "__main__":
    main()
