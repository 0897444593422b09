"""Make one call, and print the validated value as one line of JSON.

  trueup call "Score this scene:" - -m openai/gpt-5 -s verdict.schema.json < scene.txt
  trueup call "Read this invoice" -a invoice.pdf -s shop.models:Invoice -d recordings

Exit status: 2 bad input or no key, 3 no valid reply, 4 truncated, 5 refused,
6 provider error, 8 no recording under replay, 9 damaged recording.
"""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from trueup.calls.call import Plan
from trueup.calls.caller import LLMCaller
from trueup.calls.loop import Contract, TextContract, TypedContract
from trueup.calls.modes import MODES
from trueup.cli import inputs
from trueup.cli.output import as_data, inert, print_json, report
from trueup.errors import ConfigError
from trueup.schema import target_for
from trueup.settings import load_settings
from trueup.transports import StdlibTransport

_OPTIONS = ("system", "max_repairs", "lessons", "timeout", "temperature", "max_tokens")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_prompt(parser)
    inputs.add_output(parser)
    add = parser.add_argument
    add("-m", "--model", help="provider/name (default: model under [tool.trueup])")
    inputs.add_attach(parser)
    add("--system", metavar="TEXT", help="the system prompt")
    add("--lesson", dest="lessons", action="append", metavar="TEXT", help="standing advice")
    add("--base-url", metavar="URL", help="another server; it gets no key unless --api-key-env")
    add("--api-key-env", metavar="NAME", help="the variable that holds the key")
    add("--endpoint", metavar="NAME", help="stands for --base-url in the recording's key")
    inputs.add_cache_dir(parser, "nothing is recorded")
    add("--mode", choices=MODES, help="default: TRUEUP_MODE, else auto")
    add(
        "--seed",
        type=lambda text: int(text) if text.removeprefix("-").isdecimal() else text,
        help="salts the key, to draw another sample",
    )
    add("--max-repairs", type=int, metavar="N", help="rejected replies sent back (default: 2)")
    add("--retries", type=int, default=3, metavar="N", help="after transient failures (default: 3)")
    add("--timeout", type=inputs.duration, metavar="TIME", help="for one request (default: 10m)")
    add("--temperature", type=float, metavar="T", help="default: the provider's")
    add("--max-tokens", type=int, metavar="N", help="the cap on each reply")
    add("--full", action="store_true", help="print ok, value, error, usage, cached and key")


def run(options: argparse.Namespace) -> int:
    target = None if options.schema is None else target_for(inputs.load_output(options.schema))
    contract: Contract[Any] = TextContract(None) if target is None else TypedContract(target, None)
    given = {name: vars(options)[name] for name in _OPTIONS if vars(options)[name] is not None}
    _refuse_file_names(options)
    plan = Plan(_caller(options), contract, "default", given)
    call = plan.call([*inputs.read_prompt(options.prompt), *options.attach])
    with warnings.catch_warnings(record=True) as caught:
        result = call.complete()
    for warning in caught:
        print(inert(f"trueup: warning: {warning.message}"), file=sys.stderr)
    value = as_data(target, result.value) if target and result.ok else result.value
    if options.full:
        print_json({"ok": result.ok, "value": value, **result.summary()})
    elif result.ok and target:
        print_json(value)
    elif result.ok:
        print(inert(result.value) if sys.stdout.isatty() else result.value)
    return 0 if result.ok else report(result.error)


def _refuse_file_names(options: argparse.Namespace) -> None:
    """A model that is shown only a file's name invents the content."""
    for part in options.prompt:
        if Path(part).suffix and os.path.isfile(part) and Path(part) not in options.attach:
            raise ConfigError(
                f"{part} is a file, and the model would get only its name. Send it with "
                f"--attach {part}. To send just the name, quote it with the rest of the prompt."
            )


def _caller(options: argparse.Namespace) -> LLMCaller:
    settings = load_settings()
    if not (model := options.model or settings.model):
        raise ConfigError("Name a model with --model provider/name, or under [tool.trueup].")
    base_url, api_key_env = settings.access(model, options.base_url, options.api_key_env)
    transport = StdlibTransport(
        aliases={"default": model},
        base_url=base_url,
        api_key_env=api_key_env,
        endpoint=options.endpoint,
    )
    store, retries = options.cache_dir or settings.address, options.retries
    return LLMCaller(transport, seed=options.seed, mode=options.mode, store=store, retries=retries)
