"""Loading a checkpoint whole, or saying why it cannot be. A process keeps the last model that it loaded."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from truepatch.base.errors import TruepatchError, name_some, quote, shorten
from truepatch.oracle.core.models import ADAPTER, PINNED, ModelRef, adapter_refusal
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.shared.architecture import Shape
from truepatch.records.types import FULL_PRECISION

log = logging.getLogger(__name__)

_kept: dict[tuple[ModelRef, str, str], Model] = {}


def load_model(ref: ModelRef, device: str = "cpu", dtype: str = FULL_PRECISION) -> Model:
    """In `dtype`, whatever the checkpoint's own precision."""
    _require_device(device)
    torch.set_float32_matmul_precision("highest")  # TF32 takes Pythia's error from 2e-6 to 4e-4
    if ref.loaded:  # never kept, since its owner may change it
        with _explained(ref):
            return _of_loaded(ref, device, getattr(torch, dtype))
    if (key := (ref, device, dtype)) not in _kept or _kept[key].is_altered:
        forget_model()
        log.info("Loading %s", ref.name)
        with _explained(ref):
            commit = _resolve_commit(ref)
            network, stored = _network(ref, commit, getattr(torch, dtype))
            tokenizer = _tokenizer(ref, commit)
            network.to(device)
        _kept[key] = Model(network, tokenizer, ref, commit, is_rounded=dtype not in (FULL_PRECISION, stored))
    return _kept[key]


def _of_loaded(ref: ModelRef, device: str, dtype: torch.dtype) -> Model:
    from truepatch.oracle.engine.in_memory import converted

    assert ref.loaded is not None
    network, tokenizer = ref.loaded
    is_rounded = dtype not in (torch.float32, network.dtype)
    return Model(converted(network, dtype, device), tokenizer, ref, ref.revision, is_rounded=is_rounded)


def forget_model() -> None:
    if _kept:
        _kept.clear()
        gc.collect()  # the bridge's modules refer to each other


def unrounded(model: Model) -> Model:
    """With the checkpoint's own weights. If those are not the model's, they are loaded on the CPU."""
    if not model.is_rounded:
        return model
    if model.ref.loaded:
        return _of_loaded(model.ref, "cpu", model.ref.loaded[0].dtype)
    network, _ = _network(model.ref, model.commit, "auto")
    return Model(network, model.tokenizer.backend, model.ref, model.commit)


def load_shape(ref: ModelRef) -> Shape:
    """Without the weights, unless they are in memory."""
    if ref.loaded:
        return _of_loaded(ref, ref.loaded[0].device, ref.loaded[0].dtype).shape
    from transformer_lens.model_bridge import TransformerBridge

    from truepatch.oracle.engine.bridge import shape_of

    with _explained(ref):
        revision = None if ref.is_local else _resolve_commit(ref)
        return shape_of(
            TransformerBridge.boot_transformers(
                ref.source, revision=revision, device="cpu", load_weights=False
            )
        )


@contextmanager
def _explained(ref: ModelRef) -> Iterator[None]:
    try:
        yield
    except TruepatchError:
        raise
    except torch.OutOfMemoryError as error:
        raise TruepatchError(
            f"{shorten(ref.name)} does not fit on the device. Try --dtype bfloat16."
        ) from error
    except Exception as error:  # the hub, transformers and TransformerLens share no base error
        cause = shorten(str(error).strip().partition("\n")[0], 200)
        raise TruepatchError(
            f"Cannot load the model {shorten(ref.source)}: {cause.rstrip('.')}. Give a name from `truepatch "
            "list models`, a hub id or a folder. A first download needs the network, and a gated model "
            "needs `hf auth login`."
        ) from error


def _network(ref: ModelRef, commit: str, dtype: torch.dtype | str) -> tuple[Any, str]:
    """And the name of the precision that it is stored in."""
    # Importing transformers' models takes seconds, so it waits until the arguments are known to be good.
    import transformers

    revision = None if ref.is_local else commit
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # its report of the keys is given below
    try:
        stored = transformers.AutoConfig.from_pretrained(
            ref.source, revision=revision, trust_remote_code=False
        ).dtype
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            ref.source,
            revision=revision,
            dtype=dtype,
            attn_implementation="eager",
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if getattr(network, "_hf_peft_config_loaded", False):
        raise adapter_refusal(ref.name)
    _require_all_weights(ref, report)
    return network, str(stored).removeprefix("torch.")


def _require_all_weights(ref: ModelRef, report: dict[str, Any]) -> None:
    """transformers would fill the gaps with random numbers."""
    missing, unused = sorted(report["missing_keys"]), sorted(report["unexpected_keys"])
    if misshapen := sorted(key for key, *_ in report["mismatched_keys"]):
        raise TruepatchError(
            f"{shorten(ref.name)}: {name_some(misshapen, 3)} have other shapes than its config.json gives. "
            "Save the model again with save_pretrained."
        )
    if any("lora_" in key or ".base_layer." in key for key in unused):
        raise adapter_refusal(ref.name, f" ({name_some(unused, 2)})")
    if missing:
        instead = f", and has {name_some(unused, 2)}" if unused else ""
        raise TruepatchError(
            f"{shorten(ref.name)}: the checkpoint lacks {name_some(missing, 2)}{instead}. Save the plain "
            "model with save_pretrained; of a compiled one, that is model._orig_mod."
        )
    if weights := [
        key
        for key in unused
        if not key.endswith((".masked_bias", ".attn.bias", ".attention.bias", ".inv_freq"))
    ]:
        log.warning(
            "%s: its config.json has no place for %s, which are left out.",
            shorten(ref.name),
            name_some(weights, 3),
        )


def _tokenizer(ref: ModelRef, commit: str) -> Any:
    import transformers

    absent = TruepatchError(
        f"{shorten(ref.source, 200)}: the {'folder' if ref.is_local else 'repository'} has no tokenizer. Put "
        "the model's own there with tokenizer.save_pretrained."
    )
    if ref.is_local and not any(
        any(Path(ref.source).glob(files)) for files in ("*token*", "vocab*", "*.model")
    ):
        raise absent
    revision = None if ref.is_local else commit
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        ref.source, revision=revision, trust_remote_code=False
    )
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # for want of files it makes an empty one
        raise absent
    return tokenizer


def _resolve_commit(ref: ModelRef) -> str:
    if ref.is_local or PINNED.get(ref.name) == (ref.source, ref.revision):
        return ref.revision
    from huggingface_hub import hf_hub_download
    from transformers.utils.hub import cached_file

    if cached_file(
        ref.source,
        ADAPTER,
        revision=ref.revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    ):
        raise adapter_refusal(ref.name)
    # The hub's cache keeps each file under snapshots/<commit>/, so this works offline too.
    return Path(hf_hub_download(ref.source, "config.json", revision=ref.revision)).parent.name


def nth_device(device: str, number: int) -> str:
    """Plain "cuda" stands for each of the machine's GPUs in turn."""
    count = torch.cuda.device_count() if device == "cuda" else 0
    return f"cuda:{number % count}" if count else device


def _require_device(device: str) -> None:
    kind, _, index = device.partition(":")
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if kind not in counts or not (index or "0").isdecimal():
        raise TruepatchError(f"There is no device {quote(device)}. Choose cpu, cuda or mps.")
    if int(index or 0) >= counts[kind]:
        raise TruepatchError(f"torch finds no {device} device on this machine. Use --device cpu.")
