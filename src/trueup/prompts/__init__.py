"""Fenced material, strict templates and layered prompts. See docs/prompts.md."""

from trueup.prompts.material import clip, inject
from trueup.prompts.spec import (
    CarryRef,
    FileRef,
    InputRef,
    ItemRef,
    ParamRef,
    PromptAxis,
    PromptLayer,
    PromptMaterial,
    PromptRef,
    PromptSpec,
)
from trueup.prompts.template import PromptError, render_template

__all__ = [
    "CarryRef",
    "FileRef",
    "InputRef",
    "ItemRef",
    "ParamRef",
    "PromptAxis",
    "PromptError",
    "PromptLayer",
    "PromptMaterial",
    "PromptRef",
    "PromptSpec",
    "clip",
    "inject",
    "render_template",
]
