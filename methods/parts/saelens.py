"""Sparse autoencoders as SAELens saves them: a folder with cfg.json and sae_weights.safetensors."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.base.storage import json_hash
from truepatch.base.user_files import read_json, user_path
from truepatch.oracle.claims.handed_in import find_models
from truepatch.oracle.core.models import ModelRef
from truepatch.oracle.engine.shared.dictionary import Dictionary

_CONFIG, _WEIGHTS = "cfg.json", "sae_weights.safetensors"
_HOOK = re.compile(r"blocks\.(\d{1,4})\.hook_(resid_pre|in|resid_post|out)")
_PER_FEATURE = {
    "standard": ("b_enc",),
    "topk": ("b_enc",),
    "jumprelu": ("b_enc", "threshold"),
    "gated": ("b_gate", "b_mag", "r_mag"),
}


def top_k(inputs: Tensor, k: int) -> Tensor:
    values, indices = inputs.topk(k, dim=-1)
    return torch.zeros_like(inputs).scatter(-1, indices, values.relu())


def load_autoencoders(
    path: str, n_layers: int, d_model: int, ref: ModelRef | None = None
) -> tuple[dict[int, list[Dictionary]], str]:
    """Load one autoencoder's folder, or a folder of them. Also return the SHA-256 of the weights.

    Each layer's is given twice: reading the stream as it is, and with each vector's mean removed. One that
    normalises its input does that itself. One that names another model than `ref` is refused.
    """
    root = user_path(path)
    root = root.parent if root.name in (_CONFIG, _WEIGHTS) else root
    found: dict[int, list[Dictionary]] = {}
    digests = {}
    for file in [root / _CONFIG] if (root / _CONFIG).is_file() else sorted(root.glob(f"*/{_CONFIG}")):
        config = _read_config(file)
        if ref:
            _require_model(config, file, ref)
        if (layer := _layer(config, file, n_layers)) < 0:
            continue  # the embedding is not a site
        if layer in found:
            raise TruepatchError(f"{file}: a second autoencoder for the output of block {layer}. Keep one.")
        dictionary = _dictionary(config, file, d_model)
        found[layer] = [dictionary, replace(dictionary, prepare=_centred)]
        if config.get("normalize_activations") == "layer_norm":
            found[layer] = [replace(dictionary, prepare=_standardised, scale=_spread)]
        with file.with_name(_WEIGHTS).open("rb") as stream:
            digests[layer] = hashlib.file_digest(stream, "sha256").hexdigest()
    if not found:
        raise TruepatchError(
            f"{root}: has no autoencoder of a block's output. Give a folder with {_CONFIG} and {_WEIGHTS}, "
            "or a folder of such folders."
        )
    return found, json_hash(digests)


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(-1, keepdim=True)


def _spread(x: Tensor) -> Tensor:
    return x.std(-1, keepdim=True)


def _standardised(x: Tensor) -> Tensor:
    """SAELens's `layer_norm`. Its ε is outside the root, and is not undone in decoding."""
    return _centred(x) / (_spread(x) + 1e-5)


def _read_config(file: Path) -> dict[str, Any]:
    """SAELens 6 keeps the hook under `metadata`. Earlier versions name TopK as an activation function."""
    config = read_json(file)
    if not isinstance(config, dict):
        raise TruepatchError(f"{file}: not an SAELens configuration. Give the file as SAELens saved it.")
    for nested in ("metadata", "activation_fn_kwargs"):
        if isinstance(config.get(nested), dict):
            config = config[nested] | {key: value for key, value in config.items() if value is not None}
    activation = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    architecture = "topk" if activation == "topk" else config.get("architecture", "standard")
    for key, value, allowed in (
        ("architecture", architecture, tuple(_PER_FEATURE)),
        ("activation function", activation, ("relu", "topk")),
        ("normalize_activations", config.get("normalize_activations") or "none", ("none", "layer_norm")),
    ):
        if value not in allowed:
            raise TruepatchError(
                f"{file}: its {key} is {quote(str(value))}. Give an autoencoder with {' or '.join(allowed)}."
            )
    return {**config, "architecture": architecture}


def _require_model(config: Mapping[str, Any], file: Path, ref: ModelRef) -> None:
    """Refuse another model's autoencoder, which would load if the streams are equally wide."""
    for stated in find_models({"model_name": config.get("model_name")}):
        if not stated.is_named(ref):
            raise TruepatchError(
                f"{file}: it was trained on {shorten(stated.name)}, not {shorten(ref.name)}. Give that as "
                '--model, or remove its "model_name" if it is meant for this model.'
            )


def _layer(config: Mapping[str, Any], file: Path, n_layers: int) -> int:
    name = str(config.get("hook_name") or config.get("hook_point"))
    hook = _HOOK.fullmatch(name)
    if not hook or int(hook[1]) >= n_layers:
        raise TruepatchError(
            f"{file}: its hook is {quote(name)}. Give an autoencoder of hook_resid_pre or hook_resid_post in "
            f"one of the model's {n_layers} blocks."
        )
    return int(hook[1]) - (hook[2] in ("resid_pre", "in"))


def _dictionary(config: Mapping[str, Any], file: Path, d_model: int) -> Dictionary:
    weights = _read_weights(file.with_name(_WEIGHTS), config["architecture"], d_model)
    encoder, decoder, k = weights["W_enc"], weights["W_dec"], config.get("k")
    centre = weights["b_dec"] * bool(config.get("apply_b_dec_to_input", True))
    if config["architecture"] == "topk" and not (isinstance(k, int) and 1 <= k <= len(decoder)):
        raise TruepatchError(
            f"{file}: its k is {quote(str(k))}. Give a whole number from 1 to {len(decoder)}."
        )
    scale = decoder.norm(dim=1) if config.get("rescale_acts_by_decoder_norm") else torch.ones(len(decoder))
    activations: dict[str, Callable[[Tensor], Tensor]] = {
        "standard": lambda z: (z + weights["b_enc"]).relu(),
        "topk": lambda z: top_k((z + weights["b_enc"]) * scale, config["k"]) / scale,
        "jumprelu": lambda z: (z + weights["b_enc"]).relu() * (z + weights["b_enc"] > weights["threshold"]),
        "gated": lambda z: (
            (z * weights["r_mag"].exp() + weights["b_mag"]).relu() * (z + weights["b_gate"] > 0)
        ),
    }
    activation = activations[config["architecture"]]
    decoder = decoder * weights["scaling_factor"][:, None]
    return Dictionary(lambda x: activation((x - centre) @ encoder), decoder, weights["b_dec"])


def _read_weights(file: Path, architecture: str, d_model: int) -> dict[str, Tensor]:
    try:
        weights = {key: tensor.float() for key, tensor in load_file(file).items()}
    except (OSError, SafetensorError) as error:
        raise TruepatchError(f"{file}: missing, or not a safetensors file. Download it again.") from error
    width = len(torch.atleast_1d(weights.get("W_dec", torch.empty(0))))
    weights.setdefault("scaling_factor", weights.get("finetuning_scaling_factor", torch.ones(width)))
    shapes: dict[str, tuple[int, ...]] = {
        "W_dec": (width, d_model),
        "W_enc": (d_model, width),
        "b_dec": (d_model,),
    }
    for key, shape in (
        shapes | dict.fromkeys((*_PER_FEATURE[architecture], "scaling_factor"), (width,))
    ).items():
        if key not in weights or weights[key].shape != shape or not weights[key].isfinite().all():
            raise TruepatchError(
                f"{file}: has no finite {key} of shape {shape}. Check that it is meant for this model."
            )
    return weights
