"""Remove old runs from .trueup/, with the results and recordings there that no kept run uses.

Runs that are not over, receipts, written files and a cache_dir of your own are never touched.
On a shared store, recordings are left to `trueup cache prune`. Only --yes removes anything.
"""

from __future__ import annotations

import argparse

from trueup.cli import workflows
from trueup.cli.output import counted, print_json
from trueup.flow.cleanup import KEEP, sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--keep", type=int, default=KEEP, metavar="N", help=f"of each workflow (default: {KEEP})")
    add("--yes", action="store_true", help="remove; without it, only count")
    workflows.add_state(parser)


def run(options: argparse.Namespace) -> int:
    swept = sweep(workflows.load_state(options), options.keep, dry=not options.yes)
    counts = {"run": len(swept.runs), "result": swept.results, "recording": swept.recordings}
    what = f"{', '.join(counted(n, noun) for noun, n in counts.items())} ({swept.size:,} bytes)"
    if options.json:
        print_json({**swept._asdict(), "removed": options.yes})
    elif not swept.size:
        print("Nothing to remove.")
    else:
        print(f"Removed {what}." if options.yes else f"Would remove {what}. Add --yes to remove.")
    return 0
