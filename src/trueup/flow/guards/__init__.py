"""One rule set for workflows, applied wherever a workflow is met. See docs/guards.md."""

from trueup.flow.guards.findings import Finding, GuardError, GuardWarning

__all__ = ["Finding", "GuardError", "GuardWarning"]
