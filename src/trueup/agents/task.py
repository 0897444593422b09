"""The arguments of ``agent``, checked and put in one form."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict

from trueup import credentials
from trueup.agents.claude import cli_invoker
from trueup.agents.control import AgentEvent, Cancel
from trueup.agents.driver import CLIInvoker
from trueup.agents.project import Project, load_project
from trueup.agents.protocol import Invoker
from trueup.agents.reads import Reads, checked_path
from trueup.agents.sessions import Session
from trueup.agents.tools import AgentTool, Toolset, ToolSpec
from trueup.calls import modes
from trueup.calls.budget import Budget
from trueup.calls.caller import LLMCaller
from trueup.calls.copies import share
from trueup.calls.fleet import enclosing_state
from trueup.calls.options import checked_seed, count, seconds
from trueup.calls.prompt import Prompt, to_messages
from trueup.calls.scope import Scope, current_scope
from trueup.calls.visit import current_visit
from trueup.errors import ConfigError
from trueup.evidence import EvidencePolicy, Level, policy_of
from trueup.messages import Message
from trueup.schema import Target, target_for
from trueup.store.address import StoreOrAddress, open_store, shared_root
from trueup.store.files import FileStore
from trueup.store.protocol import Store

if TYPE_CHECKING:
    from typing import Protocol

    from trueup.agents.functions import Function
    from trueup.agents.protocol import AgentRequest, AgentResponse

    class AsyncInvoker(Protocol):
        """An ``Invoker`` whose ``invoke`` is ``async``, for ``trueup.aio``."""

        async def invoke(self, request: AgentRequest, /) -> AgentResponse: ...

    AnyInvoker: TypeAlias = "Invoker | AsyncInvoker | LLMCaller | Recorded"

DEFAULT_TIMEOUT = 3600.0


class Recorded(NamedTuple):
    """An invoker whose steps use this store and mode, unless they are given their own."""

    invoker: Any
    store: Store
    mode: modes.Mode


class AgentOptions(TypedDict, total=False):
    """The options of an agent step. See docs/agents.md."""

    invoker: AnyInvoker | None  # what runs the agent (default: cli_invoker())
    tools: Iterable[ToolSpec] | None  # the allowlist, as in "Bash(git diff:*)" (default: none)
    system: str | None  # added to the CLI's own system prompt
    session: Session | None  # the conversation to continue (default: a new one)
    cwd: str | os.PathLike[str] | None  # the agent's folder (default: the working folder)
    mcp: Mapping[str, Mapping[str, Any]] | None  # MCP servers by name; list their tools in tools
    project: bool  # load the folder's instructions and skills (default: False)
    timeout: float | timedelta | None  # seconds for the whole step (default: 1 hour)
    max_turns: int | None  # model replies before the first answer (default: no limit)
    max_repairs: int  # how often a rejected answer goes back (default: 2)
    budget: Budget | float | None  # dollars for this step, or a Budget that is shared
    cancel: Cancel | None  # a token that stops the step
    on_event: Callable[[AgentEvent], object] | None  # gets each event, on the caller's thread
    cache_dir: str | os.PathLike[str] | None  # the folder of recordings (default: none are made)
    store: StoreOrAddress | None  # in place of cache_dir, such as a postgresql:// URL
    mode: modes.Mode | None  # as for a caller
    seed: int | str | None  # salts the key, to draw another sample
    reads: Iterable[str | os.PathLike[str]] | None  # globs of the files that enter the key
    once: str | None  # a key under which the step runs at most once
    receipts: StoreOrAddress | None  # for once (default: a shared store, else .trueup/)
    evidence: EvidencePolicy | Level | None  # how much is stored (default: "full")


class Task:
    """Raises ``ConfigError`` before anything is started."""

    store: Store | None
    mode: modes.Mode
    must_replay = False  # a test's step, which is not worth paying for unless it is recorded
    on_turn: Callable[[Any, Any], None] | None = None  # hears a model's turn, and its result

    def __init__(self, prompt: Prompt, output: Any, options: Mapping[str, Any]) -> None:
        if unknown := options.keys() - AgentOptions.__annotations__.keys():
            raise TypeError(
                f"Unknown option {min(unknown)!r}. The options are output, extra_check, "
                f"{', '.join(AgentOptions.__annotations__)}. The model belongs to the invoker."
            )
        given: dict[str, Any] = {name: each for name, each in options.items() if each is not None}
        self.message = _one_message(prompt)
        self.output: Target[Any] | None = None if output is None else target_for(output)
        self._choose_invoker(given)
        folder = given.get("cwd") or getattr(self.invoker, "cwd", None) or "."
        self.cwd = _folder(folder)
        native = getattr(self.invoker, "native_tools", {str(t): str(t) for t in AgentTool})
        self.tools = Toolset(
            given.get("tools", ()), given.get("mcp", {}), {} if self.caller else native
        )
        self.functions = self._functions() if self.tools.functions else {}
        if self.caller is not None and self.tools.mcp:
            raise ConfigError("An LLMCaller has no MCP client. Use cli_invoker or pi_invoker.")
        self.reads = Reads(given["reads"], self.cwd) if "reads" in given else None
        self.project: Project | None = None
        if _of_type(given, "project", bool):
            self.project = load_project(self.cwd)
        self.system: str | None = _of_type(given, "system", str)
        self.session: Session | None = _of_type(given, "session", Session)
        self.cancel: Cancel | None = _of_type(given, "cancel", Cancel)
        self.once: str | None = _of_type(given, "once", str)
        if self.once == "":
            raise ConfigError("once is empty. Give a key that names this piece of work.")
        self.timeout = seconds("timeout", given.get("timeout", DEFAULT_TIMEOUT))
        self.max_turns = count("max_turns", given["max_turns"], 1) if "max_turns" in given else None
        self.max_repairs = count("max_repairs", given.get("max_repairs", 2))
        budget = given.get("budget")
        self.budget = budget if isinstance(budget, Budget | None) else Budget(usd=budget)
        self.seed = checked_seed(given.get("seed"))
        self.on_event: Callable[[AgentEvent], object] | None = given.get("on_event")
        is_async = inspect.iscoroutinefunction(self.on_event)
        if is_async or not (self.on_event is None or callable(self.on_event)):
            raise ConfigError(f"on_event must be a function, and not async: {self.on_event!r:.60}.")
        self.receipts = _store(given, "receipts")
        self.evidence = policy_of(given.get("evidence"))
        if self.caller is not None:
            self.evidence &= self.caller.evidence
        self.scope = current_scope.get()
        if self.scope is not None:
            self._join(self.scope)
        # Where its receipt and its session go, if not into the project's folder.
        stores = self.store, self.caller and self.caller.store, self.receipts, enclosing_state.get()
        self.shared = shared_root(*stores)
        share(self.shared, budget, self.caller and self.caller.limit)
        if visit := current_visit.get():
            has_files = bool(self.tools.rules or self.project) and not os.path.isabs(folder)
            if has_files or (self.once and self.shared is None and self.receipts is None):
                visit.need_folder("for an agent's files or receipt", as_cwd=True)

    def _join(self, scope: Scope) -> None:
        if self.once is not None:
            raise ConfigError("once= would give every cell of an experiment the same outcome.")
        own = self.caller.seed if self.caller and self.seed is None else self.seed
        self.seed = scope.salt(own, self.max_repairs, self.timeout)
        if getattr(self.caller, "budget", None) is None:  # else the scope charges each turn
            self.budget = self.budget or scope.budget
        has_store = self.store is not None or getattr(self.caller, "store", None) is not None
        if not has_store and (self.caller or hasattr(self.invoker, "identity")):
            self.store = scope.store
        if not scope.may_go_live():
            self.mode = "replay"

    def _choose_invoker(self, given: dict[str, Any]) -> None:
        invoker: Any = given["invoker"] if "invoker" in given else cli_invoker()
        if "cache_dir" in given and "store" in given:
            raise ConfigError("Give cache_dir or store, not both.")
        store = FileStore(given["cache_dir"]) if "cache_dir" in given else _store(given, "store")
        mode = modes.checked(given["mode"]) if "mode" in given else None
        if isinstance(invoker, Recorded):
            self.must_replay = True
            store, mode = invoker.store if store is None else store, mode or invoker.mode
            invoker = invoker.invoker
        self.invoker: Any = invoker
        self.caller = invoker if isinstance(invoker, LLMCaller) else None
        self.store = store
        self.offline: bool = getattr(invoker, "offline", False)
        self.identity: str = getattr(invoker, "identity", type(invoker).__qualname__)
        if self.caller is not None:
            self.identity = f"model/{invoker.transport.resolve('default')}"
            self.offline = getattr(invoker.transport, "offline", False)
            mode = mode or invoker.mode
        elif isinstance(invoker, type) or not callable(getattr(invoker, "invoke", None)):
            raise ConfigError(
                f"A {type(invoker).__name__} cannot be an invoker. Use cli_invoker(), "
                "pi_invoker(), an LLMCaller, or an object with an invoke method."
            )
        elif not isinstance(self.identity, str):
            raise ConfigError(f"An invoker's identity must be text, not {self.identity!r:.60}.")
        elif store is not None and not hasattr(invoker, "identity"):
            raise ConfigError(
                f"To be recorded, {self.identity} needs an identity: text such as 'name/model' "
                "that differs whenever its answers would."
            )
        self.mode = modes.effective(mode, offline=self.offline)

    def _functions(self) -> dict[str, Function]:
        from trueup.agents.functions import Function

        if isinstance(self.invoker, CLIInvoker):
            raise ConfigError("A CLI cannot call Python functions. Use an LLMCaller, or mcp=.")
        return {name: Function(each) for name, each in self.tools.functions.items()}

    @property
    def kind(self) -> str:
        """Invokers of one kind can resume each other's sessions."""
        return self.identity.partition("/")[0]

    @property
    def system_prompt(self) -> str | None:
        can_read = None in self.tools.rules.get("Read", ())
        project = self.project and self.project.as_prompt(can_read)
        return "\n\n".join(filter(None, [project, self.system])) or None


def public_server(server: Mapping[str, Any]) -> dict[str, Any]:
    """What identifies an MCP server on any machine, and holds no key."""
    if "url" in server:
        return {"url": credentials.public_url(str(server["url"]))}
    command = os.path.basename(server["command"])
    arguments = map(str, server.get("args", ()))
    public = [credentials.public_url(each) if "://" in each else each for each in arguments]
    return {"command": command, "args": public}


def _one_message(prompt: Prompt) -> Message:
    message, *more = to_messages(prompt)
    if more:
        raise ConfigError("An agent's prompt is one turn. Pass earlier turns as session=.")
    try:
        message.text.encode()
    except UnicodeEncodeError as error:
        raise ConfigError(f"The prompt is not valid Unicode text: {error}") from None
    return message


def _folder(given: str | os.PathLike[str]) -> Path:
    folder = Path(os.path.realpath(checked_path("cwd", given)))
    if not os.path.isdir(folder):
        raise ConfigError(f"cwd is {folder}, which is not a folder.")
    return folder


def _store(given: Mapping[str, Any], name: str) -> Store | None:
    if (store := given.get(name)) is None or hasattr(store, "swap"):
        return store
    if not isinstance(store, str | os.PathLike):
        raise ConfigError(f"{name} must be a store, a folder or a URL, not {store!r:.60}.")
    return open_store(store)


def _of_type(given: Mapping[str, Any], name: str, wanted: type) -> Any:
    if name in given and not isinstance(given[name], wanted):
        raise ConfigError(f"{name} must be a {wanted.__name__}, not {given[name]!r}.")
    return given.get(name)
