"""The pytest plugin. It loads no more of trueup until a test or the configuration uses it."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from trueup.agents.task import Recorded
    from trueup.calls.caller import LLMCaller
    from trueup.pytest_plugin.suite import Suite

_SUITE: pytest.StashKey[Suite] = pytest.StashKey()
WORKER_OUTPUT = "trueup"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("trueup").addoption(
        "--llm-record",
        action="store_true",
        help="send the model calls that have no recording, and record them",
    )
    parser.addini(
        "llm_recordings", "folder that llm_caller replays from", default="tests/recordings"
    )
    parser.addini(
        "llm_forbid_live",
        "forbid live model requests from every caller, unless --llm-record is given",
        type="bool",
        default=False,
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # This early, because importing a conftest can already make a call.
    _forbid_live(early_config, early_config.known_args_namespace.llm_record)


def pytest_configure(config: pytest.Config) -> None:
    _forbid_live(config, config.getoption("llm_record"))
    if config.getoption("llm_record") or config.getini("llm_forbid_live"):
        suite_of(config)


def _forbid_live(config: pytest.Config, recording: bool) -> None:
    if config.getini("llm_forbid_live") and not recording:
        from trueup.calls import modes

        patch = pytest.MonkeyPatch()  # the environment reaches subprocesses too
        patch.setenv(modes.NO_LIVE_VARIABLE, "1")
        patch.setattr(modes, "no_live", True)
        config.add_cleanup(patch.undo)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name != "pyproject.toml" or not _lists_flows(file_path):
        return None
    from trueup.pytest_plugin.guards import Flows

    return Flows.from_parent(parent, path=file_path)


@pytest.hookimpl(tryfirst=True)  # before -k and -m select
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    root = session.config.rootpath
    files = (folder / "pyproject.toml" for folder in (root, *root.parents))
    if (file := next(filter(Path.is_file, files), None)) and _lists_flows(file):
        from trueup.pytest_plugin.guards import add_items

        add_items(session, file, items)


def _lists_flows(file: Path) -> bool:
    """A first look, which loads nothing. The settings have the last word."""
    text = file.read_bytes()
    return b"tool.trueup" in text and bool(re.search(rb"(?m)^[^#\n]*\bflows\W?\s*=", text))


def suite_of(config: pytest.Config) -> Suite:
    if _SUITE not in config.stash:
        from trueup.pytest_plugin.suite import Suite

        config.stash[_SUITE] = Suite(config)
    return config.stash[_SUITE]


@pytest.fixture(scope="session")
def llm_caller(pytestconfig: pytest.Config) -> Callable[..., LLMCaller]:
    """``llm_caller("provider/name", **options)``: a caller that replays from tests/recordings.

    It goes live only under ``--llm-record``. A transport can stand in place of the model.
    """
    return suite_of(pytestconfig).llm_caller


@pytest.fixture
def llm_invoker(pytestconfig: pytest.Config) -> Callable[..., Recorded]:
    """``llm_invoker(invoker)``: the invoker, with its steps replayed from tests/recordings.

    It goes live only under ``--llm-record``. ``llm_invoker(model=...)`` is for the claude CLI.
    """
    from trueup.pytest_plugin.invokers import invoker_factory

    return invoker_factory(suite_of(pytestconfig))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A miss in the test's fixtures counts too: the misses are cleared only before its set-up."""
    suite = item.config.stash.get(_SUITE, None)
    if suite is None:
        return (yield)
    with suite.failing_on_a_miss(item):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if _SUITE in item.config.stash:
        item.config.stash[_SUITE].misses.clear()


def pytest_sessionfinish(session: pytest.Session) -> None:
    output = getattr(session.config, "workeroutput", None)
    if output is not None and _SUITE in session.config.stash:
        output[WORKER_OUTPUT] = session.config.stash[_SUITE].export()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    if tally := getattr(node, "workeroutput", {}).get(WORKER_OUTPUT):
        suite_of(node.config).absorb(tally)


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if _SUITE in config.stash:
        config.stash[_SUITE].summarise(terminalreporter)
