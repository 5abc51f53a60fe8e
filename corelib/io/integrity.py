"""Checks that image readers leave out. Without them, a damaged file comes back as a plausible image."""

import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from corelib.errors import ChronoRegError
from corelib.geometry.grid import check_voxel_count
from corelib.memory import free_host_bytes, require_memory

_CHUNK = 2**20
_GZIP_OR_ZLIB = 47


def damaged(cause: object) -> ChronoRegError:
    return ChronoRegError(f"The file is damaged or incomplete ({cause}).", "Copy or export it again.")


def check_size(shape: Sequence[int], bytes_per_voxel: int) -> None:
    """From the header alone, before any voxel is read."""
    check_voxel_count(shape)
    require_memory(2 * math.prod(shape) * bytes_per_voxel, free_host_bytes(), "Reading it")


def check_length(
    path: Path,
    offset: int,
    expected_bytes: int,
    *,
    compressed: bool,
    exact: bool = False,
    into: memoryview | None = None,
) -> None:
    """Check that the data from `offset` on is all there and, if compressed, passes its checksum.

    What is inflated on the way goes `into` a buffer, as far as it fits.
    """
    found = _inflated_length(path, offset, into) if compressed else path.stat().st_size - offset
    if found < expected_bytes:
        raise damaged(f"it is truncated, with {max(found, 0):,} of {expected_bytes:,} bytes")
    # The slack is for a line ending.
    if exact and found > expected_bytes + 2:
        raise ChronoRegError(
            f"It holds {found:,} bytes of voxels, but its header describes {expected_bytes:,}.",
            "Correct the header's size or voxel type.",
        )


def _inflated_length(path: Path, offset: int, into: memoryview | None) -> int:
    length = 0
    for part in _inflated(path, offset):
        if into is not None and length < len(into):
            into[length : length + len(part)] = part[: len(into) - length]
        length += len(part)
    return length


def _inflated(path: Path, offset: int) -> Iterator[bytes]:
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    with path.open("rb") as file:
        file.seek(offset)
        pending = b""
        while pending := pending or file.read(_CHUNK):
            if stream.eof:
                # Parallel compressors write several gzip members; anything else after the end is padding.
                pending += file.read(1)
                if not pending.startswith(b"\x1f\x8b"):
                    break
                stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                yield stream.decompress(pending, 16 * _CHUNK)
            except zlib.error as error:
                raise damaged(f"its compressed data fails: {error}") from error
            pending = stream.unused_data if stream.eof else stream.unconsumed_tail
    yield stream.flush()
    if not stream.eof:
        raise damaged("its compressed data is truncated")
