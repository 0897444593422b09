"""Experiments, judges and prompt evolution. See docs/experiments.md."""

from trueup.evals.cells import Cell, CellContext, Judgment
from trueup.evals.evolution import Candidate, Evolution, Rejection, evolve_prompt
from trueup.evals.examples import load_examples
from trueup.evals.experiment import bench
from trueup.evals.judges import llm_judge, pairwise_judge
from trueup.evals.statistics import Difference, Estimate
from trueup.evals.subjects import Prompted, Variant, Workflow
from trueup.evals.summary import Report, Summary

__all__ = [
    "Candidate",
    "Cell",
    "CellContext",
    "Difference",
    "Estimate",
    "Evolution",
    "Judgment",
    "Prompted",
    "Rejection",
    "Report",
    "Summary",
    "Variant",
    "Workflow",
    "bench",
    "evolve_prompt",
    "llm_judge",
    "load_examples",
    "pairwise_judge",
]
