"""A consumer file, loaded and checked in full before any event is touched."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from trueup.errors import UnsupportedType
from trueup.events.config import Faults, Key, check_shape, dotted, make_spec
from trueup.events.errors import BadConsumer, Finding
from trueup.events.filters import Patterns
from trueup.events.spec import Spec, seconds
from trueup.events.templates import Template
from trueup.events.yaml_file import MAX_FILE, read_yaml
from trueup.schema import Target, target_for
from trueup.settings import Settings, load_settings

if TYPE_CHECKING:
    from trueup.agents.driver import CLIInvoker

Kind: TypeAlias = Literal["agent", "command", "model"]

PROMPT, SYSTEM, ATTACH = (("uniform", key) for key in ("prompt", "system", "attach"))
CWD, FILE = ("run", "cwd"), ("output", "file")

# The first of these keys that ``run`` has decides what it is, and which others it may have.
_RUN_KEYS: dict[Kind, str] = {
    "agent": "agent model tools bin cwd max_turns project mcp env timeout",
    "command": "command cwd timeout",
    "model": "model base_url api_key_env endpoint temperature max_tokens timeout",
}
_LOOKS_LIKE_ONE = re.compile(
    rb"^(?:\xef\xbb\xbf)?(?:source|uniform|lifecycle|join) *:", re.MULTILINE
)
NO_RUN = (
    "Nothing runs this step. Add run: {model: openai/gpt-5}, run: {agent: claude, tools: [Read]} "
    "or run: {command: [python, step.py]}, here or as run under [tool.trueup] in pyproject.toml."
)


@dataclass(eq=False)
class ConsumerFile:
    """``kind`` is ``None`` if neither the file nor the project says what runs the step."""

    faults: Faults
    data: dict[str, Any]
    settings: Settings
    run: dict[str, Any]
    kind: Kind | None
    spec: Spec = field(init=False)
    templates: dict[Key, Template] = field(default_factory=dict)
    target: Target[Any] | None = None
    timeout: float = 600.0
    tools: frozenset[str] = frozenset()
    is_harmless: bool = False

    @property
    def can_read(self) -> bool:
        return self.kind == "command" or bool(self.tools & {"Read", "Bash", "mcp"})

    def value(self, section: str, key: str, default: Any = None) -> Any:
        return self.data.get(section, {}).get(key, default)

    def invoker(self, env: Mapping[str, str]) -> CLIInvoker:
        from trueup import agents

        make = agents.cli_invoker if self.run["agent"] == "claude" else agents.pi_invoker
        passed = {name: os.environ[name] for name in self.run.get("env", ()) if name in os.environ}
        program = self.run.get("bin", self.run["agent"])
        invoker: CLIInvoker = make(bin=program, model=self.run.get("model"), env=passed | dict(env))
        return invoker


def load(path: Path, settings: Settings | None = None) -> ConsumerFile:
    """Raises ``BadConsumer`` with every fault that it finds."""
    settings = settings or load_settings()
    if path.is_dir():
        path /= "consumer.yaml"
    data, lines = read_yaml(path)
    faults = Faults(str(path), lines)
    if isinstance(data, dict) and "name" not in data:
        stem = path.absolute().parent.name if path.stem == "consumer" else path.stem
        data["name"] = stem.removesuffix(".consumer")
    check_shape(data, faults)
    file = ConsumerFile(faults, data, settings, *_run(data.get("run", {}), settings, faults))
    _check_run(file)
    file.spec = make_spec(data, faults, file.is_harmless)
    _compile_templates(file)
    try:
        if (schema := file.value("output", "schema")) is not None:
            file.target = target_for(schema)
    except UnsupportedType as error:
        key = ("output", "schema", *getattr(error.__cause__, "instance_path", ()))
        faults.add(key, f"{dotted(key)}: {error}")
    fresh, resumed = (file.value("session", key, ()) for key in ("fresh_types", "resume_types"))
    both = [*filter(Patterns(fresh).match, resumed), *filter(Patterns(resumed).match, fresh)]
    if both:
        faults.add(("session", "resume_types"), f"{both[0]} is listed as both fresh and resumed.")
    faults.stop_if_any()
    return file


def _run(
    own: dict[str, Any], settings: Settings, faults: Faults
) -> tuple[dict[str, Any], Kind | None]:
    run = own
    if not own.keys() & _RUN_KEYS.keys() and settings.run:
        project = settings.root / "pyproject.toml"
        text = project.read_text("utf-8-sig").splitlines()
        lines = (n for n, line in enumerate(text, 1) if re.match(r"\s*run\b|.*trueup\.run", line))
        check_shape({"run": settings.run}, Faults(str(project), {(): next(lines, 1)}))
        run = {**settings.run, **own}
    kind = next((kind for kind in _RUN_KEYS if kind in run), None)
    for key in run if kind else ():
        if kind and key not in _RUN_KEYS[kind].split():
            faults.add(("run", key), f"run.{key} does not go with run.{kind}.")
    return run, kind


def _check_run(file: ConsumerFile) -> None:
    run, faults = file.run, file.faults
    with faults.at("run", "timeout"):
        file.timeout = seconds(run.get("timeout", "1h" if file.kind == "agent" else "10m"))
        if not file.timeout:
            raise ValueError("it must be more than 0")
    if file.kind == "agent":
        from trueup.agents.tools import Toolset

        with faults.at("run", "tools"):
            native = file.invoker({}).native_tools
            tools = Toolset(run.get("tools", ()), run.get("mcp", {}), native)
            file.tools = frozenset([*tools.rules, *(["mcp"] if tools.mcp else [])])
            file.is_harmless = tools.reach in ("none", "read")
    elif file.kind == "model":
        from trueup.events.model_step import transport_for

        file.is_harmless = True
        with faults.at("run", "model"):
            transport_for(file).resolve("default")
    elif file.kind == "command":
        if any(re.search(r"\{\{\W*\.payload", str(word)) for word in run["command"]):
            message = "run.command is not a template. Put the field in uniform.prompt: the "
            faults.add(("run", "command"), f"{message}command gets that on standard input.")
        for key in (SYSTEM, ATTACH):
            if file.value(*key):
                faults.add(key, f"A command gets only the prompt, so remove {'.'.join(key)}.")


def _compile_templates(file: ConsumerFile) -> None:
    sources: dict[Key, str | None] = {key: file.value(*key) for key in (PROMPT, SYSTEM, FILE)}
    sources[CWD] = file.run.get("cwd")
    for number, entry in enumerate(file.value(*ATTACH, ())):
        is_field = re.fullmatch(r"\.(payload|meta)(\.\w+)+", entry)
        sources[*ATTACH, number] = f"{{{{{entry}}}}}" if is_field else entry
    subscription = file.spec.subscription
    has = {"window": subscription.window, "events": subscription.window or subscription.join}
    for key, source in sources.items():
        with file.faults.at(*key):
            if source is not None:
                file.templates[key] = template = Template(source)
                for root in {each.path[0] for each in template.fields} & has.keys():
                    if not has[root]:
                        needs = "a window" if root == "window" else "a join or a window"
                        raise ValueError(f".{root} exists only in a consumer with {needs}")


def find(paths: Iterable[Path]) -> Iterator[Path]:
    """Files as they are, and in folders the YAML files that look like consumers."""
    for path in paths:
        if not path.is_dir():
            yield path
        for folder, inner, names in os.walk(path):
            inner[:] = sorted(n for n in inner if n[0] != "." and n != "node_modules")
            if "pyvenv.cfg" in names:
                inner.clear()
            for file in (Path(folder, name) for name in sorted(names)):
                if file.suffix in (".yaml", ".yml") and file.is_file() and _is_consumer(file):
                    yield file


def _is_consumer(path: Path) -> bool:
    if path.stem.endswith("consumer"):
        return True
    try:
        data = read_yaml(path)[0]
    except BadConsumer:
        is_small = os.access(path, os.R_OK) and path.stat().st_size <= MAX_FILE
        return is_small and bool(_LOOKS_LIKE_ONE.search(path.read_bytes()))
    return isinstance(data, dict) and bool(data.keys() & {"source", "uniform", "lifecycle", "join"})


def load_all(paths: Iterable[Path]) -> tuple[list[ConsumerFile], list[Finding]]:
    """The consumers that load, and the faults of the others. Duplicate names are faults."""
    settings = load_settings()
    files: dict[str, ConsumerFile] = {}
    findings: list[Finding] = []
    for path in {path.resolve(): path for path in find(paths)}.values():
        try:
            file = load(path, settings)
        except BadConsumer as error:
            findings += [finding for finding in error.findings if finding not in findings]
            continue
        if (first := files.setdefault(file.spec.name, file)) is not file:
            message = (
                f"The name {file.spec.name} is also that of {first.faults.file}, so only one of "
                "them would answer each event. Give one another with `name:`."
            )
            line = file.faults.line(("name",))
            findings.append(Finding(str(path), line, "error", "duplicate-name", message))
    return list(files.values()), findings
