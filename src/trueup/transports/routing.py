"""From a model name or alias to a route. Replay needs nothing else of a transport."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from trueup.errors import ConfigError
from trueup.messages import Route


def find_route(
    model: str, aliases: Mapping[str, str], providers: Collection[str] | None, endpoint: str | None
) -> Route:
    """``providers`` lists the names that exist, or is ``None`` if any may."""
    name = aliases.get(model, model)
    provider, _, rest = name.partition("/")
    if provider and rest.strip() and (providers is None or provider in providers):
        return Route(provider, rest, endpoint)
    listed = f" The providers are {', '.join(providers)}." if providers else ""
    if provider and rest.strip():
        raise ConfigError(
            f"Unknown provider {provider!r} in the model {name!r}.{listed} For a compatible "
            f"server use 'openai/{name}' with base_url=, and for others LiteLLMTransport."
        )
    raise ConfigError(
        f"The model {name!r} is neither an alias nor of the form 'provider/name'. "
        f"The aliases are: {', '.join(aliases) or 'none'}.{listed} "
        f"Pass model='provider/name', or aliases={{{model!r}: 'provider/name'}}."
    )


def checked_aliases(aliases: Mapping[str, str] | None) -> dict[str, str]:
    if aliases is None:
        return {}
    if isinstance(aliases, Mapping) and all(
        isinstance(text, str) for pair in aliases.items() for text in pair
    ):
        return dict(aliases)
    raise ConfigError("aliases must map names to models, as in {'default': 'openai/gpt-5'}.")
