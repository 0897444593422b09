"""Output types: their validators, their JSON Schemas and how a prompt shows them."""

from trueup.schema.target import Target, target_for

__all__ = ["Target", "target_for"]
