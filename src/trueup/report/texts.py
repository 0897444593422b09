"""The prompts, replies and messages of a page: each once, and within a size that opens quickly."""

from __future__ import annotations

from trueup import credentials

MAX_TEXT = 40_000
MAX_TOTAL = 24_000_000
MIN_TEXT = 200


class Texts:
    def __init__(self) -> None:
        self._places: dict[tuple[str, int], int] = {("", 0): 0}

    def add(self, text: str) -> int:
        """Its place in ``finished``, which for no text is 0."""
        size = len(text)
        if size > MAX_TEXT:
            text = _ends(text, MAX_TEXT, "")
        return self._places.setdefault((text, size), len(self._places))

    def finished(self) -> tuple[list[str], int]:
        """The texts, of which the longest lose their middle, and how many did."""
        limit, left = MAX_TEXT, MAX_TOTAL
        sizes = sorted(len(text) for text, _ in self._places)
        for number, size in enumerate(sizes):
            if size > (share := left // (len(sizes) - number)):
                limit = max(share, MIN_TEXT)
                break
            left -= size
        texts = [
            _ends(text, limit, f"\n[… {size - limit:,} characters left out …]\n")
            if size > limit
            else text
            for text, size in self._places
        ]
        return texts, sum(size > limit for _, size in self._places)


def _ends(text: str, limit: int, mark: str) -> str:
    text = credentials.scrub(text)  # half of a credential would no longer be recognised
    head, tail = text[: limit // 2], text[limit // 2 :]
    return head + mark + tail[-(limit // 2) :]
