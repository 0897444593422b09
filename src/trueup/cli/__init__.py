"""The ``trueup`` command. Each command is a module with ``add_arguments`` and ``run``."""

from __future__ import annotations

import argparse
import gc as collector  # importing the command gc rebinds that name in this package
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

COMMANDS = {
    "call": "make one validated call, and print the value as JSON",
    "agent": "run a coding agent for one step, and print the result as JSON",
    "cache": "list, show, verify, prune or copy recordings",
    "lessons": "count the recorded rejections, with advice for each",
    "init": "start a workflow project in this folder",
    "run": "run a workflow",
    "resume": "carry on a pending, failed or killed run",
    "plan": "forecast which calls of a workflow replay and which are new",
    "explain": "say why a node or item would make a new request",
    "runs": "list the runs, or show one",
    "approve": "answer a run's checkpoint",
    "resolve": "settle work whose outcome is unknown",
    "diff": "compare the results and cost of two runs",
    "report": "write one HTML page on what a run, recordings or a log cost",
    "trace": "list each attempt and call of a run",
    "describe": "describe a workflow or a run in Markdown",
    "profile": "print a workflow or a run as JSON",
    "gc": "remove stored data that no kept run uses",
    "bench": "compare the variants of an experiment",
    "dispatch": "append an event to the log",
    "watch": "turn a polled command's output into events",
    "consume": "run a consumer on the log",
    "events": "print or follow the log",
    "status": "show each consumer's lag and failures",
    "redrive": "send a failed event round again",
    "archive": "move finished threads out of the log",
    "daemon": "serve the log on a Unix socket and HTTP",
    "check": "find faults in workflows and consumer files",
    "graph": "draw a workflow, a run or some consumers",
    "doctor": "show which keys, extras, agent CLIs and folders are usable",
    "brief": "print the one-page guide for coding agents",
    "docs": "list the manual's pages, or print one",
}


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = _program_parser() if arguments is None else build_parser(arguments[:1])
    options = _parse(parser, arguments)
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        from trueup.cli.output import report
        from trueup.errors import TrueupError

        if not isinstance(error, TrueupError):
            raise
        return report(error)
    return status


def build_parser(loaded: Sequence[str]) -> argparse.ArgumentParser:
    """Only the commands in ``loaded`` get their arguments, so each starts without the others."""
    parser = argparse.ArgumentParser(
        prog="trueup",
        description="Typed, repaired and replayable calls to models. Start with `trueup brief`.",
        formatter_class=_formatter,
    )
    parser.add_argument("--version", action="version", version=_version(loaded))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    # Even an empty parser takes time, and the list of commands is printed only if none is named.
    for name in [name for name in COMMANDS if name in loaded] or COMMANDS:
        command = commands.add_parser(name, help=COMMANDS[name], formatter_class=_formatter)
        if name in loaded:
            module = import_module(f"trueup.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run, refuse=command.error)
    return parser


def _parse(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> argparse.Namespace:
    if not (sys.argv[1:] if arguments is None else arguments):
        parser.exit(2, parser.format_help())
    options, rest = parser.parse_known_args(arguments)
    if rest == ["-"] and "prompt" in options:  # argparse takes a prompt's parts only side by side
        options.prompt = [*options.prompt, "-"]
    elif rest:  # with the command's own usage, where argparse would show the program's
        options.refuse(f"unrecognized arguments: {' '.join(rest)}")
    return options


def _program_parser() -> argparse.ArgumentParser:
    """What a command imports lasts until the exit, so the collector is spared looking at it."""
    collector.disable()
    parser = build_parser(sys.argv[1:2])
    collector.freeze()
    collector.enable()
    return parser


def _formatter(prog: str) -> argparse.HelpFormatter:
    """Left to find the width itself, argparse imports shutil, even if it prints no help."""
    columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
    return argparse.RawDescriptionHelpFormatter(prog, width=min(columns or 100, 100) - 2)


def _version(asked: Sequence[str]) -> str:
    if not asked or not asked[0].startswith("--v"):
        return ""
    from importlib.metadata import version

    return f"trueup {version('trueup')}"
