"""``http.client``'s response, without the email parser that it reads headers with.

That parser takes a quarter of a small call, and more for each header that a provider sends.
"""

from __future__ import annotations

from http.client import HTTPException, HTTPResponse, UnknownProtocol

MAX_HEAD_BYTES = 100 << 10  # as in httpx
_LISTS = ("connection", "content-length", "transfer-encoding")  # where each repeat counts


class Response(HTTPResponse):
    """``fields`` has the headers by lower-case name. The body is read as in the base class."""

    def begin(self) -> None:
        status = 0
        while status < 200:  # interim responses come first
            version, status, _ = self._read_status()  # type: ignore[attr-defined]
            fields = self._read_fields()
        if not version.startswith("HTTP/1."):
            raise UnknownProtocol(version)
        self.status, self.fields = status, fields
        self.chunked, self.chunk_left, self.length = False, None, None
        if status in (204, 304):
            self.length = 0
        elif coding := fields.get("transfer-encoding"):
            if _agreed(coding).lower() != "chunked":
                raise HTTPException("the response has an unknown Transfer-Encoding")
            self.chunked = True
        elif "content-length" in fields:
            size = _agreed(fields["content-length"])
            if not size.isdecimal() or len(size) > 20:
                raise HTTPException("the response has a bad Content-Length")
            self.length = int(size)
        wish = fields.get("connection", "").lower()
        is_kept = "keep-alive" in wish if version == "HTTP/1.0" else "close" not in wish
        self.will_close = not is_kept or (self.length is None and not self.chunked)

    def _read_fields(self) -> dict[str, str]:
        fields: dict[str, str] = {}
        name, left = "", MAX_HEAD_BYTES
        while (line := self.fp.readline(left).decode("latin-1")) not in ("\r\n", "\n"):
            left -= len(line)
            if not line.endswith("\n"):
                raise HTTPException(f"the response's head {'broke off' if left else 'is too long'}")
            if name and line[0] in " \t":  # the last header goes on
                fields[name] = f"{fields[name]} {line.strip()}".strip()
                continue
            name, _, value = line.partition(":")
            name, value = name.lower().rstrip(), value.strip()
            fields[name] = f"{fields[name]},{value}" if name in fields and name in _LISTS else value
        return fields


def _agreed(values: str) -> str:
    """The one value that a header repeats, or nothing if its values differ."""
    first, *others = map(str.strip, values.split(","))
    return first if others.count(first) == len(others) else ""
