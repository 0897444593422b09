"""Reads a file that may be of any size."""

from __future__ import annotations

import errno
import os

_PIECE = 1 << 20


def read_bounded(path: str | os.PathLike[str], limit: int) -> bytes:
    """Raises ``OSError`` past ``limit`` bytes, also for a pipe or a device, which has no size."""
    with open(path, "rb") as file:
        size, pieces, count = os.fstat(file.fileno()).st_size, list[bytes](), 0
        while max(size, count) <= limit:
            if not (piece := file.read(max(size - count, _PIECE))):
                return b"".join(pieces)
            pieces.append(piece)
            count += len(piece)
    raise OSError(errno.EFBIG, f"it is larger than {limit >> 20} MiB")
