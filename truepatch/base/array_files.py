"""Arrays from anybody's .npy or .npz file. Nothing is unpickled, and sizes are checked first."""

import io
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError

_STORED_BYTES = 2**29
_STORED_RATIO = 8


def stored_limit(content: bytes) -> int:
    """For our own files: sets of sites compress well but are small, and large floats hardly compress."""
    return max(_STORED_BYTES, _STORED_RATIO * len(content))


def read_array_file(content: bytes, path: Path, limit: int, remedy: str) -> dict[str, Any]:
    """They may take `limit` bytes together. A .npy's one array is named "scores"."""
    try:
        return {name: _read(member, path, remedy) for name, member in _members(content, path, limit, remedy)}
    except (
        ValueError,
        EOFError,
        OSError,
        RuntimeError,
        SyntaxError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise TruepatchError(f"{path}: is damaged, or not numpy's format. {remedy}") from error


def _members(content: bytes, path: Path, limit: int, remedy: str) -> Iterator[tuple[str, bytes]]:
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        yield "scores", content
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > limit:
            raise TruepatchError(f"{path}: unpacks to over the limit of {limit >> 20} MiB. {remedy}")
        for member in archive.infolist():
            with archive.open(member) as stream:  # read() with no size would unpack whatever is there
                yield member.filename.removesuffix(".npy"), stream.read(member.file_size)


def _read(content: bytes, path: Path, remedy: str) -> Any:
    """The header comes first, so that a shape cannot ask for more memory than the content fills."""
    formats, stream = np.lib.format, io.BytesIO(content)
    is_first = formats.read_magic(stream)[0] == 1
    shape, _, dtype = (formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0)(stream)
    if dtype.hasobject:
        raise TruepatchError(f"{path}: holds pickled objects, which are never loaded. {remedy}")
    if prod(shape) * max(1, dtype.itemsize) > len(content):
        raise TruepatchError(
            f"{path}: is damaged, since its shape is past the limit of what it holds. {remedy}"
        )
    stream.seek(0)
    return np.load(stream, allow_pickle=False)
