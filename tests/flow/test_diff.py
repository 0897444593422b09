from support.commands import trueup

FLOW = """
from pydantic import BaseModel
from trueup import Dag

class Tagged(BaseModel):
    tags: set[str]

dag = Dag(root=".")

@dag.node
def tagged():
    return [Tagged(tags=set("abcdefg"))]
"""


def test_an_equal_result_with_a_set_is_unchanged_between_processes(tmp_path):
    (tmp_path / "flow.py").write_text(FLOW)
    runs = [trueup("run", "flow.py", cwd=tmp_path, env={"PYTHONHASHSEED": seed}) for seed in "12"]
    printed = trueup("diff", *(run.stdout.split()[0] for run in runs), cwd=tmp_path).stdout
    assert printed.startswith("1 unchanged")
