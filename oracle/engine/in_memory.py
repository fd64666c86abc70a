"""A model that the user has loaded: new modules around its tensors, so that it is not copied or changed."""

import copy
import hashlib
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor, nn

from truepatch.base.errors import TruepatchError, name_some, shorten
from truepatch.base.storage import json_hash
from truepatch.oracle.core.models import ModelRef, adapter_refusal
from truepatch.oracle.engine.probe import Probe
from truepatch.oracle.engine.shared.architecture import Linear

log = logging.getLogger(__name__)

_NOT_HASHED = (
    *("_name_or_path", "architectures", "dtype", "transformers_version"),
    *("output_attentions", "output_hidden_states", "use_cache", "pad_token_id"),
)
_BY_HEAD = ("gpt_neox", "bloom")
"""Families whose fused projection has each head's query, key and value together."""


def reference_to(given: Any) -> ModelRef:
    """Of a TransformerLens bridge, or of a Hugging Face model and its tokenizer as a pair."""
    model, tokenizer = _parts(given)
    source = model.original_model if _is_bridge(model) else model
    config = copy.deepcopy(source.config)
    with torch.device("meta"):
        network = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation="eager", trust_remote_code=False
        )
    _fill(network.eval(), source)
    if _is_bridge(model):
        _take_split_projections(network, model)
    _require_same_logits(network, tokenizer, model, source)
    digest = _hash(network, tokenizer)
    name = f"{config.model_type}-{digest[:8]}"
    return ModelRef(name, name, digest, (network, tokenizer))


def converted(network: Any, dtype: torch.dtype, device: torch.device | str) -> Any:
    """New modules. A tensor that is already right is shared."""
    tensors = {id(buffer): buffer.to(device) for buffer in network.buffers()}
    tensors |= {id(p): nn.Parameter(p.to(device, dtype), requires_grad=False) for p in network.parameters()}
    return copy.deepcopy(network, tensors)


def _is_bridge(model: Any) -> bool:
    return isinstance(model, nn.Module) and hasattr(type(model), "original_model")


def _parts(given: Any) -> tuple[Any, Any]:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    model, tokenizer = given if is_pair else (given, getattr(given, "tokenizer", None))
    model = getattr(model, "_orig_mod", model)  # of torch.compile
    if getattr(model, "peft_config", None):
        raise adapter_refusal("The model", remedy="give the result")
    is_known = _is_bridge(model) or (isinstance(model, transformers.PreTrainedModel) and model.can_generate())
    if not is_known or not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        kinds = " and ".join(type(part).__name__ for part in (given if is_pair else [given]))
        raise TruepatchError(
            f"Cannot take {shorten(kinds)} as the model. Give a name or a folder, a TransformerLens bridge, "
            "or a causal language model with its tokenizer, as in model=(model, tokenizer)."
        )
    return model, tokenizer


def _fill(network: Any, source: Any) -> None:
    """A bridge keeps each of the model's modules inside one of its own, under the same name."""

    def tensors(module: Any) -> dict[str, Tensor]:
        named = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        return {name.replace("._original_component", ""): tensor for name, tensor in named}

    given, wanted = tensors(source), tensors(network)
    if unfit := [
        name
        for name, blank in wanted.items()
        if name not in given
        or (given[name].shape, given[name].is_floating_point()) != (blank.shape, blank.is_floating_point())
    ]:
        raise TruepatchError(
            f"The model's {name_some(unfit, 2)} are not as its config describes them. Give a plain model "
            "that is not quantised, and bring its config up to date if you changed its layers."
        )
    if len({given[name].device for name in wanted}) > 1 or any(given[name].is_meta for name in wanted):
        raise TruepatchError("The model's weights are not all on one device. Load it without a device_map.")
    shared: dict[int, Tensor] = {}
    for name, blank in wanted.items():
        owner, _, leaf = name.rpartition(".")
        tensor = given[name].detach()
        tensor = nn.Parameter(tensor, requires_grad=False) if isinstance(blank, nn.Parameter) else tensor
        setattr(network.get_submodule(owner), leaf, shared.setdefault(id(given[name]), tensor))


def _take_split_projections(network: Any, bridge: Any) -> None:
    """A bridge runs, and is edited through, its own copies of the parts of a fused projection."""
    heads = bridge.cfg.n_heads if network.config.model_type in _BY_HEAD else 1
    for name, fused in network.named_modules():
        if not name.endswith(("c_attn", "query_key_value", "qkv_proj", "gate_up_proj")):
            continue
        block = bridge.blocks[next(int(part) for part in name.split(".") if part.isdecimal())]
        owner, keys = (block.mlp, ("gate", "in")) if name.endswith("gate_up_proj") else (block.attn, "qkv")
        if not all(key in owner.submodules for key in keys):
            continue
        parts = [Linear.of(getattr(owner, key).original_component) for key in keys]
        for leaf in ("weight", "bias"):
            if (old := getattr(fused, leaf)) is not None:
                new = torch.cat([getattr(part, leaf).detach().unflatten(0, (heads, -1)) for part in parts], 1)
                new = new.flatten(0, 1)
                new = new if isinstance(fused, nn.Linear) or leaf == "bias" else new.T
                if not new.equal(old):
                    setattr(fused, leaf, nn.Parameter(new.contiguous(), requires_grad=False))


def _require_same_logits(network: Any, tokenizer: Any, model: Any, source: Any) -> None:
    """An edit that is in no tensor would be lost, and its hash would not show it."""

    def logits(ids: list[int]) -> Tensor:
        output = model(torch.tensor([ids], device=network.device))
        found: Tensor = getattr(output, "logits", output)[0, -1]
        return found

    with _at_rest(model, source):
        agrees = Probe(network, tokenizer, "The model").agrees(logits)
    if not agrees:
        raise TruepatchError(
            "The model's logits are not those that its config and weights give. "
            + (
                "Give a bridge without enable_compatibility_mode(), which rewrites them."
                if getattr(model, "compatibility_mode", False)
                else "Undo any replaced module or forward(), and make the edit in the weights."
            )
        )


@contextmanager
def _at_rest(model: Any, source: Any) -> Iterator[None]:
    """In eval mode, with eager attention and none of the user's hooks; and afterwards as it was."""
    hooks = 0
    with ExitStack() as undo:
        for module in {*model.modules(), *source.modules()}:
            undo.enter_context(patch.object(module, "training", False))
            for kind in ("_forward_hooks", "_forward_pre_hooks"):
                every = getattr(module, kind)
                kept = {key: hook for key, hook in every.items() if _is_of_a_library(module, hook)}
                if len(kept) < len(every):
                    hooks += len(every) - len(kept)
                    undo.enter_context(patch.object(module, kind, type(every)(kept)))
        undo.enter_context(patch.object(source.config, "_attn_implementation_internal", "eager"))
        yield
    if hooks:
        log.warning("The model's hooks (%d) are not applied: truepatch runs its weights alone.", hooks)


def _is_of_a_library(module: nn.Module, hook: Any) -> bool:
    """TransformerLens wraps a user's hook in a function of its own, but only on a hook point."""
    package = (getattr(getattr(hook, "func", hook), "__module__", None) or "").partition(".")[0]
    return package in ("transformers", "transformer_lens") and not hasattr(module, "fwd_hooks")


def _hash(network: Any, tokenizer: Any) -> str:
    weights = hashlib.sha256()
    for tensor in (*network.parameters(), *network.buffers()):
        weights.update(tensor.flatten().cpu().view(torch.uint8).numpy().data)
    about = {key: str(value) for key, value in network.config.to_dict().items() if key not in _NOT_HASHED}
    words = [tokenizer.get_vocab(), tokenizer.bos_token, tokenizer.eos_token, tokenizer.chat_template]
    return json_hash([weights.hexdigest(), about, words])
