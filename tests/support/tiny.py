"""Tiny random-weight models with a word-level tokenizer, and pairs for them."""

import functools
import json
import random
from dataclasses import replace

import torch
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from truepatch.oracle.core.models import ModelRef
from truepatch.oracle.engine.model import wrap_bridge
from truepatch.oracle.engine.patcher import Patcher
from truepatch.tasks.builtin.templates import fill
from truepatch.tasks.pair import Pair

WORDS = [a + b for a in "bcdfg" for b in ("an", "et", "ip", "ox", "um", "al")]
FAST_FAMILIES = ("gpt2", "neox", "neox-sequential", "llama")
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
_CONFIGS = {
    "gpt2": (transformers.GPT2Config, {}),
    "neox": (transformers.GPTNeoXConfig, {"intermediate_size": 48, "rotary_pct": 0.5}),
    "neox-sequential": (
        transformers.GPTNeoXConfig,
        {"intermediate_size": 48, "use_parallel_residual": False},
    ),
    "llama": (transformers.LlamaConfig, {"intermediate_size": 48, "num_key_value_heads": 2}),
    "qwen2": (transformers.Qwen2Config, {"intermediate_size": 48, "num_key_value_heads": 2}),
    "gemma2": (transformers.Gemma2Config, {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}),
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
    config_class, extra = _CONFIGS[family]
    config = config_class(vocab_size=64, bos_token_id=0, eos_token_id=1, **_SIZE | extra | overrides)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data = is_gain + 0.2 * torch.randn(parameter.shape, generator=generator)
    return model


def wrap(model, device="cpu"):
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(
        "tiny", hf_model=model, tokenizer=word_tokenizer(), device=device
    )
    return wrap_bridge(bridge, ModelRef("tiny", "tiny", "0"), "0")


def model(family, device="cpu"):
    """One for all tests, which must leave it as it is."""
    return _shared_model(family, device)


@functools.cache
def _shared_model(family, device):
    return wrap(hf_model(family).to(device), device)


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
    pairs = random_pairs(count)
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
