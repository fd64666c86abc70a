"""Getting a Jacobian lens (Gurnee et al. 2026): a user's file, the published one, or one fitted here."""

import hashlib
import io
import json
import logging
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from transformer_lens.tools.analysis.jacobian_lens import JacobianLens

from truepatch.base.errors import TruepatchError, UnsupportedModelError, shorten
from truepatch.base.progress import with_progress
from truepatch.base.storage import cache_folder, write_atomically
from truepatch.base.user_files import user_path

log = logging.getLogger(__name__)

PROMPTS = Path(__file__).with_name("lens_prompts.txt").read_text().splitlines()
"""Model-written texts of about 32 tokens. None names a country, which the coordinate swaps ask about."""
_SHARED_ENERGY = 0.5
"""The mean row's share of the unembedding's squared norm is 0.92 in Pythia-70m and 0.27 in GPT-2."""


class _CentredLens(JacobianLens):  # type: ignore[misc]
    """Every atom less the mean atom. That moves all logits alike, so the lens reads the same."""

    def lens_vector_dictionary(self, model: Any, layer: int) -> torch.Tensor:
        atoms: torch.Tensor = super().lens_vector_dictionary(model, layer)
        return atoms - atoms.mean(0)


def obtain_lens(bridge: Any, path: str) -> tuple[Any, dict[str, str]]:
    """Return the lens, and what a record says of it. With no `path` it is the published one, or a fit."""
    if path:
        file, origin = user_path(path), "file"
    elif published := _download(bridge):
        file, origin = published, "published"
    else:
        file, origin = _fit(bridge), f"fitted on the {len(PROMPTS)} built-in prompts"
    lens = _load(file, bridge)
    # Pythia's unembedding rows are nearly one vector, and a pursuit cannot tell such atoms apart.
    unembedding = bridge.W_U
    is_centred = unembedding.mean(1).square().sum() > _SHARED_ENERGY * unembedding.square().sum(0).mean()
    if is_centred:
        lens = _CentredLens(lens.jacobians, n_prompts=lens.n_prompts, d_model=lens.d_model)
    digest = hashlib.sha256(torch.stack([lens.jacobians[i] for i in lens.source_layers]).numpy().data)
    return lens, {
        "lens": origin,
        "lens_sha256": digest.hexdigest(),
        "dictionary": "centred" if is_centred else "raw",
    }


def _load(file: Path, bridge: Any) -> Any:
    if not file.is_file():
        raise TruepatchError(f"{file}: no such file. Give the path of a lens saved by JacobianLens.save.")
    try:
        lens = JacobianLens.load(str(file))  # with weights_only, so the file cannot run code
    except Exception as error:  # torch.load has no one error for a bad file
        raise TruepatchError(
            f"{file}: not a Jacobian lens of plain tensors. Give a file saved by JacobianLens.save."
        ) from error
    try:
        lens.validate_model(bridge)
    except ValueError as error:
        cause = shorten(str(error), 200).rstrip(".")
        raise TruepatchError(f"{file}: {cause}. Check --model, or give another lens.") from error
    if not all(matrix.isfinite().all() for matrix in lens.jacobians.values()):
        raise TruepatchError(f"{file}: holds NaN or an infinity. Fit the lens again.")
    return lens


def _download(bridge: Any) -> Path | None:
    listing = files("transformer_lens.tools.analysis") / "jacobian_lens_registry.json"
    registry = json.loads(listing.read_text())
    for entry in registry.values():
        if isinstance(entry, dict) and bridge.cfg.model_name in entry["aliases"]:
            try:
                return Path(
                    hf_hub_download(entry["repo_id"], entry["filename"], revision=registry["revision"])
                )
            except Exception as error:  # the hub and its HTTP client share no base error
                log.info("The published lens cannot be downloaded (%s).", type(error).__name__)
    return None


def _fit(bridge: Any) -> Path:
    """Fit a lens into the cache. The running mean is saved after each prompt, so a fit can be resumed."""
    digest = hashlib.sha256(json.dumps(PROMPTS).encode())
    for parameter in bridge.original_model.parameters():
        digest.update(parameter.detach().cpu().flatten().view(torch.uint8).numpy().data)
    file = cache_folder() / f"jacobian-lens-{digest.hexdigest()[:16]}.pt"
    mean, done = {}, 0
    if file.is_file():
        cached = _load(file, bridge)
        mean, done = cached.jacobians, cached.n_prompts
    for count, prompt in enumerate(with_progress(PROMPTS[done:], "Fitting the lens", "prompts"), done + 1):
        try:
            one = JacobianLens.fit(bridge, [prompt], corpus="truepatch", dim_batch=16, show_progress=False)
        except ValueError as error:  # how TransformerLens refuses an architecture
            raise UnsupportedModelError(f"No Jacobian lens can be fitted on this model: {error}") from error
        mean = {i: torch.lerp(mean.get(i, new), new, 1 / count) for i, new in one.jacobians.items()}
        packed = io.BytesIO()
        JacobianLens(mean, n_prompts=count, d_model=one.d_model).save(packed, dtype=torch.float32)
        write_atomically(file, packed.getvalue())
    return file
