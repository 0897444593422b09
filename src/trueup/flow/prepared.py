"""A workflow made ready to run: its graph checked, its prompts read, and what a run is bound to."""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from trueup import credentials
from trueup.calls.caller import LLMCaller
from trueup.flow import graph, sources, values
from trueup.flow.classes import Classes
from trueup.flow.entries import node_of
from trueup.flow.errors import GraphError
from trueup.flow.fingerprint import code_fingerprint
from trueup.flow.fleet.crew import Cargo
from trueup.flow.graph import Node
from trueup.flow.job import Job, Sitting
from trueup.flow.reuse import caller_facts, key_parts
from trueup.flow.state import State, is_secret
from trueup.prompts.folder import PromptFolder, select
from trueup.prompts.spec import ParamRef
from trueup.prompts.template import PromptError


class Flow:
    """Raises on every fault that can be known before a body runs."""

    def __init__(
        self,
        name: str,
        root: Path,
        state: State,
        nodes: Mapping[str, Node],
        targets: Iterable[str] | None = None,
        force: Iterable[str] = (),
        params: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.root, self.state = name, root, state
        self.graph = graph.ordered(nodes)
        self.targets = None if targets is None else list(targets)
        self.nodes = (
            self.graph if targets is None else graph.upstream(self.graph, self.targets or ())
        )
        self.force = sorted(force)
        for target in self.force:
            kind = self.graph[graph.known(node_of(target), self.graph)].kind
            if "@" in target and kind == "node":
                raise GraphError(f"Cannot force {target!r}: only a map or a scan has items.")
        self.params = checked_params(params)
        # Results pass from node to node, so the strictest policy holds for the run's own state.
        self.evidence = reduce(operator.and_, {node.evidence for node in self.graph.values()})
        self.classes = Classes([node.body for node in self.graph.values()])
        self._callers: dict[str, LLMCaller | None] = {}
        self.folders: dict[Path, PromptFolder] = {}
        for node in self.graph.values():
            try:
                self._load_prompts(node)
            except PromptError as error:
                raise PromptError(f"In the {node}: {error}") from None
        self.code = self.loaded_code()

    def sitting(self, run_id: str, dry: bool = False) -> Sitting:
        force, left_out = frozenset(self.force), frozenset(self.graph.keys() - self.nodes.keys())
        place = run_id, self.name, self.root, self.state
        sitting = Sitting(*place, self.params, force, left_out, self.code, self.classes, dry)
        return replace(sitting, evidence=self.evidence)

    def job(self, sitting: Sitting, node: Node, inputs: dict[str, values.Packed]) -> Job:
        job = Job(sitting, node, self._caller(node), self.folders[node.prompt_folder], inputs)
        if node.cache != "off":
            job.key_parts = key_parts(job)
        return job

    def cargo(self, sitting: Sitting) -> Cargo:
        """All that the jobs refer to, so that a fault in it shows before any node runs."""
        things: list[object] = [sitting, *self.folders.values()]
        for node in self.nodes.values():
            things += filter(None, (node.body, node.agent, self._caller(node)))
        return Cargo(things, self.root)

    def _caller(self, node: Node) -> LLMCaller | None:
        if node.name in self._callers:
            return self._callers[node.name]
        caller = self._callers[node.name] = copy.copy(node.caller)
        if caller is not None:  # it shares the original's meter, limit and budget
            if caller.store is None:
                caller.store = self.state.recordings
            caller.evidence = node.evidence
            if node.retry is not None:
                caller.retries = 0
        return caller

    def binding(self) -> dict[str, dict[str, Any]]:
        """What must stay as it is for a run to be resumed, by the words that name each part."""
        nodes = self.graph.items()
        binding = {
            "the definition of the node": {
                name: values.digest([node.describe(), node.start]) for name, node in nodes
            },
            "the params of the node": {name: values.digest(node.params) for name, node in nodes},
            "the code of the node": {
                name: code_fingerprint(node.body) + code_fingerprint(node.key)[:16]
                for name, node in nodes
            },
            "the prompt file": {
                self.relative(folder.path / file): facts["digest"]
                for folder in self.folders.values()
                for file, facts in folder.facts.items()
            },
        }
        callers = {name: caller_facts(node.caller) for name, node in nodes}
        for fact in caller_facts(None):
            binding[f"the {fact} of the node"] = {name: c[fact] for name, c in callers.items()}
        scrubbed: dict[str, dict[str, Any]] = credentials.scrub_data(binding)
        return scrubbed

    def loaded_code(self) -> dict[str, str | None]:
        return sources.digests(sources.loaded_files(), self.root)

    def bound_files(self, loaded: Mapping[str, str | None]) -> dict[str, str | None]:
        """The project's loaded code, less the script that only starts the run."""
        import __main__

        code = dict(loaded)
        script = self.relative(getattr(__main__, "__file__", None) or self.root)
        if script not in {self.relative(node.file) for node in self.graph.values()}:
            code.pop(script, None)
        return code

    def changes(self, manifest: Mapping[str, Any], imported: Mapping[str, Any]) -> Iterator[str]:
        files = {**imported, **manifest["code"]}
        for name, tree in sources.digests(files, self.root).items():
            if tree != files[name]:
                yield f"the code in {name}"
        for what, now in self.binding().items():
            then = manifest["binding"][what]
            for name in {**then, **now}:
                if name in then and name in now:
                    yield from [f"{what} {name}"] * (then[name] != now[name])
                elif what.startswith(("the definition", "the prompt")):
                    yield f"{what} {name} ({'added' if name in now else 'removed'})"

    def relative(self, path: str | Path) -> str:
        return os.path.relpath(path, self.root)

    def _load_prompts(self, node: Node) -> None:
        folder = self.folders.setdefault(node.prompt_folder, PromptFolder(node.prompt_folder))
        params = {**node.params, **self.params}
        for spec in node.prompt_specs:
            folder.load(spec)
            if node.name not in self.nodes:
                continue
            for source in spec.sources():
                if isinstance(source, ParamRef) and source.name not in params:
                    raise PromptError(f"{source} finds no such parameter. Give it in params=.")
            for axis in spec.axes:
                if isinstance(axis.selector, ParamRef):
                    select(axis, partial(_param, params))


def checked_params(params: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(params, Mapping | None):
        raise GraphError(f"params must map names to JSON data, not be a {type(params).__name__}.")
    data: dict[str, Any] = values.plain(values.pack(dict(params or {}), "params"))
    if data and is_secret(data):
        raise GraphError("params holds a credential, and params are stored with the run.")
    return data


def _param(params: Mapping[str, Any], source: Any) -> Any:
    return params[source.name]
