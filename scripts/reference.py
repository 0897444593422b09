"""Write docs/api.md and docs/commands.md from the code. With --check, only compare.

It exits 1 if a public name, option or variable has no description, or a checked page is stale.
"""

from __future__ import annotations

import argparse
import ast
import re
import sys
from collections.abc import Iterator

from reference_api import Api
from reference_source import SOURCE, find, markdown, tree_of

from trueup.cli import COMMANDS, build_parser
from trueup.transports.providers import PROVIDERS

GENERATED = "It is generated from the code by `make reference`."
VARIABLES = {
    "TRUEUP_MODE": "The default [mode](recordings.md#modes). `replay` also overrules code.",
    "TRUEUP_NO_LIVE": "With `1`, only recordings and fakes answer.",
    "TRUEUP_STORE": "The PostgreSQL URL of the store that several machines share.",
    "TRUEUP_STORE_PATIENCE": "Seconds to wait for that server when it is away (default: 60).",
    "TRUEUP_LOG": "The [event log](events.md#commands), where none is named.",
    "TRUEUP_SITE": "The `site` of new events.",
    "TRUEUP_TOKEN": "The token of the [daemon](events.md#the-daemon).",
    "TRUEUP_TOKEN_FILE": "A file that holds that token.",
    "TRUEUP_REPLY_ID TRUEUP_ATTEMPT TRUEUP_CONSUMER TRUEUP_THREAD TRUEUP_PARENT TRUEUP_HOPS": (
        "Set for a consumer's [step](consumers.md#steps)."
    ),
    "TRUEUP_PI_SETTINGS TRUEUP_STEP_*": "Set for an agent's processes, for trueup's own use.",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "With `true`, spans hold content.",
    "SSL_CERT_FILE SSL_CERT_DIR HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY": (
        "See [connections](providers.md#connections)."
    ),
}


def api_page(undescribed: list[str]) -> Iterator[str]:
    api = Api()
    yield "# API reference: every public name, error, fixture and variable"
    yield (
        f"{GENERATED} `trueup docs api#Dag` prints one entry. `**options: CallOptions` stands "
        "for the keywords under [Options](#options). Where `output` is a `TypeForm[T]`, a JSON "
        "Schema dict also serves."
    )
    yield from api.modules()
    yield "## Errors\n\n" + "\n".join(api.error_tree())
    options, classes, aliases = api.mentioned_types()
    yield from ("## Options", *options, "## Other types", *classes)
    yield "## Type aliases\n\n" + "\n".join(aliases)
    yield "## pytest\n\n" + "\n".join(plugin(undescribed))
    yield "## Environment variables\n\n" + "\n".join(variables(undescribed))
    undescribed += api.undescribed


def plugin(undescribed: list[str]) -> Iterator[str]:
    module = "trueup.pytest_plugin"
    for node in ast.walk(tree_of(module)):
        match node:
            case ast.FunctionDef(name) if "pytest.fixture" in str(find(module, name).decorators):
                kind, says = "fixture", find(module, name).doc
            case ast.Call(ast.Attribute(attr="addoption" | "addini" as method)):
                given = {keyword.arg: keyword.value for keyword in node.keywords}
                name = node.args[0].value
                kind = "flag" if method == "addoption" else "ini option"
                texts = [given["help"]] if "help" in given else node.args[1:]
                says = "".join(text.value for text in texts)
                says += f" (default: `{given['default'].value}`)" if "default" in given else ""
            case _:
                continue
        undescribed += [] if says else [f"the {kind} {name}"]
        yield f"- `{name}` ({kind}): {says}"


def variables(undescribed: list[str]) -> Iterator[str]:
    code = "".join(file.read_text("utf-8") for file in SOURCE.rglob("*.py"))
    known = " ".join(VARIABLES).replace("*", "").split()
    unknown = set(re.findall(r"\bTRUEUP_[A-Z_]+", code)).difference(known)
    undescribed += [f"{name} in VARIABLES of scripts/reference.py" for name in sorted(unknown)]
    keys = dict.fromkeys(name for each in PROVIDERS.values() for name in each.key_variables)
    addresses = dict.fromkeys(each.url_variable for each in PROVIDERS.values())
    providers = {
        " ".join(keys): "The [providers'](providers.md#models) keys.",
        " ".join(addresses): "Their addresses.",
    }
    for names, says in (VARIABLES | providers).items():
        yield f"- {', '.join(f'`{name}`' for name in names.split())}: {says}"


def commands_page(undescribed: list[str]) -> Iterator[str]:
    yield "# Command reference: every command and option"
    yield (
        f"{GENERATED} `trueup COMMAND --help` prints the same, and `trueup --version` the version. "
        "[The trueup command](cli.md) has the settings and the exit statuses."
    )
    rows = (f"| [`{name}`](#{name}) | {says} |" for name, says in COMMANDS.items())
    yield "\n".join(["| Command | Does |", "|---|---|", *rows])
    for name in COMMANDS:
        (commands,) = subcommands(build_parser([name]))
        yield from command(name, commands.choices[name], "", undescribed)


def subcommands(parser: argparse.ArgumentParser) -> list[argparse._SubParsersAction]:
    return [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]


def command(
    name: str, parser: argparse.ArgumentParser, summary: str, undescribed: list[str]
) -> Iterator[str]:
    """From the parser's parts, since its own help changes with Python and the terminal."""
    yield f"{'##' + '#' * name.count(' ')} {name}"
    if not (description := parser.description or summary):
        undescribed.append(f"trueup {name}")
    for paragraph in description.strip().split("\n\n"):
        lines = paragraph.splitlines()
        is_list = all(line.startswith("  ") for line in lines)
        yield "\n".join(f"- `{line.strip()}`" for line in lines) if is_list else markdown(paragraph)
    rows = []
    for action in parser._actions:
        is_own = not isinstance(action, argparse._HelpAction | argparse._SubParsersAction)
        if is_own and action.help != argparse.SUPPRESS:
            undescribed += [] if action.help else [f"trueup {name} {spelling(action)}"]
            required = " (required)" if action.required and action.option_strings else ""
            rows.append(f"- `{spelling(action)}`{required}: {(action.help or '') % vars(action)}")
    if rows:
        yield "\n".join(rows)
    for inner in subcommands(parser):
        summaries = {action.dest: action.help for action in inner._choices_actions}
        for word, choice in inner.choices.items():
            yield from command(f"{name} {word}", choice, summaries.get(word) or "", undescribed)


def spelling(action: argparse.Action) -> str:
    value = action.metavar or action.dest.upper()
    if action.choices:
        value = "|".join(map(str, action.choices))
    value = {0: "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}.get(
        action.nargs, value
    )
    return f"{', '.join(action.option_strings)} {value}".strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing")
    check = parser.parse_args().check
    undescribed: list[str] = []
    faults = []
    for name, page in {"api.md": api_page, "commands.md": commands_page}.items():
        text = "\n\n".join(page(undescribed)) + "\n"
        text = re.sub(r"(?m)^(- .*)\n\n(?=- )", r"\1\n", text)
        text = re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](\1)", text)
        file = SOURCE.parent / "docs" / name
        if not check:
            file.write_text(text, "utf-8")
        elif file.read_text("utf-8") != text:
            faults.append(f"docs/{name} is stale. Run `make reference`.")
    faults += [f"No description: {name}" for name in undescribed]
    print(*faults, sep="\n", end="\n" if faults else "", file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
