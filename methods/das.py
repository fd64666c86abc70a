"""Distributed alignment search: the subspace whose swap best produces the clean prompt's answer.

    minimise −log p(answer | corrupt + AᵀA·(clean − corrupt)) over A with orthonormal rows

The settings are CausalGym's: Adam, a tenth of the steps of warm-up and then linear decay, and each pair of
`train` once. A starts as a random orthonormal matrix, and is the QR factor of the weights that Adam moves.
Every site has its own A and its own loss, so training them in one batch changes nothing.
"""

import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.base.progress import with_progress
from truepatch.methods.harness.subject import model_of
from truepatch.tasks.splits import shuffled_epochs


@method(
    family="direction",
    citation="Geiger et al. 2024, arXiv 2303.02536; Arora, Jurafsky and Potts 2024, arXiv 2402.12560",
    tracks=("residual",),
    fidelity="published",
)
def das(
    subject: Subject, rank: int = 1, steps: int = 100, batch: int = 4, learning_rate: float = 5e-3
) -> Claim:
    train = subject.train
    if min(rank, steps, batch) < 1 or rank > min(64, model_of(subject).shape.d_model):
        raise ValueError(
            "rank, steps and batch must be at least 1, and rank at most 64 and the model's width"
        )
    change = train.values("clean") - train.values("corrupt")
    weights = torch.linalg.qr(torch.randn(*change.shape[1:], rank)).Q.requires_grad_()
    optimiser = torch.optim.Adam([weights], lr=learning_rate)
    warm_up = steps / 10
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(step / warm_up, (steps - step) / (steps - warm_up))
    )
    batches = shuffled_epochs(len(train.pairs), steps * batch, subject.rng).reshape(steps, batch)
    for members in with_progress(batches, "Training DAS", "steps"):
        basis = torch.linalg.qr(weights).Q
        shifts = torch.einsum("psr,sdr->psd", torch.einsum("psd,sdr->psr", change[members], basis), basis)
        optimiser.zero_grad()
        (-train.subset(members).log_likelihood(shifts).mean(1).sum()).backward()
        optimiser.step()
        schedule.step()
    is_live = change.any(dim=(0, 2))
    return Claim(directions=torch.linalg.qr(weights).Q.mT * is_live[:, None, None])


if __name__ == "__main__":
    run_as_script(__file__)
