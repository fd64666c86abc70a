"""A user's .npy or .npz file of scores, as a claim. Nothing is unpickled."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from truepatch.base.errors import TruepatchError, name_some
from truepatch.base.user_files import MAX_FILE_BYTES, read_bytes
from truepatch.oracle.claims.claim import Claim

_REMEDY = "Save a plain array of numbers with numpy.save, or numpy.savez(path, scores=…)."


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def array_claim(path: Path) -> Claim:
    """A .npz holds one array, or `scores` with `sites` or `circuit`."""
    try:
        arrays = dict(_arrays(read_bytes(path), path))
    except (ValueError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise TruepatchError(f"{path}: is damaged, or not numpy's format. {_REMEDY}") from error
    sites, circuit = (
        arrays.pop(key).ravel().astype(str).tolist() if key in arrays else None
        for key in ("sites", "circuit")
    )
    if "scores" not in arrays and len(arrays) != 1:
        if circuit is not None and not arrays:
            return Claim(circuit=circuit)
        raise TruepatchError(
            f"{path}: has the arrays {name_some(list(arrays)) or 'none'}. Name the right one scores."
        )
    scores = arrays.get("scores", next(iter(arrays.values())))
    if scores.dtype.kind not in "biuf":
        raise TruepatchError(f"{path}: the scores are not real numbers. {_REMEDY}")
    if sites is None:
        return Claim(scores, circuit)
    if not len(set(sites)) == len(sites) == scores.size:
        raise TruepatchError(f"{path}: sites and scores do not match. Give one distinct name for each score.")
    return Claim(dict(zip(sites, scores.ravel().tolist(), strict=True)), circuit)


def _arrays(content: bytes, path: Path) -> Iterator[tuple[str, Any]]:
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        yield "scores", _read(io.BytesIO(content), path)
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _require_small(sum(member.file_size for member in archive.infolist()), path)
        for name in archive.namelist():
            yield name.removesuffix(".npy").lower(), _read(io.BytesIO(archive.read(name)), path)


def _read(stream: IO[bytes], path: Path) -> Any:
    """The header comes first, so that a shape cannot ask for more memory than the limit."""
    formats = np.lib.format
    read_header = (
        formats.read_array_header_1_0 if formats.read_magic(stream)[0] == 1 else formats.read_array_header_2_0
    )
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise TruepatchError(f"{path}: holds pickled objects, which are never loaded. {_REMEDY}")
    _require_small(prod(shape) * max(1, dtype.itemsize), path)
    stream.seek(0)
    return np.load(stream, allow_pickle=False)


def _require_small(size: int, path: Path) -> None:
    if size > MAX_FILE_BYTES:
        raise TruepatchError(
            f"{path}: unpacks to over the limit of {MAX_FILE_BYTES >> 20} MiB. Save only the scores."
        )
