"""Turn a model or a coding agent into a typed function that can be replayed.

Run ``trueup brief`` for a one-page guide. Each name loads on first use, so importing is cheap.
"""

from importlib import import_module

TYPE_CHECKING = False  # spares the import of typing; checkers take it as true

if TYPE_CHECKING:
    from trueup import aio as aio
    from trueup.agents import (
        AgentError as AgentError,
        AgentRequest as AgentRequest,
        AgentResponse as AgentResponse,
        Cancel as Cancel,
        Invoker as Invoker,
        Session as Session,
        agent as agent,
        cli_invoker as cli_invoker,
        pi_invoker as pi_invoker,
    )
    from trueup.attempts import Attempt as Attempt, Problem as Problem
    from trueup.calls.budget import Budget as Budget
    from trueup.calls.caller import LLMCaller as LLMCaller
    from trueup.calls.events import CallEvent as CallEvent
    from trueup.calls.functions import (
        call_validated as call_validated,
        repair_loop as repair_loop,
        try_validated as try_validated,
    )
    from trueup.calls.limit import Limit as Limit
    from trueup.calls.many import call_many as call_many, iter_many as iter_many
    from trueup.calls.stream import (
        Partial as Partial,
        Restart as Restart,
        stream_validated as stream_validated,
    )
    from trueup.errors import (
        BudgetExceeded as BudgetExceeded,
        CacheMiss as CacheMiss,
        ConfigError as ConfigError,
        CorruptRecord as CorruptRecord,
        InvalidReply as InvalidReply,
        MissingExtra as MissingExtra,
        MissingKey as MissingKey,
        ProviderError as ProviderError,
        RecordingWarning as RecordingWarning,
        Refused as Refused,
        RepairExhausted as RepairExhausted,
        StoreError as StoreError,
        TrueupError as TrueupError,
        Truncated as Truncated,
        UnsupportedType as UnsupportedType,
    )
    from trueup.events import EventLog as EventLog
    from trueup.evidence import EvidencePolicy as EvidencePolicy
    from trueup.flow import (
        AgentSpec as AgentSpec,
        AgentTask as AgentTask,
        AmbiguousAttemptError as AmbiguousAttemptError,
        Dag as Dag,
        RetryPolicy as RetryPolicy,
    )
    from trueup.messages import (
        Attachment as Attachment,
        Message as Message,
        Reply as Reply,
        Request as Request,
        Route as Route,
    )
    from trueup.prices import Price as Price
    from trueup.prompts import (
        CarryRef as CarryRef,
        FileRef as FileRef,
        InputRef as InputRef,
        ItemRef as ItemRef,
        ParamRef as ParamRef,
        PromptAxis as PromptAxis,
        PromptLayer as PromptLayer,
        PromptMaterial as PromptMaterial,
        PromptRef as PromptRef,
        PromptSpec as PromptSpec,
        clip as clip,
        inject as inject,
        render_template as render_template,
    )
    from trueup.replies import parse_reply as parse_reply
    from trueup.result import Result as Result
    from trueup.store.disk_cache import DiskCacheStore as DiskCacheStore
    from trueup.store.files import FileStore as FileStore
    from trueup.store.postgres.store import PostgresStore as PostgresStore
    from trueup.store.protocol import Store as Store
    from trueup.transports import (
        HTTPTransport as HTTPTransport,
        LiteLLMTransport as LiteLLMTransport,
        StdlibTransport as StdlibTransport,
        Transport as Transport,
    )
    from trueup.usage import Usage as Usage

_MODULES = {
    "attempts": "Attempt Problem",
    "calls.budget": "Budget",
    "calls.caller": "LLMCaller",
    "calls.events": "CallEvent",
    "calls.functions": "call_validated repair_loop try_validated",
    "calls.limit": "Limit",
    "calls.many": "call_many iter_many",
    "calls.stream": "Partial Restart stream_validated",
    "errors": "BudgetExceeded CacheMiss ConfigError CorruptRecord InvalidReply MissingExtra "
    "MissingKey ProviderError RecordingWarning Refused RepairExhausted StoreError TrueupError "
    "Truncated UnsupportedType",
    "evidence": "EvidencePolicy",
    "messages": "Attachment Message Reply Request Route",
    "prices": "Price",
    "replies": "parse_reply",
    "result": "Result",
    "store.disk_cache": "DiskCacheStore",
    "store.files": "FileStore",
    "store.postgres.store": "PostgresStore",
    "store.protocol": "Store",
    "transports": "HTTPTransport LiteLLMTransport StdlibTransport Transport",
    "usage": "Usage",
    "events": "EventLog",
    "flow": "AgentSpec AgentTask AmbiguousAttemptError Dag RetryPolicy",
    "prompts": "CarryRef FileRef InputRef ItemRef ParamRef PromptAxis PromptLayer "
    "PromptMaterial PromptRef PromptSpec clip inject render_template",
    "agents": "AgentError AgentRequest AgentResponse Cancel Invoker Session agent cli_invoker"
    " pi_invoker",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:  # hidden from checkers, so that they report a misspelt name
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in ("aio", "testing"):
            return import_module(f"trueup.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'trueup' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"trueup.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "aio"]
