"""What reading one value has turned up."""

from __future__ import annotations

from dataclasses import dataclass, field

from trueup.attempts import Problem
from trueup.replies.shape import Path

CONFIRM = "If you did mean exactly this, send it again unchanged."


@dataclass(slots=True)
class Notes:
    """A problem always rejects the reply. A doubt does so until the model has confirmed it.

    ``misfits`` counts what the validator is sure to reject in its own words, and ``dropped``
    the keys that it will ignore. ``labels`` are what the model called the object at a path.
    """

    fixes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    doubts: list[Problem] = field(default_factory=list)
    currencies: list[str] = field(default_factory=list)
    labels: list[tuple[Path, str]] = field(default_factory=list)
    misfits: int = 0
    dropped: int = 0

    def reject(self, code: str, message: str, path: Path = (), got: str | None = None) -> None:
        self.problems.append(Problem(code, message, path, got))

    def doubt(self, code: str, message: str, path: Path = (), got: str | None = None) -> None:
        self.doubts.append(Problem(code, f"{message} {CONFIRM}", path, got))

    def take(self, other: Notes) -> None:
        self.fixes += dict.fromkeys(other.fixes)
        self.problems += other.problems
        self.doubts += other.doubts
        self.currencies += other.currencies
        self.labels += other.labels
        self.misfits += other.misfits
        self.dropped += other.dropped

    @property
    def cost(self) -> tuple[int, ...]:
        """Lower is a more plausible reading."""
        return self.misfits, len(self.problems), self.dropped, len(self.doubts), len(self.fixes)

    @property
    def fails(self) -> bool:
        return bool(self.misfits or self.problems)
