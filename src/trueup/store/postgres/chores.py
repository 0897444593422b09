"""Work in the background, on a thread that lives only while there is some."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress

from trueup.errors import StoreError

RETRY = 0.5


class Chore:
    """Once started, calls ``work`` every ``interval`` seconds for as long as ``is_needed()``."""

    def __init__(
        self, interval: float, work: Callable[[], object], is_needed: Callable[[], object]
    ) -> None:
        self._interval, self._work, self._is_needed = interval, work, is_needed
        self._lock = threading.Lock()
        self._is_running = False
        self._hurry = threading.Event()

    def start(self, at_once: bool = False) -> bool:
        """Whether it runs now."""
        if at_once:
            self._hurry.set()
        with self._lock, suppress(RuntimeError):  # no thread starts while the interpreter exits
            if not self._is_running:
                threading.Thread(target=self._repeat, name="trueup-postgres", daemon=True).start()
                self._is_running = True
        return self._is_running

    def _repeat(self) -> None:
        while True:
            is_hurried = self._hurry.wait(self._interval)
            self._hurry.clear()
            with self._lock:
                if not (is_hurried or self._is_needed()):
                    self._is_running = False
                    return
            with suppress(StoreError):
                self._work()


class Backlog:
    """Writes that nobody waits for. Each is tried until it succeeds, so it must bear repeating."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._works: dict[Hashable, list[Callable[[], object]]] = {}
        self._chore = Chore(RETRY, self.catch_up, self.__bool__)

    def __bool__(self) -> bool:
        return bool(self._works)

    def add(self, key: Hashable, work: Callable[[], object]) -> None:
        """It takes the place of earlier work under the same key."""
        with self._lock:
            self._works[key] = [work]  # a new list, to tell it from the same work added before
        self._chore.start(at_once=True)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._works

    def drain(self, seconds: float, is_hopeless: Callable[[], bool]) -> None:
        """Wait until all is done, or nothing has been for ``seconds``.

        The work is left to the chore, which may be waiting for a server that says nothing.
        """
        if self and not self._chore.start(at_once=True):
            self.catch_up()
            return
        least, since = len(self._works), time.monotonic()
        while self and time.monotonic() - since < seconds and not is_hopeless():
            time.sleep(0.005)
            if len(self._works) < least:
                least, since = len(self._works), time.monotonic()

    def catch_up(self) -> None:
        """Do now what can be done."""
        for key, entry in self._works.copy().items():
            with suppress(StoreError):
                entry[0]()
                with self._lock:
                    if self._works.get(key) is entry:
                        del self._works[key]
