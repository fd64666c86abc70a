"""A user's .npy or .npz file of scores, as a claim. Nothing is unpickled."""

from pathlib import Path

from truepatch.base.array_files import read_array_file
from truepatch.base.errors import TruepatchError, name_some
from truepatch.base.user_files import MAX_FILE_BYTES, read_bytes
from truepatch.oracle.claims.claim import Claim

_REMEDY = "Save a plain array of numbers with numpy.save, or numpy.savez(path, scores=…)."


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def array_claim(path: Path) -> Claim:
    """A .npz holds one array, or `scores` with `sites` or `circuit`."""
    found = read_array_file(read_bytes(path), path, MAX_FILE_BYTES, _REMEDY)
    arrays = {name.lower(): values for name, values in found.items()}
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
