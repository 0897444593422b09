"""What the commands on the event log share. ``dispatch`` loads this, so it imports little."""

from __future__ import annotations

import argparse
import os
import sys

from trueup.events.writing import open_log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import Event as Flag

    from trueup.events.consumer_file import ConsumerFile
    from trueup.events.envelope import Event
    from trueup.events.protocol import Log


def add_log(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--log",
        metavar="WHERE",
        help="a file, or a daemon at unix:PATH or a URL (default: TRUEUP_LOG, else events.jsonl)",
    )


def add_consumers(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("consumers", nargs="*", metavar="PATH", help=help)


def duration(text: str) -> float:
    from trueup.events.spec import seconds

    try:
        return seconds(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def log_of(options: argparse.Namespace, *, must_exist: bool = False) -> Log:
    """Open the log, and have what its readers warn of printed."""
    import logging

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(f"trueup: warning: {self.format(record)}")

    logging.getLogger("trueup").addHandler(Printer(logging.WARNING))
    log = open_log(options.log)
    if must_exist and not log.end()[0]:
        from trueup.errors import ConfigError

        raise ConfigError(f"There is no log {log.address}. Name it with --log or TRUEUP_LOG.")
    warn_if_large(log)
    return log


def warn_if_large(log: Log) -> None:
    from trueup.events.file import LARGE

    if os.path.isabs(log.address) and log.end()[1] >= LARGE:
        say(f"trueup: warning: {log.address} has passed 1 GiB. Run `trueup archive`.")


def say(text: str) -> None:
    """Tell the user something on standard error."""
    from trueup import credentials
    from trueup.cli.output import inert

    print(inert(credentials.scrub(text)), file=sys.stderr, flush=True)


def consumer_files(paths: list[str]) -> list[ConsumerFile]:
    """Raises ``BadConsumer`` if any of them is faulty."""
    if not paths:
        return []
    from pathlib import Path

    from trueup.errors import ConfigError
    from trueup.events.consumer_file import load_all
    from trueup.events.errors import BadConsumer

    files, findings = load_all(map(Path, paths))
    if findings:
        raise BadConsumer(findings)
    if not files:
        raise ConfigError(f"There are no consumer files in {', '.join(paths)}.")
    return files


def stop_on_signals(also: Callable[[], object] | None = None) -> Flag:
    """A flag that SIGINT or SIGTERM sets. A second signal interrupts at once."""
    import signal
    import threading

    stop = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        # From another thread: this one may be inside stop.wait(), and hold its lock.
        threading.Thread(target=stop.set).start()
        if also is not None:
            also()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop


def gist(event: Event, width: int) -> str:
    """An event's error or payload, on one line."""
    import json

    from trueup.cli.output import one_line

    if error := event.error:
        return one_line(f"{error.get('kind')}: {error.get('message')}", width)
    return (
        ""
        if event.payload == {}
        else one_line(json.dumps(event.payload, ensure_ascii=False), width)
    )
