"""Every Python block of the manual runs, each page in an empty folder."""

import re

import pytest

from support.commands import python
from support.components import ROOT
from support.provider_server import ProviderServer

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_code_on_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    with ProviderServer(['{"score": 7, "reason": "The first line sets the stakes."}']) as server:
        env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "dummy"}
        done = python("page.py", cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("[A-Q]*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
