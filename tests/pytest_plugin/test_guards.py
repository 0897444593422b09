import pytest

from support.commands import python
from support.flows import write

FLOW = "from trueup import Dag\ndag = Dag()\ndag.node('a')(lambda: {})\n"
PYTEST = '[tool.pytest.ini_options]\ntestpaths = ["tests"]\npythonpath = ["src"]\n'


@pytest.fixture
def run(tmp_path):
    def run(*arguments, settings='flows = ["sloppy.py", "broken:dag"]'):
        write(tmp_path, {"pyproject.toml": f"{PYTEST}[tool.trueup]\n{settings}"})
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return python("-m", "pytest", "-p", "trueup", *arguments, cwd=tmp_path, env=env).stdout

    files = {
        "sloppy.py": FLOW.format("open('out', 'w')"),
        "src/broken.py": FLOW.format("1") + "dag.node('b')(lambda missing: 1)",
        "tests/test_it.py": """
            import sys

            def test_it():
                assert not [name for name in sys.modules if name.startswith("trueup.settings")]
        """,
    }
    write(tmp_path, files)
    return run


def test_the_items_run_under_xdist_and_show_warnings(run):
    printed = run("-p", "xdist", "-n", "2", "-k", "guards")
    assert "1 failed, 1 passed, 1 warning" in printed
    assert "src/broken.py:4: graph: The node 'b' needs 'missing'" in printed
    assert "sloppy.py:3: GuardWarning: raw-write: " in printed


def test_an_item_runs_by_its_id_and_a_filter_makes_it_strict(run):
    strict = "error::trueup.flow.guards.GuardWarning"
    printed = run("pyproject.toml::guards[sloppy.py]", "-W", strict)
    assert ("= 1 failed" in printed, "\nsloppy.py:3: raw-write: " in printed) == (True, True)


@pytest.mark.parametrize(
    ("arguments", "count"), [([], 2), (["."], 2), (["tests"], 2), (["tests/test_it.py"], 0)]
)
def test_each_flow_is_collected_once_unless_only_files_are_named(run, arguments, count):
    assert run("--collect-only", "-q", *arguments).count("pyproject.toml::guards[") == count


def test_a_bad_setting_is_an_error_of_collection(run):
    printed = run(settings='flows = "flow.py"')
    assert ("flows must be a list" in printed, "1 error" in printed) == (True, True)


def test_nothing_is_loaded_in_a_project_that_lists_no_flows(run):
    assert "= 1 passed in" in run(settings='model = "openai/m"\n# flows = ["flow.py"]')
