"""Reading a site as a prediction of the next token, and how closely that follows the last layer's."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Claim, Subject
from truepatch.methods.harness.subject import model_of
from truepatch.oracle.engine.shared.precision import at_least_float32

Layers = Float[Tensor, "token layer d_model"]


def read_out(subject: Subject, stream: Float[Tensor, "... d_model"]) -> Float[Tensor, "... vocab"]:
    """log-probabilities through the model's own final norm, unembedding, logit scale and soft cap."""
    model = model_of(subject)
    model.require("readout")
    return at_least_float32(model.architecture.read_out(stream.to(model.dtype))).log_softmax(-1)


def divergence(final: Float[Tensor, "... vocab"], lens: Float[Tensor, "... vocab"]) -> Float[Tensor, "..."]:
    """KL(final ‖ lens) in nats, from log-probabilities."""
    return (final.exp() * (final - lens)).sum(-1)


def by_region(
    subject: Subject, values: Float[Tensor, "pair site d_model"]
) -> Float[Tensor, "pair region layer d"]:
    by_layer = torch.unflatten(values, 1, (model_of(subject).shape.n_layers, -1))
    return by_layer.transpose(1, 2).to(model_of(subject).device)


@torch.no_grad()
def lens_claim(subject: Subject, translate: Callable[[Layers], Layers]) -> Claim:
    """Score each site by the logit difference that the lens reads there, clean less corrupt, over the gap.

    Readout fidelity compares the lens with the last layer at the same token, on the clean prompts.
    """
    rows = []
    runs = (by_region(subject, subject.values(run)) for run in ("clean", "corrupt"))
    for pair, clean, corrupt in zip(subject.pairs, *runs, strict=True):
        is_live = clean.any(dim=(1, 2))
        on_clean, on_corrupt = (read_out(subject, translate(values[is_live])) for values in (clean, corrupt))
        change, final = on_clean - on_corrupt, on_clean[:, -1:]
        row = torch.full((3, *clean.shape[:2]), torch.nan, device=clean.device)
        row[0, is_live] = change[..., pair.answer_id] - change[..., pair.distractor_id]
        row[1, is_live] = divergence(final, on_clean)
        row[2, is_live] = (final.argmax(-1) == on_clean.argmax(-1)).float()
        rows.append(row.mT.flatten(1))
    change, kl, agreement = torch.stack(rows, dim=1)
    is_fitted = torch.tensor([site.layer < subject.sites[-1].layer for site in subject.sites])
    return Claim(
        scores=change.nan_to_num().mean(0) / subject.gap,
        diagnostics={
            "readout_kl": kl[:, is_fitted].nanmean().item(),
            "readout_top1_agreement": agreement[:, is_fitted].nanmean().item(),
        },
        site_diagnostics={"readout_kl": kl.nanmean(0), "readout_top1_agreement": agreement.nanmean(0)},
    )
