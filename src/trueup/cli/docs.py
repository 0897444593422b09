"""List the manual's pages, or print one."""

from __future__ import annotations

import argparse
from pathlib import Path

from trueup.cli.output import print_table
from trueup.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("page", nargs="?")


def run(options: argparse.Namespace) -> int:
    if options.page:
        print(read_page(options.page), end="")
    else:
        print_table([name, read_page(name).partition("\n")[0].lstrip("# ")] for name in _pages())
        print("\nPrint one with: trueup docs PAGE")
    return 0


def read_page(name: str) -> str:
    pages = _pages()
    if (page := pages.get(name.lower().removesuffix(".md"))) is None:
        raise ConfigError(f"There is no page {name!r}. The pages are: {', '.join(pages)}.")
    return page.read_text("utf-8")


def _pages() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # The wheel carries docs/ inside the package. An editable install reads the checkout's.
    folder = package / "docs" if (package / "docs").is_dir() else package.parents[1] / "docs"
    return {page.stem: page for page in sorted(folder.glob("*.md"))}
