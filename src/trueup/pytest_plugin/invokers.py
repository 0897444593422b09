"""What the ``llm_invoker`` fixture gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from trueup.agents import cli_invoker
from trueup.agents.step import occurrences
from trueup.agents.task import Recorded

if TYPE_CHECKING:
    from trueup.pytest_plugin.suite import Suite


def invoker_factory(suite: Suite) -> Callable[..., Recorded]:
    """For one test. Its steps are numbered from 1, so that it replays alone and in any order."""
    occurrences.clear()

    def llm_invoker(invoker: Any = None, **options: Any) -> Recorded:
        if isinstance(invoker, str):
            raise TypeError(f"For a model of the claude CLI, write llm_invoker(model={invoker!r}).")
        if invoker is not None and options:
            raise TypeError("Give an invoker, or the arguments of cli_invoker, not both.")
        return Recorded(invoker or cli_invoker(**options), suite.store, suite.mode)

    return llm_invoker
