"""``http.client``'s response, without the email parser that it reads headers with.

That parser takes a quarter of a small call, and more for each header that a provider sends.
"""

from __future__ import annotations

from http.client import HTTPException, HTTPResponse, IncompleteRead, LineTooLong, UnknownProtocol

MAX_LINE = 65536  # both as in http.client
MAX_HEADERS = 100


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
        self.chunked, self.chunk_left = (
            fields.get("transfer-encoding", "").lower() == "chunked",
            None,
        )
        size = "0" if status in (204, 304) else fields.get("content-length", "")
        self.length = (
            int(size) if size.isdecimal() and len(size) < 20 and not self.chunked else None
        )
        wish = fields.get("connection", "").lower()
        is_kept = "keep-alive" in wish if version == "HTTP/1.0" else "close" not in wish
        self.will_close = not is_kept or (self.length is None and not self.chunked)

    def _read_fields(self) -> dict[str, str]:
        fields: dict[str, str] = {}
        for _count in range(MAX_HEADERS + 1):
            line = self.fp.readline(MAX_LINE).decode("latin-1")
            if line in ("\r\n", "\n"):
                return fields
            if not line.endswith("\n"):
                raise LineTooLong("header line") if len(line) == MAX_LINE else IncompleteRead(b"")
            name, _, value = line.partition(":")
            fields.setdefault(name.lower(), value.strip())
        raise HTTPException(f"got more than {MAX_HEADERS} headers")
