"""Tuned lens: the logit lens after an affine translator for each layer, and scored as it is.

    minimise KL(last layer's prediction ‖ logit lens(h + A·h + b)), from A = 0 and b = 0

The optimiser is the paper's: SGD with Nesterov momentum 0.9, weight decay 1e-3, gradients clipped to 1 and
linear decay.

Adapted: the paper takes 250 steps of 262,144 tokens of general text. Here there are 100 steps of 32 tokens,
the sites' own on `train`, so the translators are fit for this task only, and say little about the paper's.
"""

import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.lenses import Layers, by_region, divergence, lens_claim, read_out


@method(
    family="lens", citation="Belrose et al. 2023, arXiv 2303.08112", tracks=("residual",), fidelity="adapted"
)
def tuned_lens(subject: Subject, steps: int = 100, batch: int = 32) -> Claim:
    if min(steps, batch) < 1:
        raise ValueError("steps and batch must be at least 1")
    values = torch.cat([subject.train.values(run) for run in ("clean", "corrupt")])
    tokens = by_region(subject, values).flatten(0, 1)
    tokens = tokens[tokens.any(dim=(1, 2))]
    n_layers, d_model = tokens.shape[1:]
    weight = tokens.new_zeros(n_layers - 1, d_model, d_model, requires_grad=True)
    bias = tokens.new_zeros(n_layers - 1, d_model, requires_grad=True)

    def translate(layers: Layers) -> Layers:
        early = layers[:, :-1]
        return torch.cat([early + torch.einsum("tld,lde->tle", early, weight) + bias, layers[:, -1:]], dim=1)

    # torch scales a step by 1 / (1 − momentum), so this is the paper's rate of 1.
    optimiser = torch.optim.SGD([weight, bias], lr=0.1, momentum=0.9, nesterov=True, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for members in torch.randint(len(tokens), (steps, batch)):
        final = read_out(subject, tokens[members, -1:])
        lens = read_out(subject, translate(tokens[members])[:, :-1])
        optimiser.zero_grad()
        divergence(final, lens).mean(0).sum().backward()
        torch.nn.utils.clip_grad_norm_([weight, bias], 1)
        optimiser.step()
        schedule.step()
    return lens_claim(subject, translate)


if __name__ == "__main__":
    run_as_script(__file__)
