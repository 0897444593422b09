"""One rule set for workflows, applied wherever a workflow is met. See docs/guards.md."""

from trueup.flow.guards.findings import Finding, GuardError, GuardWarning
from trueup.flow.guards.rings import Started, check, importing, inspecting, registered, starting

__all__ = [
    "Finding",
    "GuardError",
    "GuardWarning",
    "Started",
    "check",
    "importing",
    "inspecting",
    "registered",
    "starting",
]
