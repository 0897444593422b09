"""Measure every feature of trueup beside its best peer, and print one table.

    make bench                                     all of it
    make bench ARGS="calls cli --only replay"      some parts, and of calls some rows
    make bench ARGS="--update docs/benchmarks.md"  and put the table in that page

Exits with 1 if trueup failed or gave a wrong result. A missed target is only reported.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import random
import re
import resource
import signal
import sys
import tempfile
import time
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from lab import HERE, SIZES, TOOLS, Lab
from table import Row, aligned, markdown

PARTS = ("calls", "cli", "workflow", "events", "agent", "grid", "report", "fleet", "growth")
TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- /table -->)", re.DOTALL)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    add("--only", default="", metavar="REGEX", help="of calls, the work whose name matches")
    add("--size", choices=SIZES, default="usual", help="quick only shows that it all runs")
    add("--seed", type=int, default=random.randrange(10_000), help="of the fresh inputs")
    add("--peers", type=Path, default=TOOLS / "peers", help="their virtual environment")
    add("--alone", action="store_true", help="run no peer")
    add("--dir", help="a folder on the disk to measure (default: the temporary folder)")
    add("--json", type=Path, default=TOOLS / "bench.json", metavar="FILE", help="every figure")
    add("--markdown", action="store_true", help="print the table as Markdown")
    add("--update", type=Path, metavar="PAGE", help="replace the table in this Markdown page")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"{min(unknown)} is no part. Choose from {', '.join(PARTS)}.")
    if options.update and not TABLE.search(options.update.read_text()):
        parser.error(f"{options.update} has no <!-- table --> and <!-- /table --> lines.")
    return options


def measure(lab: Lab, parts: list[str]) -> list[Row]:
    rows = []
    for part in parts:
        began = time.monotonic()
        try:
            for row in import_module(f"parts.{part}").rows(lab):
                rows.append(row)
                print(" ", *row.cells(), sep="  ", file=sys.stderr, flush=True)
        except Exception as error:  # the other parts' figures are still worth having
            rows.append(Row(part, "failed", note=repr(error)))
        print(f"{part} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return rows


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the children are ended too
    sys.path.append(str(HERE.parent / "tests"))  # for the agent CLIs, their stub and the browser
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    most = 10_000 if hard == resource.RLIM_INFINITY else min(hard, 10_000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))  # for 1,000 calls in flight
    with tempfile.TemporaryDirectory(dir=options.dir) as scratch:
        peers = None if options.alone else options.peers.absolute()
        lab = Lab(peers, Path(scratch).absolute(), options.size, options.seed, options.only)
        with lab.stub():
            rows = measure(lab, options.parts or list(PARTS))
    machine = (
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}"
    )
    facts = {"machine": machine, "size": lab.size, "seed": lab.seed, "versions": lab.versions}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps({**facts, "rows": list(map(asdict, rows))}, indent=1))
    versions = ", ".join(map(" ".join, sorted(lab.versions.items()))) or "none"
    caption = f"{machine}, `--size {lab.size} --seed {lab.seed}`. Peers: {versions}."
    page = f"{markdown(rows)}\n\n{caption}\n"
    print(page if options.markdown else f"{aligned(rows)}\n\n{caption}")
    if options.update:
        options.update.write_text(TABLE.sub(lambda _: page, options.update.read_text()))
    return int(any(row.verdict == "failed" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
