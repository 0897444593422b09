"""What a test session knows of its model calls."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from trueup.calls import events
from trueup.calls.meter import Meter
from trueup.calls.modes import Mode
from trueup.calls.progress import spend
from trueup.errors import CacheMiss
from trueup.store import shelf
from trueup.store.files import FileStore
from trueup.usage import Line, Usage

if TYPE_CHECKING:
    from trueup.calls.caller import LLMCaller
    from trueup.transports import Transport

MAX_LISTED = 10


class Suite:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.store = FileStore(config.rootpath / config.getini("llm_recordings"))
        self.mode: Mode = "auto" if config.getoption("llm_record") else "replay"
        self.meter = Meter()
        self.outcomes: list[str] = []
        self.used: set[str] = set()
        self.misses: list[CacheMiss] = []
        events.listeners.append(self.hear)
        config.add_cleanup(lambda: events.listeners.remove(self.hear))

    def llm_caller(self, model: Transport | str, **options: Any) -> LLMCaller:
        from trueup.calls.caller import LLMCaller

        if isinstance(model, LLMCaller):
            raise TypeError("llm_caller makes a caller. Give it a model, or caller.transport.")
        if fixed := sorted(options.keys() & {"cache_dir", "store", "mode"}):
            raise TypeError(
                f"llm_caller takes no {fixed[0]}=. The folder is the ini option llm_recordings, "
                "and --llm-record lets it go live."
            )
        return LLMCaller(model, store=self.store, mode=self.mode, **options)

    def hear(self, event: events.CallEvent) -> None:
        # A fake's calls cost nothing, and are of interest only if they use the suite's recordings.
        ours = str(event.store) == str(self.store)
        if event.kind != "done" or (event.offline and not ours):
            return
        if event.key is not None and ours:
            self.used.add(event.key)
        self.meter.add(event.usage)
        if isinstance(event.error, CacheMiss):
            self.outcomes.append("missed")
            self.misses.append(event.error)
        elif event.cached or event.usage.lines:
            self.outcomes.append("replayed" if event.cached else "live")

    @contextmanager
    def failing_on_a_miss(self, item: pytest.Item) -> Iterator[None]:
        """Fail with the diff also where the miss became a result, as from ``try_validated``."""
        try:
            yield
        except Exception as error:
            if self.misses and not isinstance(error, CacheMiss):
                error.add_note(f"\nDuring this test: {self.misses[0]}")
            raise
        for miss in self.misses:
            if not _was_expected(miss, getattr(getattr(item, "module", None), "__dict__", None)):
                pytest.fail(f"CacheMiss: {miss}", pytrace=False)

    def export(self) -> dict[str, Any]:
        """For the trip from an xdist worker."""
        usage = self.meter.total()
        spent, saved = (list(map(list, lines)) for lines in (usage.lines, usage.saved_lines))
        return {"outcomes": self.outcomes, "used": list(self.used), "spent": spent, "saved": saved}

    def absorb(self, tally: dict[str, Any]) -> None:
        self.outcomes += tally["outcomes"]
        self.used.update(tally["used"])
        self.meter.add(Usage.of(*(map(Line._make, tally[name]) for name in ("spent", "saved"))))

    def summarise(self, reporter: pytest.TerminalReporter) -> None:
        counts, usage = Counter(self.outcomes), self.meter.total()
        # A test that failed may have stopped short of a recording that it needs.
        is_whole = not (reporter.stats.get("failed") or reporter.stats.get("error"))
        unused = [key for key in shelf.keys(self.store) if is_whole and key not in self.used]
        if not counts and not unused:
            return
        reporter.section("trueup")
        calls = ", ".join(f"{counts[name]} {name}" for name in ("replayed", "live", "missed"))
        reporter.line(f"calls: {calls}; spent {spend(usage)}; replay saved {spend(usage.saved)}")
        if unused:
            reporter.line(f"recordings that no test of this run used: {len(unused)}")
            shown = unused if self.config.get_verbosity() > 0 else unused[:MAX_LISTED]
            for key in shown:
                reporter.line(f"  {os.path.relpath(shelf.locate(self.store, key))}")
            if len(shown) < len(unused):
                reporter.line("  and more, which -v lists")


def _was_expected(miss: CacheMiss, test_globals: object) -> bool:
    """Whether it was raised as far as the test's own code, as under ``pytest.raises``."""
    traceback = miss.__traceback__
    return traceback is not None and traceback.tb_frame.f_globals is test_globals
