"""A model that the user has loaded: new modules around its tensors, so that it is not copied or changed."""

import copy
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from truepatch.base.errors import TruepatchError, name_some, shorten
from truepatch.base.storage import json_hash
from truepatch.oracle.core.models import ModelRef, adapter_refusal
from truepatch.oracle.engine.probe import (
    is_bridge,
    make_prompt,
    require_harmless_edits,
    require_same_logits,
)
from truepatch.oracle.engine.shared.linear import Linear

_NOT_HASHED = (
    *("_name_or_path", "architectures", "dtype", "transformers_version"),
    *("output_attentions", "output_hidden_states", "use_cache", "pad_token_id"),
)
_BY_HEAD = ("gpt_neox", "bloom")
"""Families whose fused projection has each head's query, key and value together."""


def reference_to(given: Any) -> ModelRef:
    """Name a TransformerLens bridge, or a Hugging Face model and its tokenizer, by a hash of its weights."""
    model, tokenizer = _unpack(given)
    source = model.original_model if is_bridge(model) else model
    network = _build_blank(source)
    _fill(network.eval(), source)
    if is_bridge(model):
        _take_split_projections(network, model)
    require_same_logits(model, network, tokenizer)
    require_harmless_edits(model, [make_prompt(network)])
    digest = _hash(network, tokenizer)
    name = f"{source.config.model_type}-{digest[:8]}"
    tried = set[tuple[int, ...]]()

    def try_edits(prompts: Iterable[Sequence[int]]) -> None:
        new = sorted({*map(tuple, prompts)} - tried)
        require_harmless_edits(model, new)
        tried.update(new)

    return ModelRef(name, name, digest, (network, tokenizer), try_edits=try_edits)


def _unpack(given: Any) -> tuple[Any, Any]:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    model, tokenizer = given if is_pair else (given, getattr(given, "tokenizer", None))
    if hasattr(model, "_orig_mod"):  # of torch.compile
        if model._forward_hooks or model._forward_pre_hooks:
            raise TruepatchError(
                "The compiled model has a hook, which would not be applied. Remove it; or if it only reads, "
                "give model._orig_mod."
            )
        model = model._orig_mod
    if getattr(model, "peft_config", None):
        raise adapter_refusal("The model", remedy="give the result")
    if is_bridge(model) and not isinstance(model.original_model, transformers.PreTrainedModel):
        raise TruepatchError(
            "The bridge holds no Hugging Face model, as one from boot_native() does not, so its weights "
            "cannot be read. Give a bridge from boot_transformers(), or model=(model, tokenizer)."
        )
    is_known = is_bridge(model) or (isinstance(model, transformers.PreTrainedModel) and model.can_generate())
    if not is_known or not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        kinds = " and ".join(type(part).__name__ for part in (given if is_pair else [given]))
        raise TruepatchError(
            f"Cannot take {shorten(kinds)} as the model. Give a name or a folder, a TransformerLens bridge, "
            "or a causal language model with its tokenizer, as in model=(model, tokenizer)."
        )
    return model, tokenizer


def _build_blank(source: Any) -> Any:
    """Build the modules that its config describes, with no weights."""
    try:
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(
                copy.deepcopy(source.config), attn_implementation="eager", trust_remote_code=False
            )
    except ValueError as error:
        raise TruepatchError(
            f"transformers cannot build a causal language model from a {type(source.config).__name__}. "
            "Give a model of a family that it has."
        ) from error


def _share(tensor: Tensor) -> Tensor:
    """Return a tensor on the same memory. One that was made under inference_mode could give no gradients."""
    if not tensor.is_inference():
        return tensor.detach()
    blank = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return blank.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


def _fill(network: Any, source: Any) -> None:
    """Give a blank network the source's tensors. A bridge keeps each module inside one of its own."""

    def tensors(module: Any) -> dict[str, Tensor]:
        named = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        return {name.replace("._original_component", ""): tensor for name, tensor in named}

    given, wanted = tensors(source), tensors(network)
    # Of a model that also takes images, such as Qwen3.5, the blank may be the text model alone.
    given |= {name.replace(".language_model.", "."): tensor for name, tensor in given.items()}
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
        tensor = _share(given[name])
        tensor = nn.Parameter(tensor, requires_grad=False) if isinstance(blank, nn.Parameter) else tensor
        setattr(network.get_submodule(owner), leaf, shared.setdefault(id(given[name]), tensor))


def _take_split_projections(network: Any, bridge: Any) -> None:
    """Take the bridge's own copies of the parts of a fused projection, which are what a user edits."""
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


def _hash(network: Any, tokenizer: Any) -> str:
    weights = hashlib.sha256()
    for tensor in (*network.parameters(), *network.buffers()):
        weights.update(tensor.flatten().cpu().view(torch.uint8).numpy().data)
    about = {key: str(value) for key, value in network.config.to_dict().items() if key not in _NOT_HASHED}
    words = [tokenizer.get_vocab(), tokenizer.bos_token, tokenizer.eos_token, tokenizer.chat_template]
    return json_hash([weights.hexdigest(), about, words])
