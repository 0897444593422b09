"""Run a workflow. Its bodies are executed again, and the calls that it has made before replay.

  trueup run flow.py
  trueup run shop.flows:nightly -t report -p mode=concise --force extract@T-17

Exit status: 0 done, 75 pending (a checkpoint, or a retry that is not due), 1 failed,
2 a fault that was found before the run began.
"""

from __future__ import annotations

import argparse

from trueup.cli import standing, workflows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workflows.add_flow(parser)
    workflows.add_scope(parser)
    workflows.add_workers(parser)


def run(options: argparse.Namespace) -> int:
    dag, params = workflows.load_dag(options), dict(options.param)
    return standing.carry_out(
        dag,
        options,
        lambda: dag.run(
            options.target, force=options.force, params=params, workers=options.workers
        ),
    )
