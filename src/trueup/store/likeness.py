"""Which recordings may be like a call, so that many misses do not each read the whole store."""

from __future__ import annotations

import heapq
import json
import threading
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

from trueup.runtime import after_fork
from trueup.store import shelf
from trueup.store.protocol import Store

Request = dict[str, Any]

CANDIDATES = 24
MAX_VOTES = 4000  # that one miss counts, the rarest terms first
ALWAYS_LISTED = 200  # a larger store is listed again only after ...
REST = 20  # ... this many times as long as listing it took


def words_of(request: Request) -> set[str]:
    return {word for turn in request["messages"] for word in str(turn["content"]).split()}


def candidates(store: Store, request: Request) -> Iterable[str]:
    """The keys to compare with: all in a small store, and at a store's first miss."""
    return _index_of(type(store), str(store)).candidates(store, request)


class _Index:
    """The recordings that have each term. A key's request never changes, so it is read once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._has_missed = False
        self._clear()

    def _clear(self) -> None:
        self._fresh_until = 0.0
        self._seen: set[str] = set()
        self._entries: list[tuple[str, int]] = []  # a key, and the number of its terms
        self._holders: defaultdict[int, array[int]] = defaultdict(partial(array, "I"))

    def candidates(self, store: Store, request: Request) -> Iterable[str]:
        with self._lock:
            if not self._has_missed:  # most processes end at their first miss
                self._has_missed = True
                return shelf.keys(store)
            if time.monotonic() >= self._fresh_until:
                start = time.monotonic()
                keys = list(shelf.keys(store))
                listing = time.monotonic() - start
                if len(keys) <= CANDIDATES:
                    return keys
                self._add(store, keys)
                if len(keys) > ALWAYS_LISTED:
                    self._fresh_until = time.monotonic() + REST * listing
            return self._best(_terms(request))

    def _add(self, store: Store, keys: list[str]) -> None:
        if not self._seen.issubset(keys):
            self._clear()
        for recording in shelf.readable(store, [key for key in keys if key not in self._seen]):
            terms, number = _terms(recording.request), len(self._entries)
            self._entries.append((recording.key, len(terms)))
            for term in terms:
                self._holders[term].append(number)
            self._seen.add(recording.key)

    def _best(self, terms: list[int]) -> list[str]:
        votes: Counter[int] = Counter()
        left = MAX_VOTES
        for holders in sorted(filter(None, map(self._holders.get, terms)), key=len):
            if votes and len(holders) > left:
                break
            votes.update(holders[:left])
            left -= min(len(holders), left)

        def share(number: int) -> float:
            return votes[number] / (len(terms) + self._entries[number][1] - votes[number])

        best = heapq.nlargest(CANDIDATES, votes or range(len(self._entries))[:CANDIDATES], share)
        return sorted(self._entries[number][0] for number in best)


def _terms(request: Request) -> list[int]:
    """Its words and its whole fields, hashed, so that no prompt stays in memory."""
    fields = [(name, json.dumps(value)) for name, value in request.items()]
    return [*map(hash, fields), *map(hash, sorted(words_of(request)))]


@lru_cache(maxsize=4)
def _index_of(kind: type, place: str) -> _Index:
    return _Index()


after_fork(_index_of.cache_clear)  # another thread may have held a lock
