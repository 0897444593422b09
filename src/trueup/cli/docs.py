"""List the manual's pages, print one or a section of it, or find words in all of them.

  trueup docs tutorial
  trueup docs api#Dag
  trueup docs --find outcome unknown

Exit status 1 means that --find found nothing.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trueup.cli.output import inert, print_table
from trueup.errors import ConfigError

WIDTH = 200  # of a line that --find shows


class Line(NamedTuple):
    text: str
    headings: tuple[str, ...]  # of the sections that hold it, the outermost first


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("page", nargs="?", metavar="PAGE[#SECTION]", help="default: list the pages")
    finds = "print the lines that hold every word, in any case"
    add("-f", "--find", nargs="+", metavar="WORDS", help=finds)


def run(options: argparse.Namespace) -> int:
    if options.find is not None:
        return _find(" ".join(options.find), [options.page] if options.page else list(_pages()))
    if options.page:
        print(read_page(options.page), end="")
    else:
        print_table([name, _lines(name)[0].text.strip("# \n")] for name in _pages())
        print("\nPrint one with `trueup docs PAGE`, or search with `trueup docs --find WORDS`.")
    return 0


def read_page(place: str) -> str:
    """The text of ``page`` or ``page#section``, as a link between pages names it."""
    return "".join(line.text for line in _lines(place))


def anchor(heading: str) -> str:
    """A heading as GitHub spells it in a link."""
    return re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")


def _find(words: str, places: list[str]) -> int:
    if not (wanted := words.lower().split()):
        raise ConfigError("Give --find a word to look for.")
    status = 1
    for place in places:
        for text, headings in _lines(place):
            if all(word in text.lower() for word in wanted):
                status = 0
                section = f"#{headings[-1]}" if len(headings) > 1 else ""
                print(f"{place.partition('#')[0]}{section}: {_around(text.strip(), wanted[0])}")
    if status:
        print(inert(f"No line of the manual holds {words!r}. Try fewer words."), file=sys.stderr)
    return status


def _around(text: str, word: str) -> str:
    start = max(0, min(text.lower().find(word) - WIDTH // 2, len(text) - WIDTH))
    return f"{'…' * bool(start)}{text[start : start + WIDTH]}{'…' * (len(text) > start + WIDTH)}"


def _lines(place: str) -> list[Line]:
    name, _, section = place.partition("#")
    pages = _pages()
    if "examples" in Path(name).parts:
        raise ConfigError("The examples are in trueup's repository, and are not installed.")
    if (page := pages.get(name.lower().removeprefix("docs/").removesuffix(".md"))) is None:
        raise ConfigError(
            f"There is no page {name!r}. The pages are: {', '.join(pages)}. "
            "To search them, use `trueup docs --find WORDS`."
        )
    lines = list(_read(page))
    chosen = [line for line in lines if not section or anchor(section) in line.headings]
    if not chosen:
        known = dict.fromkeys(heading for line in lines for heading in line.headings[1:])
        raise ConfigError(
            f"{page.stem} has no section {section!r}. Try `trueup docs {page.stem} --find "
            f"{section}`, or one of: {', '.join(known)}."
        )
    return chosen


def _read(page: Path) -> Iterator[Line]:
    headings: tuple[str, ...] = ()
    is_code = False
    for text in page.read_text("utf-8").splitlines(keepends=True):
        is_code ^= text.startswith("```")
        if not is_code and (heading := re.match(r"(#+) (.+)", text)):
            headings = (*headings[: len(heading[1]) - 1], anchor(heading[2]))
        yield Line(text, headings)


def _pages() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # The wheel carries docs/ inside the package. An editable install reads the checkout's.
    folder = package / "docs" if (package / "docs").is_dir() else package.parents[1] / "docs"
    return {page.stem: page for page in sorted(folder.glob("*.md"))}
