"""Tiny random-weight models with a word-level tokenizer, and pairs for them."""

import copy
import functools
import json
import random
from dataclasses import replace

import torch
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from truepatch.oracle.core.models import ModelRef
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.tasks.builtin.sampling import fill
from truepatch.tasks.pair import Pair

WORDS = [a + b for a in "bcdfg" for b in ("an", "et", "ip", "ox", "um", "al")]
FAST_FAMILIES = ("gpt2", "neox", "neox-sequential", "llama")
NEWER_FAMILIES = ("qwen2-local", "qwen3", "gemma", "gemma2", "gemma3", "mistral", "phi3", "olmo2")
"""Also on the fast path."""
HOOKED_FAMILIES = ("olmo", "granite", "mixtral", "bloom", "gptj", "opt-post-norm")
UNEVEN_FAMILIES = ("deepseek-v3", "gemma4", "qwen3.5", "lfm2")
"""On the hooks path. Their heads differ in width, or some of their blocks have none."""
CONSTRUCTION = {
    "templates": ["{opening} {subject} {middle} {verb}"],
    "label": "subject",
    "labels": {"one": [WORDS[0]], "two": [WORDS[4]]},
    "result_prepend_space": True,
    "variables": {
        "subject": {"one": WORDS[2:6], "two": [*WORDS[6:9], f"{WORDS[9]} {WORDS[10]}"]},
        "opening": WORDS[11:17],
        "middle": WORDS[17:23],
        "verb": WORDS[23:28],
    },
}

_SIZE = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 32, "max_position_embeddings": 64}
_GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2}
_WIDE = _GROUPED | {"head_dim": 12}
_LOCAL = {"sliding_window": 3, "layer_types": ["full_attention", "sliding_attention", "sliding_attention"]}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16, "experts_implementation": "eager"}
_LATENT = {
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 6,
    "v_head_dim": 8,
}
_ROUTED = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 2}
_GEMMA4 = {
    "num_hidden_layers": 4,
    "global_head_dim": 16,
    "sliding_window": 3,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
    "num_kv_shared_layers": 1,
    "vocab_size_per_layer_input": 64,
    "hidden_size_per_layer_input": 8,
}
_LINEAR = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 8}
_CONVOLVED = {"layer_types": ["conv", "full_attention", "conv"], "block_auto_adjust_ff_dim": False}
_CONFIGS = {
    "gpt2": ("gpt2", {}),
    "neox": ("gpt_neox", {"intermediate_size": 48, "rotary_pct": 0.5}),
    "neox-sequential": ("gpt_neox", {"intermediate_size": 48, "use_parallel_residual": False}),
    "llama": ("llama", _GROUPED),
    "qwen2": ("qwen2", _GROUPED),
    "qwen2-local": ("qwen2", _GROUPED | _LOCAL | {"use_sliding_window": True}),
    "qwen3": ("qwen3", _WIDE),
    "gemma": ("gemma", _WIDE),
    "gemma2": ("gemma2", _WIDE | _LOCAL | {"attn_logit_softcapping": 0.7, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", _WIDE | _LOCAL | {"query_pre_attn_scalar": 20}),
    "mistral": ("mistral", _GROUPED | {"sliding_window": 4}),
    "phi3": ("phi3", _GROUPED | {"sliding_window": 4, "partial_rotary_factor": 0.5, "pad_token_id": 1}),
    "olmo2": ("olmo2", _GROUPED),
    "olmo": ("olmo", _GROUPED | {"clip_qkv": 1.5}),
    "granite": ("granite", _GROUPED | {"residual_multiplier": 0.4, "logits_scaling": 3.0}),
    "mixtral": ("mixtral", _GROUPED | {"num_local_experts": 3, "experts_implementation": "eager"}),
    "bloom": ("bloom", {}),
    "gptj": ("gptj", {"rotary_dim": 4}),
    "opt-post-norm": ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 16, "do_layer_norm_before": False}),
    "olmo3": ("olmo3", _GROUPED | _LOCAL),
    "olmoe": ("olmoe", _GROUPED | _EXPERTS | {"num_experts": 3}),
    "bitnet": ("bitnet", _GROUPED),
    "deepseek-v3": ("deepseek_v3", _GROUPED | _EXPERTS | _LATENT | _ROUTED | {"num_key_value_heads": 4}),
    "gemma4": ("gemma4_text", _WIDE | _GEMMA4),
    "gemma4-experts": (
        "gemma4_text",
        _WIDE
        | _GEMMA4
        | _EXPERTS
        | {
            "enable_moe_block": True,
            "num_experts": 3,
            "top_k_experts": 2,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "num_kv_shared_layers": 0,
        },
    ),
    "qwen3.5": ("qwen3_5_text", _WIDE | _LINEAR | {"head_dim": 16}),
    "granite4": (
        "granitemoehybrid",
        _GROUPED
        | _MAMBA
        | {
            "position_embedding_type": "nope",
            "num_local_experts": 0,
            "shared_intermediate_size": 48,
            "layer_types": ["mamba", "attention", "mamba"],
        },
    ),
    "falcon-h1": ("falcon_h1", _WIDE | _MAMBA | {"mamba_d_ssm": 64}),
    "laguna": ("laguna", _WIDE | _EXPERTS | {"num_experts": 3, "num_attention_heads_per_layer": [4, 6, 4]}),
    "lfm2": ("lfm2", _GROUPED | _CONVOLVED),
}


def word_tokenizer(words=WORDS, bos="<s>"):
    """As in GPT-2, a word's leading space is part of its token."""
    vocabulary = ["<s>", "</s>", "<unk>", " ", *(form for word in words for form in (word, f" {word}"))]
    backend = Tokenizer(models.WordLevel({t: i for i, t in enumerate(dict.fromkeys(vocabulary))}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?\w+| ?[^\w\s]|\s"), "isolated")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=bos, eos_token="</s>", unk_token="<unk>"
    )


def hf_model(family, **overrides):
    """The same weights on every call. Biases and norms are random too, so that a dropped one shows."""
    kind, extra = _CONFIGS[family.removesuffix("-hooks")]
    tokens = {"vocab_size": 64, "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, **tokens | _SIZE | extra | overrides)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data = is_gain + 0.2 * torch.randn(parameter.shape, generator=generator)
    return model


def wrap(model, name="tiny"):
    return Model(model, word_tokenizer(), ModelRef(name, name, "0"), "0")


def on_hooks(model):
    hooked = copy.copy(model)
    hooked.weights = None
    return hooked


def model(family, device="cpu"):
    """One for all tests, which must leave it as it is. A name with -hooks keeps it off the fast path."""
    return _shared_model(family, device)


@functools.cache
def _shared_model(family, device):
    model = wrap(hf_model(family).to(device))
    return on_hooks(model) if family.endswith("-hooks") else model


def random_pairs(count, seed=0):
    """Prompts of 2 to 9 words. Two thirds of the pairs have unequal lengths."""
    rng, pairs = random.Random(seed), []
    for _ in range(count):
        answer, distractor, first, second = rng.sample(WORDS, 4)
        prefix, suffix = (rng.choices(WORDS, k=rng.randint(least, 3)) for least in (0, 1))
        clean, corrupt = (
            " ".join([*prefix, word, *rng.choices(WORDS, k=rng.randint(0, 2)), *suffix])
            for word in (first, second)
        )
        pairs.append(Pair(clean=clean, corrupt=corrupt, answer=f" {answer}", distractor=f" {distractor}"))
    return pairs


def pairs_with_a_gap(model, count):
    """Tokenised, each turned so that clean beats corrupt: a random model's gaps would cancel."""
    return [*_pairs_with_a_gap(model, count)]


@functools.lru_cache(maxsize=64)
def _pairs_with_a_gap(model, count):
    return turn_toward_clean(model, random_pairs(count))


def turn_toward_clean(model, pairs):
    unpatched = Patcher(model, model.tokenizer.tokenize_all(pairs)).unpatched()
    return model.tokenizer.tokenize_all(
        pair if is_right else replace(pair, answer=pair.distractor, distractor=pair.answer)
        for pair, is_right in zip(pairs, unpatched.clean > unpatched.corrupt, strict=True)
    )


def labelled_pairs(model, count, seed=0):
    """Pairs like CONSTRUCTION's, each followed by its swapped twin."""
    rng, variables, pairs = random.Random(seed), CONSTRUCTION["variables"], []
    for _ in range(count // 2):
        shared = {name: rng.choice(words) for name, words in variables.items() if name != "subject"}
        slots = {
            label: shared | {"subject": rng.choice(words)} for label, words in variables["subject"].items()
        }
        for labels in (("one", "two"), ("two", "one")):
            clean, corrupt, regions = fill(
                "{opening} {subject} {middle} " + shared["verb"], *map(slots.get, labels)
            )
            answer, distractor = (f" {CONSTRUCTION['labels'][label][0]}" for label in labels)
            pairs.append(
                Pair(
                    clean=clean,
                    corrupt=corrupt,
                    answer=answer,
                    distractor=distractor,
                    regions=regions,
                    labels=labels,
                )
            )
    return model.tokenizer.tokenize_all(pairs)


def write_pairs(path, pairs):
    rows = (
        {key: getattr(pair, key) for key in ("clean", "corrupt", "answer", "distractor")} for pair in pairs
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def saved(family, folder=None, **overrides):
    hf_model(family, **overrides).save_pretrained(folder := folder or family)
    word_tokenizer().save_pretrained(folder)
    return f"./{folder}" if folder == "gpt2" else folder  # or it would name the real one
