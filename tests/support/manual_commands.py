"""Checks the manual's shell commands without running them, and says which cannot be run."""

import re
import shlex
import shutil
import subprocess
import tomllib

from support.components import ROOT
from support.manual import TOOLS
from trueup.cli import build_parser

REPOSITORY = re.compile(r"(bench|scripts|examples|\.ci|tests/(?!recordings)\w+)/")
BUILT_IN = ("cd", "echo", "export", "printf", "true", "[")
# Other people's servers and clients. Only the shell's syntax is checked.
FOREIGN = ("curl", "dask", "nats-server", "initdb", "pg_ctl", "createdb", "psql")
ADDRESS = re.compile(r"\b(https?|postgres(ql)?|nats|tls|tcp)://")


def commands(script):
    """The words of each simple command, without its variables and redirections."""
    script = script.replace("\\\n", " ")
    inner = re.findall(r"\$\(([^()]*)\)", script)
    for line in [*re.sub(r"\$\([^()]*\)", "1", script).splitlines(), *inner]:
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        for word in lexer:
            if word in ("|", "||", "&&", ";", "&"):
                yield from filter(None, [words])
                words = []
            elif word in ("<", ">", ">>", ">&"):
                next(lexer)
            elif words or not re.match(r"\w+=", word):
                words.append(word)
        yield from filter(None, [words])


def check(script):
    """Fails on a command that cannot be right. Returns whether a test can also run them all."""
    subprocess.run([shutil.which("bash"), "-n", "-c", script], check=True)
    can_run = [_check(*words) for words in commands(script)]
    assert can_run, "The block has no command."
    return all(can_run) and not ADDRESS.search(script)


def _check(program, *arguments):
    arguments = [word.strip("[]") for word in arguments]  # brackets mark what is optional
    program = re.sub(r".*/bin/python$", "python", program)
    if program == "trueup":
        return _trueup(arguments)
    if program == "make":
        _make(arguments)
    elif program == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        named = re.findall(r"\w+", " ".join(re.findall(r"\[(.*)", "\n".join(arguments))))
        assert arguments[0] == "install"
        assert set(named) <= set(extras["optional-dependencies"])
    elif paths := list(filter(REPOSITORY.match, [program, *arguments])):
        assert all(map(_exists, paths)), paths
        if not program.endswith("pytest"):
            _has_flags(ROOT / paths[0], arguments)
    elif program not in FOREIGN:
        assert program in (*TOOLS, *BUILT_IN, "python", "pytest"), f"Nothing checks {program}."
        return True
    return False


def _trueup(arguments):
    if {"--help", "--version"} & set(arguments):
        return True
    try:
        options = build_parser(arguments[:1]).parse_args(arguments)
    except SystemExit:
        raise AssertionError(f"trueup {shlex.join(arguments)} does not parse.") from None
    never_ends = arguments[0] in ("daemon", "watch", "consume") and not (
        getattr(options, "once", False) or getattr(options, "dry_run", False)
    )
    return not (never_ends or arguments[0] == "agent" or getattr(options, "follow", False))


def _make(arguments):
    makefile, recipe = (ROOT / "Makefile").read_text(), ""
    for name, is_variable, value in (word.partition("=") for word in arguments):
        if is_variable:
            assert f"$({name})" in recipe, f"The target takes no {name}."
            assert all(map(_exists, filter(REPOSITORY.match, value.split()))), value
            for script in re.findall(r"python (\S+\.py)", recipe):
                _has_flags(ROOT / script, value.split())
        else:
            target = re.search(rf"(?m)^{re.escape(name)}:.*(\n\t.*)*", makefile)
            assert target, f"The Makefile has no target {name}."
            recipe = target[0]


def _has_flags(script, arguments):
    """By the text of the script and of the neighbours that it imports, since it may run long."""
    source = script.read_text()
    for name in re.findall(r"(?m)^(?:from|import) (\w+)", source):
        source += "".join(file.read_text() for file in script.parent.glob(f"{name}.py"))
    flags = [word for word in arguments if word.startswith("--")]
    missing = [flag for flag in flags if f'"{flag}"' not in source]
    assert not missing, f"{script} has no option {missing}."


def _exists(path):
    return (ROOT / path.partition("::")[0]).exists()
