from support.commands import python
from support.components import ROOT
from support.local_model import serving

DEMO = ROOT / "examples" / "tickets" / "extract.py"


def test_the_demo_replays_a_repair_with_no_key(tmp_path):
    done = python(DEMO, cwd=tmp_path)
    assert (done.stdout.count("accepted"), "rejected" in done.stdout) == (6, True)
    assert done.stderr.startswith("0 requests sent")


def test_the_demo_runs_on_a_real_model_and_replays_with_the_server_stopped(tmp_path):
    with serving() as url:
        options = {"cwd": tmp_path, "env": {"LLAMACPP_BASE_URL": url}, "timeout": 900}
        live = python(DEMO, "llamacpp/smollm2", **options)
    again = python(DEMO, "llamacpp/smollm2", **options)
    assert (live.returncode, "accepted  Ticket(" in live.stdout) == (0, True)
    assert again.stdout == live.stdout
    assert again.stderr == f"0 requests sent, {live.stderr.split()[0]} replayed\n"
