"""What can go wrong in a workflow, beyond the failures of its calls.

TrueupError
├── ConfigError
│   ├── GraphError          graph            the graph or its items cannot work
│   └── RunChanged          run_changed      the run began with other code or prompts
├── UnstorableValue         unstorable
├── OutputConflict          output_conflict
├── AmbiguousAttemptError   outcome_unknown
└── EffectFailed            effect_failed

All but ``EffectFailed`` are also a ``FlowError``.
"""

from __future__ import annotations

from trueup.errors import ConfigError, TrueupError


class FlowError(TrueupError):
    """A fault that needs a person, so ``run`` and ``resume`` raise it. ``run_id`` names the run."""

    kind = "flow"
    run_id: str | None = None


class GraphError(FlowError, ConfigError):
    """A cycle, an unknown dependency, a duplicate name or item key, or a misused ``ctx``."""

    kind = "graph"


class RunChanged(FlowError, ConfigError):
    """The graph, code, prompts or caller are not those that the run began with."""

    kind = "run_changed"


class UnstorableValue(FlowError):
    """A value is neither JSON data nor a pydantic model."""

    kind = "unstorable"


class OutputConflict(FlowError):
    """A path is outside the root, or belongs to another producer or to a person."""

    kind = "output_conflict"


class AmbiguousAttemptError(FlowError):
    """An effect began and left no outcome. ``dag.resolve`` says what became of it."""

    kind = "outcome_unknown"

    def __init__(self, message: str, *, target: str = "") -> None:
        super().__init__(message)
        self.target = target


class EffectFailed(TrueupError):
    """An effect raised, and may have done part of its work, so no resume repeats it unasked."""

    kind = "effect_failed"


class Halt(BaseException):
    """Leaves a body that cannot go on now. ``except Exception`` does not catch it."""
