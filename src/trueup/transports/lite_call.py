"""One request through LiteLLM, which takes and gives the chat format."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator
from functools import cache
from typing import Any

from pydantic_core import from_json

from trueup import extras
from trueup.errors import ConfigError, MissingKey, TrueupError
from trueup.messages import Reply, Request
from trueup.transports import failures
from trueup.transports.lite_witness import Witness
from trueup.transports.providers import PROVIDERS, Dialect, dialect_at, key_variables, own_url
from trueup.transports.settings import Settings, check_header_value
from trueup.transports.wires.chat import ChatWire

# Without these, LiteLLM fetches lists from GitHub and loads a .env file into the environment.
_QUIET = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_OFFLINE_MODE": "True",
    "LITELLM_MODE": "PRODUCTION",
}
# LiteLLM's names for the providers that it calls something else.
_PREFIXES = {
    "openai-responses": "openai/responses",
    "vllm": "hosted_vllm",
    "llamacpp": "hosted_vllm",
}


@cache
def _litellm() -> Any:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    litellm = extras.require("litellm")
    litellm.telemetry = False
    litellm.suppress_debug_info = True  # or it prints to stdout with each error
    return litellm


class LiteCall:
    def __init__(self, request: Request, blocking: bool) -> None:
        self._request, self._blocking = request, blocking
        self._name = f"{request.route} through LiteLLM"
        dialect = Dialect(schema_with_tools=False)
        if provider := PROVIDERS.get(request.route.provider):
            own = dialect_at(provider, own_url(provider), request.route.model)
            extra = own.extra if own.wire in ("chat", "responses") else None
            dialect = dialect._replace(media=own.media, extra=extra)
        self._wire = ChatWire(request.route, dialect)
        self._witness = Witness()

    async def send(self) -> Reply:
        options = self._options(stream=False) | {"logger_fn": self._witness.log}
        try:
            response = await self._complete(options)
        except Exception as error:
            return self._failed(error)
        body = response.model_dump(warnings=False)
        for choice in body["choices"]:
            self._witness.correct(choice, "message")
        if not (body.get("usage") or {}).get("total_tokens"):
            body["usage"] = None  # LiteLLM writes zeros where the provider reported nothing
        return self._wire.reply(self._name, 200, {}, body, self._request)

    async def stream(self) -> AsyncGenerator[str | Reply, None]:
        options, decoder, chunks = self._options(stream=True), self._wire.decoder(), None
        try:
            chunks = await self._complete(options)
            self._witness.watch(chunks)
            while (chunk := await self._next(chunks)) is not None:
                event = chunk.model_dump(warnings=False)
                for choice in event["choices"]:
                    self._witness.correct(choice, "delta")
                if text := decoder.feed([event]):
                    yield text
        except Exception as error:
            yield self._failed(error, cut=chunks is not None)
            return
        finally:
            if chunks is not None:
                await self._close(chunks)
        # LiteLLM ends every stream with "stop", even one that just broke off.
        if not (chunks.received_finish_reason or chunks.intermittent_finish_reason):
            decoder.complete = False
        yield self._wire.streamed_reply(self._name, {}, decoder, self._request)

    def _options(self, stream: bool) -> dict[str, Any]:
        route = self._request.route
        options: dict[str, Any] = from_json(self._wire.body(self._request, stream))
        prefix = _PREFIXES.get(route.provider, route.provider)
        litellm = _litellm()
        if prefix.partition("/")[0] not in litellm.provider_list:
            raise ConfigError(
                f"LiteLLM knows no provider {route.provider!r}. It knows "
                f"{', '.join(sorted(getattr(p, 'value', p) for p in litellm.provider_list))}."
            )
        if prefix == "hosted_vllm":
            root, _, key = Settings({}, None, None, None, None).access(route.provider)
            options |= {"api_base": root.geturl(), "api_key": key or "none"}
        for variable in key_variables().get(route.provider, ()):
            check_header_value(os.environ.get(variable, ""), f"The key in {variable}")
        fixed = {"timeout": self._request.timeout, "num_retries": 0, "max_retries": 0}
        return options | fixed | {"model": f"{prefix}/{route.model}", "drop_params": False}

    async def _complete(self, options: dict[str, Any]) -> Any:
        if self._blocking:
            return _litellm().completion(**options)
        return await _litellm().acompletion(**options)

    async def _next(self, chunks: Any) -> Any:
        return next(chunks, None) if self._blocking else await anext(chunks, None)

    async def _close(self, chunks: Any) -> None:
        if not self._blocking and hasattr(chunks, "aclose"):
            await chunks.aclose()
        elif hasattr(chunks, "close"):
            chunks.close()

    def _failed(self, error: Exception, cut: bool = False) -> Reply:
        """LiteLLM raises for a content filter, which is a reply. All else is raised again."""
        if isinstance(error, _litellm().ContentPolicyViolationError):
            return Reply(failures.shown(str(error)), "content_filter")
        raise self._failure(error, cut) from None

    def _failure(self, error: Exception, cut: bool) -> TrueupError:
        litellm, words = _litellm(), str(error)
        provider = PROVIDERS.get(self._request.route.provider)
        if isinstance(error, litellm.UnsupportedParamsError):
            return ConfigError(f"{self._name} cannot take this request: {failures.shown(words)}")
        variables = provider.key_variables if provider and provider.needs_key else ()
        if variables and "key" in words.lower() and not any(map(os.environ.get, variables)):
            return MissingKey(f"No key for {self._name}. Set {' or '.join(variables)}.")
        status = getattr(error, "status_code", None)
        if not isinstance(status, int) or _is_network(error):
            return failures.from_network(_root(error), self._name, self._request.timeout, cut)
        response = getattr(error, "response", None)
        sent = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {})
        headers = {name.lower(): value for name, value in sent.items()}
        failure = failures.from_response(self._name, status, headers, _body_of(error))
        if isinstance(error, litellm.ContextWindowExceededError):
            failure.kind = "context_length"
        return failure


def _chain(error: BaseException) -> list[BaseException]:
    """LiteLLM raises its errors while it handles those of the HTTP library."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _root(error: Exception) -> BaseException:
    import httpx

    return next((e for e in _chain(error) if isinstance(e, httpx.TransportError)), error)


def _is_network(error: Exception) -> bool:
    classes = _litellm().Timeout | _litellm().APIConnectionError
    inner = getattr(error, "original_exception", None)  # of a failure within a stream
    return _root(error) is not error or isinstance(inner or error, classes)


def _body_of(error: Exception) -> Any:
    """The provider's own error, whose codes LiteLLM keeps only in an attribute or a message."""
    for cause in reversed(_chain(error)):
        if isinstance(body := getattr(cause, "body", None), dict):
            return body
    words = str(error)
    try:
        return from_json(words[words.index("{") : words.rindex("}") + 1])
    except ValueError:
        return words
