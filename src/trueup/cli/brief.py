"""Print the one-page guide for a coding agent that works in a project which uses trueup."""

from __future__ import annotations

import argparse

from trueup.cli.docs import read_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> int:
    print(read_page("brief"), end="")
    return 0
