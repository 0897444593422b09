"""The shell of every page: one file, which can load nothing and run only trueup's own script."""

from __future__ import annotations

import html
import json
import re
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files

from trueup import credentials

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<main id="page"><noscript>This page needs JavaScript. It loads nothing else.</noscript></main>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def page(title: str, data: object, assets: Sequence[str]) -> str:
    """A page whose scripts find ``data``, less any known credential, as ``DATA``.

    ``assets`` names .css and .js files of this package. They follow base.css and base.js, and
    the scripts share one scope. The policy makes the browser refuse ``innerHTML`` and its like,
    so a script builds the page with ``h`` and text stays text.
    """
    names = ["assets/base.css", "assets/base.js", *assets]
    style, script = (
        "\n".join(
            files("trueup.report").joinpath(name).read_text("utf-8")
            for name in names
            if name.endswith(suffix)
        )
        for suffix in (".css", ".js")
    )
    policy = (
        f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    title = html.escape(credentials.scrub(title)).encode("ascii", "xmlcharrefreplace").decode()
    return _PAGE.format(policy=policy, title=title, style=style, script=script, data=_json(data))


def _source(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def _json(data: object) -> str:
    """It has no ``<``, so nothing in it can end its element."""
    text = _dump(data)
    if credentials.holds_credential(text):
        text = _dump(credentials.scrub_data(data))
    if re.search(rb"[:,\[](NaN|-?Infinity)[,\]}]", text):  # a browser's JSON has neither
        text = _dump(json.loads(text, parse_constant=lambda _: None))
    return text.decode().replace("<", "\\u003c")


def _dump(data: object) -> bytes:
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # half a surrogate pair becomes its JSON escape
