"""Run a coding agent for one step, and print the result as one line of JSON.

  trueup agent "Is PR 42 ready?" -t Read -t 'Bash(gh pr view:*)' -s verdict.schema.json
  trueup agent "Now fix it" -t Read,Edit --continue --timeout 10m

Exit status: 2 bad input, 3 no valid answer, 4 truncated, 5 refused, 6 provider error,
7 budget, 8 no recording under replay, 9 damaged recording, 10 incomplete, 11 task failed,
12 permission denied, 13 max turns, 14 timeout, 15 crashed, 16 CLI missing, 17 CLI version,
18 unknown session, 19 outcome unknown, 20 already done, 130 cancelled.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import sys
from pathlib import Path
from typing import Any

from trueup import credentials
from trueup.agents import AgentEvent, Cancel, Session, agent, cli_invoker, pi_invoker
from trueup.bounded import read_bounded
from trueup.calls.modes import MODES
from trueup.cli import inputs
from trueup.cli.output import as_data, inert, one_line, print_json, report
from trueup.errors import ConfigError
from trueup.result import Failed, Result
from trueup.schema import Target, target_for
from trueup.settings import load_settings

_OPTIONS = {"system", "cwd", "project", "timeout", "max_turns", "max_repairs", "budget"}
_OPTIONS |= {"mode", "reads", "once"}
_TOOL = re.compile(r"(?:\(.*?\)(?=\s*(?:,|$))|[^,])+")  # commas part tools, but not in a pattern


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_prompt(parser)
    inputs.add_output(parser)
    add = parser.add_argument
    add(
        "-t",
        "--tools",
        action="append",
        default=[],
        metavar="TOOLS",
        help="those allowed, with commas between (default: none)",
    )
    add("--agent", choices=("claude", "pi"), default="claude", help="the CLI (default: claude)")
    add("--bin", metavar="PATH", help="the agent's program (default: found on PATH)")
    add("--pi-version", metavar="X.Y.Z", help="the exact version of Pi to accept")
    add("-m", "--model", help="default: the CLI's own")
    inputs.add_attach(parser)
    add("--system", metavar="TEXT", help="added to the agent's own system prompt")
    add("--cwd", metavar="DIR", help="the agent's folder (default: this one)")
    add("--env", action="append", default=[], metavar="NAME[=VALUE]", help="pass a credential on")
    add("--mcp", metavar="FILE", help='JSON with "mcpServers"; allow their tools with -t mcp__NAME')
    add("--project", action="store_true", help="load the folder's instructions and skills")
    start = parser.add_mutually_exclusive_group().add_argument
    start("-r", "--resume", metavar="SESSION", help="an id, a result's session, or a file of one")
    start("-c", "--continue", dest="latest", action="store_true", help="the folder's last session")
    add("--fork", action="store_true", help="branch off the session that is resumed")
    add("--export-session", type=Path, metavar="FILE", help="write it with its transcript")
    add("--timeout", type=inputs.duration, metavar="TIME", help="default: 1h")
    add("--max-turns", type=int, metavar="N", help="model replies before the first answer")
    add("--max-repairs", type=int, metavar="N", help="rejected replies sent back (default: 2)")
    add("--budget", type=float, metavar="USD", help="the most to spend on this step")
    inputs.add_cache_dir(parser, "nothing is recorded")
    add("--mode", choices=MODES, help="default: TRUEUP_MODE, else auto")
    add("--reads", action="append", metavar="GLOB", help="files that the answer depends on")
    add("--once", metavar="KEY", help="run at most once under this key")
    add("-v", "--verbose", action="store_true", help="show progress on standard error")


def run(options: argparse.Namespace) -> int:
    target = None
    try:
        if options.schema is not None:
            target = target_for(inputs.load_output(options.schema))
        result = _step(options, target)
    except ConfigError as error:
        result = Failed(error)
    print_json(_as_json(result, target))
    if options.export_session and result.session:
        try:
            options.export_session.write_text(result.session.export())
        except OSError as error:
            raise ConfigError(
                f"Cannot write {options.export_session}: {error.strerror}."
            ) from error
    return 0 if result.ok else report(result.error)


def _step(options: argparse.Namespace, target: Target[Any] | None) -> Result[Any]:
    prompt = [*inputs.read_prompt(options.prompt), *options.attach]
    given: dict[str, Any] = {name: vars(options)[name] for name in _OPTIONS}
    given |= {
        "output": target,
        "invoker": _invoker(options),
        "tools": [tool for text in options.tools for tool in _TOOL.findall(text)],
        "mcp": options.mcp and _servers(options.mcp),
        "session": _session(options),
        "store": options.cache_dir or load_settings().address,
        "on_event": _show if options.verbose else None,
        "cancel": Cancel(),
    }

    def stop(number: int, frame: object) -> None:
        given["cancel"].cancel()
        signal.signal(number, signal.default_int_handler)  # a second one does not wait

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    result: Result[Any] = agent(prompt, **given)
    return result


def _invoker(options: argparse.Namespace) -> Any:
    env = {}
    for text in options.env:
        name, has_value, value = text.partition("=")
        if not has_value and name not in os.environ:
            raise ConfigError(f"--env {name}: that variable is not set.")
        env[name] = value if has_value else os.environ[name]
    program = options.bin or options.agent
    if options.agent == "claude":
        return cli_invoker(program, options.model, env)
    version = {"version": options.pi_version} if options.pi_version else {}
    return pi_invoker(program, model=options.model, env=env, **version)


def _session(options: argparse.Namespace) -> Session | None:
    given = options.resume
    if given is None:
        session = Session.latest() if options.latest else None
    elif given.startswith("{"):
        session = Session.from_json(given)
    else:
        session = Session.from_json(_read(given)) if os.path.isfile(given) else Session(given)
    if options.fork and session is None:
        raise ConfigError("--fork needs --resume or --continue.")
    return session.fork() if session and options.fork else session


def _servers(file: str) -> Any:
    data = _read(file)
    return data.get("mcpServers", data) if isinstance(data, dict) else data


def _read(file: str) -> Any:
    try:
        return json.loads(read_bounded(file, inputs.MAX_INPUT))
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {file} as JSON: {error}") from error


def _as_json(result: Result[Any], target: Target[Any] | None) -> dict[str, Any]:
    def data(value: object) -> object:
        return value if target is None or value is None else as_data(target, value)

    return {
        "ok": result.ok,
        "value": data(result.value),
        **result.summary(),
        "tool_counts": dict(result.tool_counts),
        "denials": [denial._asdict() for denial in result.denials],
        "session": result.session and result.session.as_dict(),
        "salvage": data(result.salvage),
    }


def _show(event: AgentEvent) -> None:
    print(inert(one_line(credentials.scrub(str(event)), 160)), file=sys.stderr, flush=True)
