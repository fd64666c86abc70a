"""A planted model's network: an ordinary GPT-2 with a tokenizer of whole words, and its run under gates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from truepatch.tasks.builtin.planted import ADVERBS, BLANKS, CUES, VERBS

WIDTH = 64
GAP = 5.0
"""In logits."""
WORDS = ("<s>", *CUES, *(cue for cues in CUES.values() for cue in cues), *BLANKS, *ADVERBS, *VERBS, "<unk>")

_FINAL_BIAS = 0.15


class Network(nn.Module):
    def __init__(self, layers: int, heads: int) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        config = GPT2Config(
            vocab_size=len(WORDS),
            n_positions=16,
            n_embd=WIDTH,
            n_layer=layers,
            n_head=heads,
            n_inner=2 * WIDTH,
            activation_function="gelu",
            bos_token_id=0,
            eos_token_id=0,
            tie_word_embeddings=False,
            initializer_range=0.08,
        )
        self.gpt2, self.heads = GPT2LMHeadModel(config).eval(), heads
        self.readout = nn.Parameter(0.08 * torch.randn(WIDTH))
        """The first answer's unembedding less the second's, as a share of the gap."""
        body = self.gpt2.transformer
        for module in self.gpt2.modules():
            module.requires_grad_(not isinstance(module, nn.LayerNorm) and module is not self.gpt2.lm_head)
        with torch.no_grad():
            body.wte.weight.normal_(0, 0.5)
            body.wpe.weight.normal_(0, 0.5).add_(torch.randn(WIDTH))
            body.ln_f.bias.fill_(_FINAL_BIAS)

    def forward(
        self,
        ids: Int[Tensor, "prompt position"],
        gates: Float[Tensor, "run prompt node"] | None = None,
        other: Sequence[Tensor] = (),
    ) -> tuple[Float[Tensor, "run prompt"], list[Tensor]]:
        """Return the output, and each layer's heads' z and its MLP's output. Gates mix those with `other`."""
        body, values = self.gpt2.transformer, list[Tensor]()
        x = (body.wte(ids) + body.wpe.weight[: ids.shape[1]])[None]

        def gated(value: Tensor, layer: int, nodes: slice) -> Tensor:
            if gates is not None:
                shares = torch.unflatten(gates, -1, (len(body.h), -1))[:, :, None, layer, nodes, None]
                value = torch.lerp(value, other[len(values)], shares)
            values.append(value)
            return value.flatten(-2)

        for layer, block in enumerate(body.h):
            length = 1 if block is body.h[-1] else ids.shape[1]
            z = _attend(block.attn.c_attn(block.ln_1(x)), self.heads, length)
            x = x[:, :, -length:] + block.attn.c_proj(gated(z, layer, slice(-1)))
            output = block.mlp.c_proj(F.gelu(block.mlp.c_fc(block.ln_2(x))))
            x = x + gated(output[..., None, :], layer, slice(-1, None))
        return body.ln_f(x[:, :, -1]) @ self.readout, values

    def written(self, values: Sequence[Tensor]) -> Float[Tensor, "prompt node d_model"]:
        """Return what each node adds to the last position's stream, given an unpatched run's values."""
        parts = []
        for block, z, output in zip(self.gpt2.transformer.h, values[::2], values[1::2], strict=True):
            by_head = block.attn.c_proj.weight.unflatten(0, (self.heads, -1))
            parts += [torch.einsum("phd,hdm->phm", z[0, :, -1], by_head), output[0, :, -1]]
        return torch.cat(parts, 1)

    def save(self, folder: Path) -> None:
        """Write it as `save_pretrained` does, with its tokenizer."""
        from tokenizers import Tokenizer, models, pre_tokenizers
        from transformers import PreTrainedTokenizerFast

        with torch.no_grad():
            unembedding = self.gpt2.lm_head.weight
            unembedding.fill_(-1)  # with the final norm's bias, a logit of −9.6 for every other word
            unembedding[1:3] = GAP / 2 * torch.stack([self.readout, -self.readout])
        self.gpt2.save_pretrained(folder)
        words: Any = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, WORDS[-1]))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        PreTrainedTokenizerFast(
            tokenizer_object=words, bos_token=WORDS[0], unk_token=WORDS[-1]
        ).save_pretrained(folder)


def _attend(projected: Tensor, heads: int, length: int) -> Float[Tensor, "run prompt position head d_head"]:
    """Attend from the last positions. With the batch last, these tiny products take half of torch's time."""
    query, keys, values = projected.flatten(0, 1).permute(2, 1, 0).contiguous().unflatten(0, (3, heads, -1))
    later = torch.full((keys.shape[2],) * 2, -torch.inf).triu(1)[-length:, :, None]
    scores = (query[:, :, -length:, None] * keys[:, :, None]).sum(1) * keys.shape[1] ** -0.5
    z = ((scores + later).softmax(2)[:, None] * values[:, :, None]).sum(3)
    return torch.unflatten(z.permute(3, 2, 0, 1), 0, projected.shape[:2]).contiguous()
