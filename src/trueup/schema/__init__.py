"""Output types: their validators, their JSON Schemas and how a prompt shows them."""

from typing import TYPE_CHECKING

from trueup.schema.target import Target, target_for

__all__ = ["Output", "Target", "target_for"]

if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, TypeAlias

    from typing_extensions import TypeForm, TypeVar

    T = TypeVar("T", default=Any)  # a JSON Schema says nothing of T, and gives Any

    Output: TypeAlias = TypeForm[T] | Mapping[str, Any]
