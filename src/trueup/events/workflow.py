"""A set of consumers as a graph: which types each emits, and who takes them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trueup.events.consumer_file import ConsumerFile
from trueup.events.filters import Patterns


class Link(NamedTuple):
    """Events of ``type`` go to ``target``. With no ``source``, they come from outside."""

    source: ConsumerFile | None
    type: str
    target: ConsumerFile

    @property
    def is_certain(self) -> bool:
        """Whether every success of the source starts the target."""
        wants = self.target.spec.subscription
        is_done = self.source is not None and self.type == self.source.spec.done
        return is_done and wants.filter is None and wants.join is None


def emitted_by(file: ConsumerFile) -> list[str]:
    names = [file.spec.done, file.spec.failed, *file.value("lifecycle", "emits", ())]
    return list(dict.fromkeys(filter(None, names)))


class Workflow:
    """``external`` has the payload keys of the types that are declared to come from outside."""

    def __init__(self, files: Sequence[ConsumerFile]) -> None:
        self.files = files
        self.emitted = list(dict.fromkeys(name for file in files for name in emitted_by(file)))
        self.external: dict[str, list[str]] = {}
        for file in files:
            for name, keys in file.value("source", "external", {}).items():
                self.external.setdefault(name, []).extend(keys)
        self.links: list[Link] = []
        for target in files:
            wants = target.spec.subscription
            match = Patterns(wants.patterns).match
            for source in files:
                replies = source.spec.done, source.spec.failed
                for name in filter(match, emitted_by(source)):
                    if source is not target or wants.own_replies or name not in replies:
                        self.links.append(Link(source, name, target))
            outside = [*filter(match, self.external)]
            known = [*self.emitted, *outside]
            outside += [p for p in wants.patterns if not any(map(Patterns([p]).match, known))]
            self.links += [Link(None, name, target) for name in outside]

    def into(self, file: ConsumerFile) -> list[Link]:
        return [link for link in self.links if link.target is file]

    def cycle(self, start: ConsumerFile, follows: Callable[[Link], bool]) -> list[Link]:
        """The shortest way from a consumer back to itself, or nothing."""
        routes: deque[tuple[ConsumerFile, list[Link]]] = deque([(start, [])])
        seen = set()
        while routes:
            file, route = routes.popleft()
            for link in self.links:
                if link.source is file and follows(link) and link.target.spec.name not in seen:
                    if link.target is start:
                        return [*route, link]
                    seen.add(link.target.spec.name)
                    routes.append((link.target, [*route, link]))
        return []
