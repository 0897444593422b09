"""Fakes for tests. They reach no network."""

from trueup.messages import Reply
from trueup.testing.invoker import ScriptedInvoker
from trueup.testing.scripted import ScriptedTransport

__all__ = ["Reply", "ScriptedInvoker", "ScriptedTransport"]
