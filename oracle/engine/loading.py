"""Loading a checkpoint whole, or saying why it cannot be. A process keeps the last model that it loaded."""

import copy
import gc
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_tb
from typing import Any

import torch
from torch import nn

from truepatch.base.errors import ModelUnavailableError, TruepatchError, name_some, quote, shorten
from truepatch.oracle.core.models import (
    ADAPTER,
    ModelRef,
    adapter_refusal,
    explain_unavailable,
    fetch_commit,
    find_snapshot,
    missing_folder_error,
    names_an_adapter,
    pinned_name,
)
from truepatch.oracle.engine.bridge import boot_bridge, shape_of
from truepatch.oracle.engine.model import Model, pause_garbage_collection
from truepatch.oracle.engine.probe import make_prompt, require_harmless_edits
from truepatch.oracle.engine.shared.architecture import Shape
from truepatch.records.types import FULL_PRECISION

log = logging.getLogger(__name__)

_OLD_BUFFERS = re.compile(r"\.(masked_bias|attn\.bias|attention\.bias|causal_mask|embed_positions|inv_freq)$")
"""Checkpoints once held these constants."""

_kept: dict[tuple[ModelRef, str, str], Model] = {}


@dataclass(frozen=True)
class _Checkpoint:
    ref: ModelRef
    commit: str
    is_on_disk: bool
    """Nothing is to be downloaded."""

    @property
    def options(self) -> dict[str, Any]:
        """The arguments by which transformers finds its files."""
        return {"revision": None if self.ref.is_local else self.commit, "local_files_only": self.is_on_disk}


def load_model(ref: ModelRef, device: str = "cpu", dtype: str = FULL_PRECISION) -> Model:
    """Return the model in `dtype`, whatever the checkpoint's own precision."""
    checked_device(device)
    torch.set_float32_matmul_precision("highest")  # the environment can make torch start with TF32
    if ref.loaded:  # never kept, since its owner may change it
        with _explained(ref):
            return _convert_loaded(ref, device, getattr(torch, dtype))
    if (key := (ref, device, dtype)) in _kept and not _kept[key].is_altered:
        _require_harmless_global_hooks(_kept[key].network)
        return _kept[key]
    forget_model()
    log.info("Loading %s" if ref.is_local or find_snapshot(ref) else "Downloading %s, once", ref.name)
    with pause_garbage_collection(), _open_checkpoint(ref) as checkpoint:
        network, stored = _load_network(checkpoint, getattr(torch, dtype))
        tokenizer = _load_tokenizer(checkpoint)
        network.to(device)
    _require_harmless_global_hooks(network)
    is_rounded = dtype not in (FULL_PRECISION, stored)
    _kept[key] = Model(network, tokenizer, ref, checkpoint.commit, is_rounded=is_rounded)
    return _kept[key]


def _require_harmless_global_hooks(network: Any) -> None:
    """They act on every module in the process, and what they changed would be stored as the model's."""
    require_harmless_edits(network, [make_prompt(network)])


def load_tokenizer(ref: ModelRef) -> Any:
    """Load a checkpoint's Hugging Face tokenizer alone."""
    with _open_checkpoint(ref) as checkpoint:
        return _load_tokenizer(checkpoint)


def _convert_loaded(ref: ModelRef, device: str, dtype: torch.dtype) -> Model:
    """Put new modules around the tensors of a user's loaded model. One that is already right is shared."""
    assert ref.loaded is not None
    network, tokenizer = ref.loaded
    tensors = {id(buffer): buffer.to(device) for buffer in network.buffers()}
    tensors |= {id(p): nn.Parameter(p.to(device, dtype), requires_grad=False) for p in network.parameters()}
    is_rounded = dtype not in (torch.float32, network.dtype)
    return Model(copy.deepcopy(network, tensors), tokenizer, ref, ref.revision, is_rounded=is_rounded)


def forget_model() -> None:
    if _kept:
        _kept.clear()
        gc.collect()  # the bridge's modules refer to each other


def unrounded(model: Model) -> Model:
    """Return the model with the checkpoint's own weights. If it has others, those are loaded on the CPU."""
    if not model.is_rounded:
        return model
    if model.ref.loaded:
        return _convert_loaded(model.ref, "cpu", model.ref.loaded[0].dtype)
    network, _ = _load_network(_Checkpoint(model.ref, model.commit, is_on_disk=True), "auto")
    return Model(network, model.tokenizer.backend, model.ref, model.commit)


def load_shape(ref: ModelRef) -> Shape:
    """Return the model's sizes, without loading its weights."""
    if ref.loaded:
        return _convert_loaded(ref, ref.loaded[0].device, ref.loaded[0].dtype).shape
    with _open_checkpoint(ref) as checkpoint:
        source = find_snapshot(ref) if checkpoint.is_on_disk and not ref.is_local else ref.source
        revision = checkpoint.options["revision"]
        return shape_of(boot_bridge(str(source), revision=revision, device="cpu", load_weights=False))


@contextmanager
def _open_checkpoint(ref: ModelRef) -> Iterator[_Checkpoint]:
    """Find the model's files, and explain a failure to load them. With no network, the cache has to do."""
    _require_own_folder(ref)
    commit, unreached = ref.revision, None
    if not ref.is_local:
        try:
            commit = fetch_commit(ref)
        except ModelUnavailableError as error:
            if not (snapshot := find_snapshot(ref)):
                _refuse_hub_adapter(ref, error)
                raise
            commit, unreached = snapshot.name, error
    with _explained(ref):
        try:
            yield _Checkpoint(ref, commit, ref.is_local or unreached is not None)
        except Exception as error:
            if unreached and not isinstance(error, TruepatchError | torch.OutOfMemoryError):
                raise unreached from error
            if not ref.is_local and _is_of_a_download(error):
                raise explain_unavailable(ref, error) from error
            raise


def _require_own_folder(ref: ModelRef) -> None:
    """transformers takes a folder before a hub id of the same name."""
    folder = Path(ref.source)
    if ref.is_local and (folder / "config.json").is_file():
        return
    if pinned_name(ref.source) and folder.is_dir():
        raise TruepatchError(
            f"The folder {ref.source} would be loaded in place of the hub's model. Give ./{ref.source} if "
            "you mean the folder, and otherwise rename it."
        )
    if ref.is_local or os.path.isdir(folder):  # noqa: PTH112 - a name may be too long for Path's
        raise missing_folder_error(folder)


def _refuse_hub_adapter(ref: ModelRef, error: ModelUnavailableError) -> None:
    """An adapter's repository has no config.json."""
    from huggingface_hub import file_exists
    from huggingface_hub.errors import EntryNotFoundError

    with _explained(ref):
        is_answered = isinstance(error.__cause__, EntryNotFoundError)
        if is_answered and file_exists(ref.source, ADAPTER, revision=ref.revision):
            raise adapter_refusal(ref.name)


def _is_of_a_download(error: Exception) -> bool:
    """transformers makes an OSError of most such failures, and lets the rest through."""
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__))
    return isinstance(error, OSError) or "huggingface_hub.file_download" in modules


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
            f"Cannot load the model {shorten(ref.source)}: {cause.rstrip('.')}. Give a causal language "
            "model that transformers loads, or a name from `truepatch list models`."
        ) from error


def _load_network(checkpoint: _Checkpoint, dtype: torch.dtype | str) -> tuple[Any, str]:
    """Return the network, and the name of the precision that it is stored in."""
    # Importing transformers' models takes seconds, so it waits until the arguments are known to be good.
    import transformers

    ref, options = checkpoint.ref, checkpoint.options
    if not pinned_name(ref.source) and transformers.utils.find_adapter_config_file(ref.source, **options):
        raise adapter_refusal(ref.name)
    with quiet_transformers():  # its report of the keys is given below
        stored = transformers.AutoConfig.from_pretrained(ref.source, **options, trust_remote_code=False).dtype
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            ref.source,
            **options,
            dtype=dtype,
            attn_implementation="eager",
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    if getattr(network, "_hf_peft_config_loaded", False):
        raise adapter_refusal(ref.name)
    _require_all_weights(ref, network, report)
    return network, str(stored).removeprefix("torch.")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide its warnings, and its bars for reading and writing weights. A download's bar is the hub's."""
    from transformers import logging as its

    verbosity, hook = its.get_verbosity(), its.set_tqdm_hook(_without_bar)
    its.set_verbosity_error()
    try:
        yield
    finally:
        its.set_verbosity(verbosity)
        its.set_tqdm_hook(hook)


def _without_bar(make_bar: Any, arguments: Any, options: Any) -> Any:
    return make_bar(*arguments, **options | {"disable": True})


def _require_all_weights(ref: ModelRef, network: Any, report: dict[str, Any]) -> None:
    """transformers would fill the gaps with random numbers."""
    missing, unused = sorted(report["missing_keys"]), sorted(report["unexpected_keys"])
    if misshapen := sorted(key for key, *_ in report["mismatched_keys"]):
        raise TruepatchError(
            f"{shorten(ref.name)}: {name_some(misshapen, 3)} have other shapes than its config.json gives. "
            "Save the model again with save_pretrained."
        )
    if adapters := [*filter(names_an_adapter, unused)]:
        raise adapter_refusal(ref.name, f" ({name_some(adapters, 2)})")
    if missing:
        instead = f", and has {name_some(unused, 2)}" if unused else ""
        raise TruepatchError(
            f"{shorten(ref.name)}: the checkpoint lacks {name_some(missing, 2)}{instead}. Save the plain "
            "model with save_pretrained; of a compiled one, that is model._orig_mod."
        )
    weights = [key for key in unused if not _OLD_BUFFERS.search(key)]
    if inside := [key for key in weights if _is_in_a_layer(network, key)]:
        raise adapter_refusal(ref.name, f" or other added weights ({name_some(inside, 2)})")
    if weights:
        log.warning(
            "%s: its config.json has no place for %s, which are left out.",
            shorten(ref.name),
            name_some(weights, 3),
        )


def _is_in_a_layer(network: Any, key: str) -> bool:
    """Return whether a weight belongs to a part that is run, as a value head or a dropped block does not."""
    return any(
        key.startswith(f"{name}.")
        for root in (network, network.base_model)
        for name, module in root.named_modules()
        if name.rpartition(".")[2].isdecimal() or not any(module.children())
    )


def _load_tokenizer(checkpoint: _Checkpoint) -> Any:
    import transformers

    ref = checkpoint.ref
    absent = TruepatchError(
        f"{shorten(ref.source, 200)}: the {'folder' if ref.is_local else 'repository'} has no tokenizer. Put "
        "the model's own there with tokenizer.save_pretrained."
    )
    if ref.is_local and not any(
        any(Path(ref.source).glob(files)) for files in ("*token*", "vocab*", "*.model")
    ):
        raise absent
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        ref.source, **checkpoint.options, trust_remote_code=False
    )
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # for want of files it makes an empty one
        is_undownloaded = checkpoint.is_on_disk and not ref.is_local
        raise FileNotFoundError if is_undownloaded else absent
    return tokenizer


def nth_device(device: str, number: int) -> str:
    """Plain "cuda" stands for each of the machine's GPUs in turn."""
    count = torch.cuda.device_count() if device == "cuda" else 0
    return f"cuda:{number % count}" if count else device


def checked_device(device: str) -> torch.device:
    kind, _, index = device.partition(":")
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if kind not in counts or not (index or "0").isdecimal():
        raise TruepatchError(f"There is no device {quote(device)}. Choose cpu, cuda or mps.")
    if int(index or 0) >= counts[kind]:
        raise TruepatchError(f"torch finds no {device} device on this machine. Use --device cpu.")
    return torch.device(device)
