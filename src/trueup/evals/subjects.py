"""What an experiment compares: functions, prompts and workflows."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, Unpack

from trueup.calls.call import Plan
from trueup.calls.caller import LLMCaller
from trueup.calls.functions import typed_plan
from trueup.calls.loop import TextContract
from trueup.calls.options import CallOptions
from trueup.errors import ConfigError
from trueup.evals.cells import CellContext, Subject, as_data
from trueup.evals.examples import Example, fields_of
from trueup.flow import Dag, GraphError, values
from trueup.flow.driver import Means, schedule
from trueup.flow.graph import Ref
from trueup.flow.prepared import Flow
from trueup.flow.run import new_id
from trueup.flow.scheduler import Scheduler, Watcher
from trueup.prompts.material import inject
from trueup.prompts.template import PromptError, render_template, slots_of

WHOLE = "example"


class Prompted:
    """A caller with a prompt. Each ``{{field}}`` is that field of the example, fenced.

    ``{{example}}`` is all of it. Without ``output`` the answer is text. The other arguments are
    those of ``call_validated``.
    """

    def __init__(
        self,
        caller: LLMCaller,
        template: str,
        output: Any = None,
        model: str = "default",
        *,
        extra_check: Callable[[Any], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> None:
        if not isinstance(template, str) or not slots_of(template):
            raise PromptError(
                "The template has no slot, so every example would get the same answer. "
                "Add {{field}} for a field of the example, or {{example}} for all of it."
            )
        if output is None and extra_check is not None:
            raise ConfigError("extra_check needs an output type. For text, give output=str.")
        self.caller, self.template, self.output = caller, template, output
        self.model, self.extra_check, self.options = model, extra_check, options

    def __call__(self, example: Any, ctx: CellContext | None = None) -> Any:
        """Make the call for one example."""
        return self.plan().call(self.prompt(example)).complete().unwrap()

    def plan(self) -> Plan[Any]:
        if self.output is None:
            return Plan(self.caller, TextContract(None), self.model, self.options)
        return typed_plan(self.caller, self.output, self.model, self.extra_check, self.options)

    def prompt(self, example: Any) -> str:
        slots = {name: inject(value) for name, value in self._values(example).items()}
        return render_template(self.template, slots)

    def check(self, examples: list[Example]) -> None:
        self.plan()
        for example in examples:
            try:
                self._values(example.value)
            except PromptError as error:
                raise PromptError(f"{error} Its id is {example.id}.") from None

    def _values(self, example: Any) -> dict[str, Any]:
        fields, slots = {WHOLE: example, **fields_of(example)}, slots_of(self.template)
        if unknown := slots - fields.keys():
            names = ", ".join(map(str, fields))
            raise PromptError(f"An example has no field {min(unknown)!r}, only: {names}.")
        return {name: fields[name] for name in slots}


class Workflow:
    """A ``Dag`` that finds the example in ``ctx.params["example"]``, and gives ``output``.

    That node may be left out if only one has no dependants. Only it and what it needs are run.
    No effect runs, no file is written, and no run is kept.
    """

    def __init__(
        self, dag: Dag, output: Ref | None = None, params: Mapping[str, Any] | None = None
    ) -> None:
        self.dag, self.output, self.params = dag, output, dict(params or {})

    def __call__(self, example: Any, ctx: CellContext | None = None) -> Any:
        flow = self._flow(example)
        # A cell cannot wait for a due time, so the caller's own retries serve.
        flow.nodes = {name: replace(node, retry=None) for name, node in flow.nodes.items()}
        sitting = replace(flow.sitting(new_id()), rehearsal=True)
        job = partial(flow.job, sitting)
        scheduler = Scheduler(flow.nodes, job, lambda task: task, None, Watcher())
        schedule(scheduler, flow, sitting, Means())
        if scheduler.errors:
            raise scheduler.errors[min(scheduler.errors)]
        if self._target not in scheduler.values:
            paused = [name for name, status in scheduler.statuses.items() if status != "done"]
            raise GraphError(
                f"{', '.join(paused)} waits at a checkpoint, which nobody answers in an "
                "experiment. Score a node before it, with Workflow(dag, output=...)."
            )
        return values.unpack(scheduler.values[self._target])

    def check(self, examples: list[Example]) -> None:
        self._flow(examples[0].value)

    def _flow(self, example: Any) -> Flow:
        return self.dag._flow([self._target], False, {**self.params, WHOLE: as_data(example)})

    @cached_property
    def _target(self) -> str:
        if self.output is not None:
            return self.dag._declared.name_of(self.output)
        nodes = self.dag._nodes()
        needed = {name for node in nodes.values() for name in node.needs}
        if len(last := [name for name in nodes if name not in needed]) != 1:
            raise GraphError(
                f"The workflow ends in {len(last)} nodes ({', '.join(last)}). "
                "Name the one to score, as Workflow(dag, output=...)."
            )
        return last[0]


@dataclass(frozen=True)
class Variant:
    """``subject`` is a function ``(example, ctx)``, a ``Prompted``, a ``Dag`` or a ``Workflow``.

    The others are compared with the ``incumbent``, which by default is the first.
    """

    name: str
    subject: Subject | Dag
    _: KW_ONLY
    hypothesis: str = ""
    incumbent: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ConfigError(f"A variant needs text as its name, not {self.name!r:.60}.")
        if not isinstance(self.hypothesis, str):
            raise ConfigError(f"A hypothesis is text, not {self.hypothesis!r:.60}.")
        if not takes(self.run, 2):
            raise ConfigError(
                f"The subject of {self.name!r} must be a function (example, ctx), a "
                f"Prompted(caller, template), a Dag or a Workflow, not {self.subject!r:.60}."
            )

    @cached_property
    def run(self) -> Subject:
        return Workflow(self.subject) if isinstance(self.subject, Dag) else self.subject

    def check(self, examples: list[Example]) -> None:
        """Raise what can be known to fail before anything is paid for."""
        if isinstance(self.run, Prompted | Workflow):
            try:
                self.run.check(examples)
            except ConfigError as error:
                error.args = (f"In the variant {self.name!r}: {error}",)
                raise


def takes(function: Any, arguments: int) -> bool:
    """Whether it can be called with so many, or else each cell would fail in the same way."""
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # a built-in with no signature
        return True
    return True
