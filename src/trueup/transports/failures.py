"""From a provider's error, or a network's, to a typed ``ProviderError``."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from trueup import credentials
from trueup.errors import ProviderError, ProviderKind

_QUOTED_CHARACTERS = 600

_BY_STATUS: dict[int, ProviderKind] = {
    401: "auth",
    402: "quota",
    403: "permission",
    404: "not_found",
    407: "auth",
    408: "timeout",
    409: "server",
    429: "rate_limit",
    503: "overloaded",
    504: "timeout",
    529: "overloaded",
}

# Codes that say more than the status does. The first row that matches wins.
_BY_CODE: dict[ProviderKind, set[str]] = {
    "quota": {
        "insufficient_quota",
        "credit_balance_exhausted",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "billing_hard_limit_reached",
        "enforced_spend_limit_reached",
        "billing_error",
    },
    "context_length": {"context_length_exceeded", "exceed_context_size_error"},
    "auth": {"invalid_api_key", "authentication_error", "api_key_invalid"},
    "overloaded": {"overloaded_error", "server_is_overloaded"},
    "rate_limit": {"rate_limit_exceeded", "rate_limit_error", "slow_down"},
    "not_found": {"model_not_found", "not_found_error"},
}

# Codes that stand in for a status, for an error that comes inside a 200.
_IMPLIED_STATUS = {
    "invalid_request_error": 400,
    "request_too_large": 413,
    "permission_error": 403,
    "timeout_error": 408,
    "data_residency_mismatch": 400,
}

# Where a provider has no code for the cause, only its words tell.
_BY_WORDS: tuple[tuple[ProviderKind, tuple[int, ...], str], ...] = (
    ("quota", (400,), r"credit balance is too low|reached your specified .*usage limits"),
    (
        "context_length",
        (400, 413),
        r"prompt is too long|context (length|window|size|limit)|input token count.*exceeds",
    ),
    ("bad_request", (500,), r"input is not supported|failed to parse grammar"),  # llama.cpp
)

_FILTER_CODES = {
    "content_filter",
    "content_policy_violation",
    "image_content_policy_violation",
    "invalid_prompt",
    "bio_policy",
    "misalignment_policy_violation",
}
_ABOUT_SCHEMA = r"response_format|json_schema|output_config|text\.format|response_?(json_?)?schema"

_ADVICE: dict[ProviderKind, str] = {
    "auth": "Check the key.",
    "permission": "Check that the key may use this model.",
    "quota": "Add credit or raise the limit; retrying will not help.",
    "not_found": "Check the model's name and the address, which often ends in /v1.",
    "context_length": "Shorten the prompt, or use a model with a larger context.",
}


def request_id(headers: Mapping[str, str]) -> str | None:
    return (
        headers.get("x-request-id") or headers.get("request-id") or headers.get("apim-request-id")
    )


def from_response(
    name: str, status: int, headers: Mapping[str, str], body: Any, sent_no_key: bool = False
) -> ProviderError:
    """``body`` is JSON data or text. With status 200, it holds the error that came inside."""
    error = _error_in(body)
    codes = _codes(error)
    words = _words(error)
    delay = _retry_after(headers, error)
    meant = _implied_status(error, codes) if status == 200 else status
    kind = _kind(meant, codes, words, delay, error)
    advice = _ADVICE.get(kind, "")
    if 300 <= status < 400:
        advice = "Redirects are not followed, as the key would go along. Use the final address."
    elif kind == "auth" and sent_no_key:
        advice = "No key was sent. Name its variable with api_key_env, or --api-key-env."
    elif meant in (400, 422, 500, 501) and re.search(_ABOUT_SCHEMA, words, re.IGNORECASE):
        kind = "bad_request"
        advice = "If the server cannot enforce this schema, pass native=False to the transport."
    how = "sent an error" if status == 200 else f"answered {status}"
    return ProviderError(
        f"{name} {how} ({kind}): {shown(words) or 'no message'} {advice}".rstrip(),
        kind=kind,
        status=status,
        retry_after=delay,
        request_id=request_id(headers),
        retryable=None
        if kind == "quota"
        else {"true": True, "false": False}.get(headers.get("x-should-retry", "")),
    )


def filter_message(body: Any) -> str | None:
    """What the provider said, if this error is its content filter at work."""
    error = _error_in(body)
    metadata = error.get("metadata")  # OpenRouter's moderation
    flagged = isinstance(metadata, dict) and "flagged_input" in metadata
    return shown(_words(error)) if flagged or _codes(error) & _FILTER_CODES else None


def malformed(name: str, detail: str) -> ProviderError:
    return ProviderError(
        f"{name} sent a response that is not in its format: {shown(detail)} Check the address.",
        kind="bad_response",
        status=200,
    )


def from_network(
    error: BaseException, name: str, timeout: float, cut: bool = False
) -> ProviderError:
    """``cut`` says that a stream had begun."""
    causes = list(_causes(error))
    # By name, since each library has its own classes and only one of them is loaded.
    classes = " ".join(cls.__name__ for cause in causes for cls in type(cause).__mro__)
    detail = shown(str(error)) or type(error).__name__
    if "SSLCertVerificationError" in classes:
        return ProviderError(
            f"The certificate of {name} is not trusted: {detail} "
            "For a private CA, set SSL_CERT_FILE to its certificate.",
            kind="connection",
            retryable=False,
        )
    if "Timeout" in classes:
        return ProviderError(
            f"{name} did not answer in time (timeout={timeout:g} s).", kind="timeout"
        )
    if cut:
        return ProviderError(f"The stream from {name} broke off: {detail}", kind="stream_cut")
    return ProviderError(
        f"The connection to {name} failed: {detail} Check the address, and that the server is up.",
        kind="connection",
    )


def shown(text: str) -> str:
    """A server's words, fit for a message: no credential, no control character, not too long."""
    text = credentials.scrub(text)[:_QUOTED_CHARACTERS]
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Not ``__context__``, which may be an unrelated error that the caller is handling."""
    cause: object = error
    for _ in range(8):
        if not isinstance(cause, BaseException):
            return
        yield cause
        cause = cause.__cause__ or (cause.args[0] if cause.args else None)


def _error_in(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:  # Gemini wraps the error of a stream
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _words(error: dict[str, Any]) -> str:
    words = error.get("message", error.get("detail", error))
    metadata = error.get("metadata")  # OpenRouter keeps the host's own words here
    raw = metadata.get("raw", "") if isinstance(metadata, dict) else ""
    return f"{words or ''} {raw}".strip()


def _details(error: dict[str, Any]) -> list[dict[str, Any]]:
    details = error.get("details")
    listed = details if isinstance(details, list) else [details]
    return [detail for detail in listed if isinstance(detail, dict)]


def _codes(error: dict[str, Any]) -> set[str]:
    codes = [error.get("code"), error.get("type")]
    codes += [detail.get(key) for detail in _details(error) for key in ("error_code", "reason")]
    return {code.lower() for code in codes if isinstance(code, str)}


def _implied_status(error: dict[str, Any], codes: set[str]) -> int:
    if re.fullmatch(r"[45]\d\d", code := str(error.get("code"))):
        return int(code)
    if any("image" in code for code in codes):  # the Responses API has a dozen such codes
        return 400
    return next((status for code, status in _IMPLIED_STATUS.items() if code in codes), 500)


def _kind(
    status: int, codes: set[str], words: str, delay: float | None, error: dict[str, Any]
) -> ProviderKind:
    for kind, known in _BY_CODE.items():
        if codes & known:
            return kind
    if status == 429 and "PerDay" in str([detail.get("violations") for detail in _details(error)]):
        return "quota"  # Gemini, which may offer a short delay all the same
    if status == 402 and delay is not None:
        return "rate_limit"  # OpenRouter, while requests in flight hold the credit
    for kind, statuses, pattern in _BY_WORDS:
        if status in statuses and re.search(pattern, words[:_QUOTED_CHARACTERS], re.IGNORECASE):
            return kind
    return _BY_STATUS.get(status) or ("server" if status >= 500 else "bad_request")


def _retry_after(headers: Mapping[str, str], error: dict[str, Any]) -> float | None:
    header = headers.get("retry-after", "")
    candidates = [(headers.get("retry-after-ms", ""), 0.001), (header, 1.0)]
    candidates += [(str(d.get("retryDelay")).removesuffix("s"), 1.0) for d in _details(error)]
    for text, unit in candidates:
        try:
            seconds = float(text) * unit
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    moment = http_date(header)
    return None if moment is None else max(moment - time.time(), 0.0)


def http_date(text: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        return float(mktime_tz(parts)) if (parts := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None
