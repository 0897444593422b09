"""Run a consumer: answer each matching event with a done or a failed reply.

  trueup consume --config reviewer.yaml            follow the log
  trueup consume --config reviewer.yaml --once     answer what is there, and exit
  trueup consume --config reviewer.yaml --dry-run  print the prompts; run and write nothing
  trueup consume --config reviewer.yaml --nats URL share the work with other processes of a site

A consumer file (all its keys are in `trueup docs consumers`):

  source: {types: [doc.received], filter: '.payload.size < 100000'}
  uniform: {prompt: "Classify {{.payload.path}}", attach: [.payload.path]}
  run: {model: openai/gpt-5}   # or {agent: claude, tools: [Read]}, or {command: [./step.sh]}
  output: {schema: {type: object, required: [kind]}}
  lifecycle: {done: doc.classified, failed: doc.classify.failed}

With --once, the exit status is 1 if an event failed.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from trueup.cli import logs
from trueup.cli.output import counted, inert
from trueup.errors import ConfigError
from trueup.events.briefs import prepare
from trueup.events.consumer_file import ConsumerFile, load
from trueup.events.errors import StepFailed
from trueup.events.file_step import step_for
from trueup.events.inbox import Inbox
from trueup.events.journal import Journal
from trueup.events.outcomes import obstacle
from trueup.events.runner import consume

if TYPE_CHECKING:
    from trueup.events.envelope import Event
    from trueup.events.protocol import Log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    file = "the consumer file"
    add("-c", "--config", action="append", type=Path, required=True, metavar="FILE", help=file)
    add("--once", action="store_true", help="exit when no matching event is left")
    add("--flush", action="store_true", help="with --once, also close open joins and windows")
    add("--dry-run", action="store_true", help="print the prompt of each pending event")
    add("--nats", metavar="URL", help="share the work through the site's nats-server")
    add("--move-here", action="store_true", help="in a mesh, take it over from its home")
    logs.add_log(parser)


def run(options: argparse.Namespace) -> int:
    if options.flush and not (options.once or options.dry_run):
        raise ConfigError("--flush goes with --once.")
    if len(options.config) > 1:
        raise ConfigError("Give one --config. Each consumer has a `trueup consume` of its own.")
    file = load(options.config[0])
    if options.dry_run:
        return _dry_run(file, logs.log_of(options, must_exist=True), options.flush)
    name, step, log = file.spec.name, step_for(file), logs.log_of(options)

    def report(event: Event) -> None:
        verdict, width = ("failed", 400) if event.error else ("done", 80)
        logs.say(f"{name}: {verdict} {event.id} {event.type} {logs.gist(event, width)}")

    stop = logs.stop_on_signals()
    once = options.once
    how = {"once": once, "move": options.move_here, "stop": stop, "on_outcome": report}
    if options.nats is None:
        tally = consume(log, file.spec, step, flush=options.flush, **how)
    else:
        from trueup.events.mesh.sharing import share

        tally = share(log, file.spec, step, options.nats, **how)
    waiting = f", {tally.waiting} waiting in open groups (see --flush)" if tally.waiting else ""
    logs.say(f"{name}: {tally.done} done, {tally.failed} failed{waiting}")
    if not once:
        return 0
    return 130 if stop.is_set() else int(tally.failed > 0)


def _dry_run(file: ConsumerFile, log: Log, flush: bool) -> int:
    pending = failures = 0
    with Journal(log) as journal:
        inbox = Inbox(journal, file.spec.subscription, report=True)
        for job in inbox.owed(flush):
            pending += 1
            print(inert(f"--- {job.event.type} {job.event.id}"))
            try:
                used = journal.totals([job.thread]).get(job.thread, (0, 0.0))
                if error := obstacle(file.spec, job, *used):
                    raise error
                brief = prepare(file, job, journal)
            except StepFailed as error:
                failures += 1
                print(inert(f"would fail: {error.kind}: {error}"))
                continue
            notes = [("system", brief.system), ("output", brief.file)]
            notes += [("attach", path) for path in brief.attached]
            print(inert("".join(f"({what}: {value})\n" for what, value in notes if value)), end="")
            print(inert(brief.prompt.removesuffix("\n")))
    waiting = (
        f", and {len(inbox.unfinished)} in open groups (see --flush)" if inbox.unfinished else ""
    )
    logs.say(f"{file.spec.name}: {counted(pending, 'event')} pending{waiting}")
    return int(failures > 0)
