"""Attention rollout: how much of the last token's attention, followed down to the input, passes each head.

    Aₗ = ½ I + ½ mean of layer l's patterns        score(head) = [A_L ⋯ Aₗ₊₁ (pattern / 2H) Aₗ₋₁ ⋯ A₁ t]_last

The paper scores input tokens by the whole product; a head's score is the term of it that the head carries.
t marks the tokens after BOS. With BOS, which takes up idle attention, all heads would carry the same.
Rollout ignores MLPs, so they score 0. `on_bos` is the share of the whole rollout that ends there.
"""

import torch
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.requirements import require_grid
from truepatch.methods.parts.saliency import Prompts, mean_over_pairs


@method(family="saliency", citation="Abnar and Zuidema 2020, arXiv 2005.00928", fidelity="adapted")
def attention_rollout(subject: Subject) -> Claim:
    require_grid(subject)
    names = [f"blocks.{layer}.attn.hook_pattern" for layer in range(model_of(subject).shape.n_layers)]

    def explain(prompts: Prompts) -> Tensor:
        seen = prompts.record(names)
        patterns = torch.stack([seen[name] for name in names], dim=1)
        lengths = map(len, prompts.ids)
        return torch.stack([_rollout(one[..., :n, :n]) for one, n in zip(patterns, lengths, strict=True)])

    means = mean_over_pairs(subject, explain)
    return Claim(scores=means[:-1], diagnostics={"on_bos": float(means[-1])})


def _rollout(patterns: Tensor) -> Tensor:
    """[layer, head, query, key] → each site's score, and then the share on BOS."""
    identity = torch.eye(patterns.shape[-1]).to(patterns)
    mixing = (identity + patterns.mean(1)) / 2
    from_below = [1 - identity[0]]
    for step in mixing[:-1]:
        from_below.append(step @ from_below[-1])
    from_above, scores = identity[-1], patterns.new_zeros(len(patterns), patterns.shape[1] + 1)
    for layer in reversed(range(len(patterns))):
        scores[layer, :-1] = patterns[layer] @ from_below[layer] @ from_above / (2 * patterns.shape[1])
        from_above = from_above @ mixing[layer]
    return torch.cat([scores.flatten(), from_above[:1]])


if __name__ == "__main__":
    run_as_script(__file__)
