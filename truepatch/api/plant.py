"""`plant`: a model whose true circuit is known."""

import shutil

from truepatch.api.arguments import verb
from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import Json, require_writable, scratch_path
from truepatch.base.user_files import PathOrName, user_path
from truepatch.records.planted import SIZES, Size
from truepatch.tasks.experiment import require_seed


@verb()
def plant(folder: PathOrName, *, seed: int = 0, size: Size = "small") -> Json:
    """Train a small model whose true circuit is known, and certify its key.

    It writes an ordinary model's folder, with pairs.jsonl and key.json, and returns the key with its "path".

    Args:
        folder: A new or empty folder.
        seed: Chooses the mechanisms' places and strengths, and seeds the training.
        size: small has 4 layers and 36 nodes, and large 6 and 54.

    Example:
        key = truepatch.plant("known", seed=7)
    """
    require_seed(seed)
    if size not in SIZES:
        raise TruepatchError(f"There is no size {quote(str(size))}. Choose {' or '.join(SIZES)}.")
    path = user_path(folder)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise TruepatchError(f"{path}: exists, and is not an empty folder. Name a new one.")
    place = path.resolve()
    require_writable(place.parent)

    from truepatch.pipeline.planting import plant_model

    fresh = scratch_path(place.parent)
    try:
        key = plant_model(fresh, int(seed), size)
        if not place.exists():
            fresh.rename(place)
        elif any(place.iterdir()):
            raise TruepatchError(f"{path}: got other files while the model was trained. Name a new one.")
        else:  # the user's shell may be in it
            shutil.copytree(fresh, place, dirs_exist_ok=True)
    finally:
        shutil.rmtree(fresh, ignore_errors=True)
    return {**key, "path": str(path)}
