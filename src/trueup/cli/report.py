"""Write one HTML page that says why something cost what it did. It needs no server or network.

trueup report                       the last run; no code of the project is imported
trueup report RUN -o run.html
trueup report RUN last              two runs compared
trueup report flow.py               that workflow's last run, from its own stores
trueup report tests/recordings      a folder of recordings
trueup report postgresql://HOST/DB  the recordings in a shared store; --store gives its last run
trueup report events.jsonl          an event log

The page holds prompts and replies, so share it only with those who may read them.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from trueup.cli import inputs, logs, subjects, workflows
from trueup.cli.output import inert
from trueup.errors import ConfigError, StoreError
from trueup.flow.run import run_ids
from trueup.report.folders import report_recordings
from trueup.report.logs import report_log
from trueup.report.runs import report_run, report_runs
from trueup.settings import load_settings, state_folder
from trueup.store.address import open_store
from trueup.store.files import FileStore, is_url
from trueup.store.protocol import Store

_LOGS = ("unix:", "http://", "https://")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("subject", nargs="*", metavar="FLOW|RUN|FOLDER|LOG", help=subjects.HELP)
    add(
        "-o",
        "--output",
        default="report.html",
        metavar="FILE",
        help="default: report.html; - for standard output",
    )
    add("-d", "--cache-dir", metavar="DIR|URL", help="also look for recordings here")
    workflows.add_store(parser)


def run(options: argparse.Namespace) -> int:
    output = Path(options.output)
    if output.is_file() and output.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"{output} exists, and is no .html file. Give --output another name.")
    stores: list[Store] = [inputs.existing_store(options.cache_dir)] if options.cache_dir else []
    page = _page(options.subject, stores, options.store)
    if options.output == "-":
        sys.stdout.write(inert(page))
        return 0
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, "utf-8", newline="\n")
    except OSError as error:
        raise StoreError(f"Cannot write {output}: {error.strerror}.") from error
    print(inert(str(output)))
    return 0


def _page(words: list[str], stores: list[Store], url: str | None) -> str:
    if len(words) == 1 and _is_store(words[0]):
        return report_recordings(open_store(words[0]))
    places = [word for word in words if not _is_store(word) and _is_place(word)]
    if places and len(words) > 1:
        raise ConfigError(f"Name {places[0]} alone: only runs can be compared.")
    if places and os.path.isdir(places[0]):
        return report_recordings(FileStore(places[0]))
    if places:
        log = logs.log_of(argparse.Namespace(log=places[0]), must_exist=True)
        is_file = os.path.isfile(places[0])
        settings = load_settings(Path(places[0]).parent if is_file else None)
        folder = settings.recordings or state_folder(settings.root) / "recordings"
        return report_log(log, [*stores, FileStore(folder)])
    if not words and not run_ids(state := workflows.state_at(url)):
        raise ConfigError(f"There are no runs in {state.store}. {_other_subjects()}")
    dag, runs = subjects.find([*words, *filter(None, [url])], most=2, needs_run=True)
    if dag and dag.caller and dag.caller.store is not None:
        stores = [*stores, dag.caller.store]
    return report_run(runs[0], stores) if len(runs) == 1 else report_runs(runs[0], runs[1], stores)


def _other_subjects() -> str:
    found = [*filter(os.path.isfile, ["events.jsonl"]), *inputs.usual_folders()]
    if found:
        return f"Try {' or '.join(f'`trueup report {place}`' for place in found)}."
    return "Start one with `trueup run`, or name a folder of recordings or an event log."


def _is_store(word: str) -> bool:
    return is_url(word) and not word.startswith(_LOGS)


def _is_place(word: str) -> bool:
    """Whether it names a folder or a log, and not a workflow or a run."""
    if word.startswith(_LOGS):
        return True
    if subjects.is_flow(word) or subjects.is_run(word):
        return False
    if not os.path.exists(word):
        raise ConfigError(
            f"{word} is no run, folder of recordings or event log. See `trueup runs`."
        )
    return True
