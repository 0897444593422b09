"""Workflows whose bodies run again and whose calls replay. See docs/workflows.md."""

from trueup.flow.agent_task import AgentTask
from trueup.flow.capsules import AgentSpec
from trueup.flow.context import AsyncContext, Context
from trueup.flow.dag import Dag
from trueup.flow.errors import (
    AmbiguousAttemptError,
    EffectFailed,
    FlowError,
    GraphError,
    OutputConflict,
    RunChanged,
    UnstorableValue,
)
from trueup.flow.fleet.crew import ClusterLost, FleetError, WorkerLost
from trueup.flow.retry import RetryPolicy
from trueup.flow.run import Run

__all__ = [
    "AgentSpec",
    "AgentTask",
    "AmbiguousAttemptError",
    "AsyncContext",
    "ClusterLost",
    "Context",
    "Dag",
    "EffectFailed",
    "FleetError",
    "FlowError",
    "GraphError",
    "OutputConflict",
    "RetryPolicy",
    "Run",
    "RunChanged",
    "UnstorableValue",
    "WorkerLost",
]
