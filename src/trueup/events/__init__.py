"""An append-only log of events, and the consumers that answer them. See docs/events.md.

Each name loads on first use, so that ``trueup dispatch`` starts with almost nothing.
"""

TYPE_CHECKING = False

if TYPE_CHECKING:
    from trueup.events.envelope import Event as Event
    from trueup.events.errors import (
        BadConsumer as BadConsumer,
        BadEvent as BadEvent,
        Busy as Busy,
        LogError as LogError,
        StepFailed as StepFailed,
    )
    from trueup.events.handlers import Delivery as Delivery
    from trueup.events.log import Consumer as Consumer, EventLog as EventLog
    from trueup.events.runner import Tally as Tally

_MODULES = {
    "envelope": "Event",
    "errors": "BadConsumer BadEvent Busy LogError StepFailed",
    "handlers": "Delivery",
    "log": "Consumer EventLog",
    "runner": "Tally",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'trueup.events' has no attribute {name!r}")
        return getattr(import_module(f"trueup.events.{_HOMES[name]}"), name)
