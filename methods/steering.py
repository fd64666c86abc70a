"""Steering: adding a mean-difference vector, over a sweep of coefficients, beside a random one.

    v = mean value on `train` for the clean prompt's class − that for the corrupt prompt's
    score(site) = mean over coefficients c of effect(corrupt + c·v) − effect(corrupt + c·r)

r has v's norm and a random direction, drawn anew for each pair and site. Where a task has no labels, a
prompt's class is its answer. A class that `train` lacks is not steered.
"""

import torch
from torch.nn.functional import normalize

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.classes import both_runs, indicators


@method(
    family="intervention",
    citation="Turner et al. 2023, arXiv 2308.10248; Panickssery et al. 2023, arXiv 2312.06681",
    tracks=("residual",),
    fidelity="adapted",
)
def steering(subject: Subject, coefficients: str = "0.5,1,2,4") -> Claim:
    sweep = [float(text) for text in coefficients.split(",")]
    values, (train, explain) = both_runs(subject.train), indicators(subject)
    counts = train.T @ values.any(-1).float()
    means = torch.einsum("pl,psd->lsd", train, values) / counts.clamp(min=1)[..., None]
    toward, away = explain.chunk(2)
    is_known = (toward @ counts > 0) & (away @ counts > 0)
    vectors = torch.einsum("pl,lsd->psd", toward - away, means) * is_known[..., None]
    noise = normalize(torch.randn_like(vectors), dim=-1) * vectors.norm(dim=-1, keepdim=True)
    real, control = (
        torch.stack([subject.log_odds(c * shifts).mean(1) / subject.gap for c in sweep])
        for shifts in (vectors, noise)
    )
    return Claim(
        scores=(real - control).mean(0),
        site_diagnostics={
            f"{name}_at_{c:g}": row
            for name, rows in (("effect", real), ("random_effect", control))
            for c, row in zip(sweep, rows, strict=True)
        },
    )


if __name__ == "__main__":
    run_as_script(__file__)
