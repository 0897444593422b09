"""What the tests of the profile and the report share."""

import io
from contextlib import chdir, redirect_stderr, redirect_stdout

from trueup import Usage
from trueup.cli import main
from trueup.testing import Reply

MODELS = {"default": "openai/gpt-5"}
HOSTILE = (
    '</script><!--<script>alert(1)</script><img src=x onerror="alert(2)">\n'
    '```\n# x | [a](b) `c` "] %%{init: {}}%% $$x$$ \x1b[2J\x07\r\u202e {data} __proto__'
)


def paid(text, usd=1.0, **more):
    return Reply(text, usage=Usage(100, 10, cost_usd=usd), **more)


def command(folder, *arguments, status=0):
    """What the command prints, or its error. It runs in this process, which is much quicker."""
    out, errors = io.StringIO(), io.StringIO()
    with chdir(folder), redirect_stdout(out), redirect_stderr(errors):
        assert main(list(map(str, arguments))) == status, errors.getvalue()
    return (errors if status else out).getvalue()
