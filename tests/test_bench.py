"""The benchmark, at a size that only shows that it runs. No time is asserted."""

import json
import subprocess
import sys

import pytest

from support.components import ROOT, need

PARTS = sorted(path.stem for path in ROOT.glob("bench/parts/[a-z]*.py") if "_" not in path.stem)


def bench(tmp_path, *arguments):
    command = [sys.executable, ROOT / "bench/run.py", "--size", "quick", "--seed", "1", "--alone"]
    command += ["--json", tmp_path / "all.json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout, json.loads((tmp_path / "all.json").read_text())["rows"]


@pytest.mark.parametrize("part", PARTS)
def test_each_part_measures_trueup_and_meets_no_target_against_an_absent_peer(part, tmp_path):
    table, rows = bench(tmp_path, part)
    assert rows
    for row in rows:
        assert row["work"] in table
        if row["verdict"] == "not measured":
            assert "not installed" in row["note"]
        else:
            assert (row["peer"] or "the limit").startswith(("the limit", "itself", "bare Python"))
        if row["ours"] is None:
            need(False, f"What {part} needs ({row['note']})", "make bench")


def test_the_table_on_the_page_is_replaced_and_the_rest_is_kept(tmp_path):
    page, old = tmp_path / "page.md", (ROOT / "docs/benchmarks.md").read_text()
    page.write_text(old)
    table, rows = bench(tmp_path, "calls", "--only", "repair", "--markdown", "--update", page)
    assert {row["work"].partition(",")[0] for row in rows} == {"Call and repair"}
    before, after = old.split("<!-- table -->")[0], old.split("<!-- /table -->")[1]
    assert page.read_text() == f"{before}<!-- table -->\n{table[:-1]}<!-- /table -->{after}"
