"""Where each provider lives and what it accepts, as data."""

from __future__ import annotations

import os
from typing import Literal, NamedTuple

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"


class Dialect(NamedTuple):
    """What a server accepts. The defaults assume least, for a server that we do not know."""

    wire: Literal["chat", "responses", "anthropic", "gemini"] = "chat"
    subset: str = "portable"  # a row of schemas.SUBSETS
    official: bool = False  # it is the API's maker, so it has the newest fields
    shows_schema: bool = False
    schema_with_tools: bool = False  # elsewhere a schema keeps the model from calling tools
    media: tuple[str, ...] = (*IMAGES, PDF)
    extra: dict[str, object] | None = None  # goes into every request
    reports_cost: bool = False
    cuts_prompts: bool = False


class Provider(NamedTuple):
    account: str  # providers of one account share a key
    url: str | None
    url_variable: str
    key_variables: tuple[str, ...]
    dialect: Dialect
    elsewhere: Dialect | None = None  # the dialect at any other address, if that differs
    root: str = ""  # the API's path, for an address that leaves it out
    key_header: str = "authorization"
    needs_key: bool = True


_OPENAI = Dialect(
    "chat", "openai", True, shows_schema=True, schema_with_tools=True, extra={"store": False}
)
_GEMINI_MEDIA = ("image/", "audio/", "video/", PDF)
_LOCAL = Dialect(subset="grammar", media=IMAGES)
_OPENAI_ACCOUNT = "openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)

PROVIDERS = {
    "openai": Provider(*_OPENAI_ACCOUNT, _OPENAI, Dialect()),
    "openai-responses": Provider(
        *_OPENAI_ACCOUNT,
        _OPENAI._replace(wire="responses"),
        Dialect("responses", extra={"store": False}),
    ),
    "anthropic": Provider(
        "anthropic",
        "https://api.anthropic.com/v1",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        Dialect("anthropic", "anthropic", True, shows_schema=True, schema_with_tools=True),
        Dialect("anthropic", "anthropic", schema_with_tools=True),
        root="/v1",
    ),
    "gemini": Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        "GOOGLE_GEMINI_BASE_URL",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),  # in the order of Google's SDK
        Dialect("gemini", "gemini", True, True, schema_with_tools=True, media=_GEMINI_MEDIA),
        Dialect("gemini", "gemini", media=_GEMINI_MEDIA),
        root="/v1beta",
        key_header="x-goog-api-key",
    ),
    "azure": Provider(
        "azure",
        None,
        "AZURE_OPENAI_ENDPOINT",
        ("AZURE_OPENAI_API_KEY",),
        _OPENAI._replace(subset="portable"),
        root="/openai/v1",
        key_header="api-key",
    ),
    "openrouter": Provider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        ("OPENROUTER_API_KEY",),
        Dialect(
            # Without require_parameters it may pick a host that drops the schema or a parameter.
            extra={"provider": {"require_parameters": True, "data_collection": "deny"}},
            reports_cost=True,
        ),
    ),
    "ollama": Provider(
        "ollama",
        "http://127.0.0.1:11434/v1",
        "OLLAMA_HOST",
        ("OLLAMA_API_KEY",),
        _LOCAL._replace(cuts_prompts=True),
        root="/v1",
        needs_key=False,
    ),
    "vllm": Provider(
        "vllm",
        "http://127.0.0.1:8000/v1",
        "VLLM_BASE_URL",
        ("VLLM_API_KEY",),
        _LOCAL,
        root="/v1",
        needs_key=False,
    ),
    "llamacpp": Provider(
        "llamacpp",
        "http://127.0.0.1:8080/v1",
        "LLAMACPP_BASE_URL",
        ("LLAMACPP_API_KEY",),
        _LOCAL,
        root="/v1",
        needs_key=False,
    ),
}

# These reject a schema beside tools. The schema is then left out, so the prompt must carry it.
_SCHEMA_OR_TOOLS = ("gemini-1", "gemini-2")


def key_variables() -> dict[str, tuple[str, ...]]:
    """The environment variables that can hold each provider's key, in the order tried."""
    return {name: provider.key_variables for name, provider in PROVIDERS.items()}


def own_url(provider: Provider) -> str | None:
    """The provider's address, or where the environment has moved it."""
    return os.environ.get(provider.url_variable, "").strip() or provider.url


def dialect_at(provider: Provider, url: str | None, model: str) -> Dialect:
    address = (url or "").rstrip("/")
    at_home = provider.url in (address, address + provider.root)
    dialect = provider.dialect if at_home else provider.elsewhere or provider.dialect
    if model.removeprefix("models/").startswith(_SCHEMA_OR_TOOLS):
        return dialect._replace(shows_schema=False, schema_with_tools=False)
    return dialect
