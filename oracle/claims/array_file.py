"""A user's .npy or .npz file of scores. Nothing is unpickled."""

from pathlib import Path
from typing import Any

import numpy as np

from truepatch.base.array_files import read_array_file
from truepatch.base.errors import TruepatchError, name_some
from truepatch.base.user_files import MAX_FILE_BYTES, read_bytes

_REMEDY = "Save a plain array of numbers with numpy.save, or numpy.savez(path, scores=…)."


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def read_arrays(path: Path) -> dict[str, Any]:
    """Return its arrays as JSON would hold them. The only array of numbers is "scores", whatever its name."""
    found = read_array_file(read_bytes(path), path, MAX_FILE_BYTES, _REMEDY)
    arrays = {name.strip().lower(): values for name, values in found.items()}
    fields: dict[str, Any] = {
        name: _read_text(arrays.pop(name))
        for name, values in [*arrays.items()]
        if name in ("sites", "circuit") or (values.dtype.kind in "SU" and name != "scores")
    }
    if not arrays and "circuit" in fields:
        return fields
    if "scores" not in arrays and len(arrays) != 1:
        raise TruepatchError(
            f"{path}: has the arrays {name_some(list(found)) or 'none'}. Name the right one scores."
        )
    scores = arrays.pop("scores" if "scores" in arrays else next(iter(arrays)))
    if scores.dtype.kind not in "biuf":
        raise TruepatchError(f"{path}: the scores are not real numbers. {_REMEDY}")
    if any(np.size(names) == scores.size for name, names in fields.items() if name != "circuit"):
        scores = scores.ravel()
    others = {name: values.tolist() for name, values in arrays.items()}
    return fields | others | {"scores": scores.astype(float).tolist()}


def _read_text(values: Any) -> str | list[str]:
    texts = [own.decode(errors="replace") if isinstance(own, bytes) else str(own) for own in values.ravel()]
    return texts if values.ndim else texts[0]
