"""A GPT-2 with a circuit written into its weights, among decoys that respond to the subject and do nothing.

The subject's class, ±1, reaches the logit difference by two routes:

    input → m0 → a1.h2 → m2 → logits, with weight ¾        input → a0.h3 → logits, with weight ¼
"""

import itertools

import tiny
import torch

from truepatch.tasks.pair import Pair

NODES = {"m0": 0.75, "a1.h2": 0.75, "m2": 0.75, "a0.h3": 0.25}
EDGES = dict.fromkeys(["input->m0", "m0->a1.h2<v>", "a1.h2->m2", "m2->logits"], 0.75) | dict.fromkeys(
    ["input->a0.h3<v>", "a0.h3->logits"], 0.25
)
ANSWERS, SUBJECTS, FILLERS = tiny.WORDS[:2], (tiny.WORDS[2:6], tiny.WORDS[6:10]), tiny.WORDS[10:14]

_BALLAST = 3000
"""A constant so large that every norm divides by the same number, and is linear."""


def _blank():
    """A model whose norms are linear and whose blocks are empty, its named directions, and random others."""
    model = tiny.hf_model("gpt2", activation_function="relu", tie_word_embeddings=False)
    generator = torch.Generator().manual_seed(0)
    # Orthonormal directions with mean 0, which a norm's centring leaves alone.
    noise = torch.randn(32, 31, generator=generator)
    ballast, flag, kind, first, second, output, *spare = torch.linalg.qr(noise - noise.mean(0)).Q.T
    spare, token = torch.stack(spare), tiny.word_tokenizer().convert_tokens_to_ids

    def decoy(rows):
        return 0.3 * torch.randn(rows, len(spare), generator=generator) @ spare

    for name, parameter in model.named_parameters():
        parameter.data.fill_(_BALLAST / 32**0.5 if "ln_" in name and name.endswith("weight") else 0)
    embedding = model.transformer.wte.weight.data
    embedding[:] = _BALLAST * ballast + decoy(64)
    model.lm_head.weight.data[:] = decoy(64)
    for sign, answer, words in zip((1, -1), ANSWERS, SUBJECTS, strict=True):
        embedding[token([f" {word}" for word in words])] += flag + sign * kind
        model.lm_head.weight.data[token(f" {answer}")] = sign * output / 2
    return model, (flag, kind, first, second, output), decoy


def _copying_head(model, layer, head, flag, source, target):
    attention = model.transformer.h[layer].attn  # a constant query, for the key that marks the subject
    weights = attention.c_attn.weight.data.view(32, 3, 4, 8)[:, :, head]
    weights[:] = 0
    weights[:, 1, 0], weights[:, 2, 0] = flag, source
    attention.c_attn.bias.data[8 * head] = 60
    attention.c_proj.weight.data[8 * head] = target


def hf_model():
    model, (flag, kind, first, second, output), decoy = _blank()
    blocks = model.transformer.h
    for block in blocks:
        for reader, writer in ((block.attn.c_attn, block.attn.c_proj), (block.mlp.c_fc, block.mlp.c_proj)):
            reader.weight.data[:] = decoy(reader.nf).T + kind[:, None] * 0.5
            writer.weight.data[:] = decoy(len(writer.weight)) * 0.3

    for layer, source, target in ((0, kind, first), (2, second, 0.75 * output)):
        mlp = blocks[layer].mlp  # x = relu(x) − relu(−x)
        mlp.c_fc.weight.data[:, :2] = torch.stack([source, -source], dim=1)
        mlp.c_proj.weight.data[:2] = torch.stack([target, -target])
    for layer, head, source, target in ((0, 3, kind, 0.25 * output), (1, 2, first, second)):
        _copying_head(model, layer, head, flag, source, target)
    return model


MOTIFS = {
    "and": ["m1", "a0.h0", "a0.h1"],
    "or": ["m1", "a0.h0"],
    "backup": ["a0.h0"],
    "negative": ["a0.h0", "a0.h1"],
    "cancelling": ["a0.h0", "a0.h1", "a2.h0"],
}
"""Each one's true circuit."""


def motif_model(motif):
    """Sites that single patches misjudge, beside six heads that each carry 1% of the class to the output."""
    model, (flag, kind, first, second, output), _ = _blank()
    heads = dict.fromkeys([(0, 2), (0, 3), (1, 0), (1, 1), (2, 2), (2, 3)], (kind, 0.01 * output))
    mlp = model.transformer.h[1].mlp
    if motif == "backup":  # a2.h0 writes whatever a0.h0 has failed to
        heads |= {(0, 0): (kind, first + output), (2, 0): (kind - first, output)}
    elif motif == "negative":
        heads |= {(0, 0): (kind, 2 * output), (0, 1): (kind, -output)}
    elif motif == "cancelling":  # a0.h0 works alone, since the other two leave no error together
        heads |= {(0, 0): (kind, output), (0, 1): (kind, -0.3 * output), (2, 0): (kind, 0.3 * output)}
    else:
        heads |= {(0, 0): (kind, first + 0.002 * output), (0, 1): (kind, second + 0.002 * output)}
        sign = 1 if motif == "and" else -1  # relu(a + b − 1), or −relu(−a − b − 1)
        mlp.c_fc.weight.data[:, 0], mlp.c_fc.bias.data[0] = sign * (first + second), -1
        mlp.c_proj.weight.data[0] = 2 * sign * output
    for (layer, head), (source, target) in heads.items():
        _copying_head(model, layer, head, flag, source, target)
    return model


def pairs(count, both_ways=True):
    found = []
    for one, two, opening, ending in itertools.product(*SUBJECTS, FILLERS, FILLERS):
        prompts, answers = (
            [f"{opening} {word} {ending}" for word in (one, two)],
            [f" {own}" for own in ANSWERS],
        )
        for a, b in ((0, 1), (1, 0))[: 1 + both_ways]:
            found.append(Pair(clean=prompts[a], corrupt=prompts[b], answer=answers[a], distractor=answers[b]))
    return found[::7][:count]
