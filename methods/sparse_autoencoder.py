"""Sparse autoencoder: learnt sparse features, each patched alone.

    features = TopK(ReLU((value − mean)·W_enc + b))        value ≈ mean + features·W_dec

By default one TopK autoencoder (Gao et al. 2024, arXiv 2406.04093) is trained for each site on both runs of
`train`, by Adam on the squared error, with decoder rows of unit norm that start at random examples.
`parts/dictionaries.py` says how features become scores and directions.

Adapted: that is 128 features from a few hundred vectors, where the papers train thousands to millions on
millions of tokens or more. So the default says little about theirs. `weights` loads such autoencoders
instead, from SAELens's folders, and a layer that has none scores 0.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.dictionaries import patch_features, training_values
from truepatch.methods.parts.saelens import load_autoencoders, top_k
from truepatch.oracle.engine.shared.dictionary import Dictionary, Values

_BATCH = 64


@method(
    family="dictionary",
    citation="Cunningham et al. 2023, arXiv 2309.08600",
    tracks=("residual",),
    fidelity="adapted",
)
def sparse_autoencoder(
    subject: Subject,
    weights: str = "",
    features: int = 128,
    k: int = 8,
    steps: int = 300,
    candidates: int = 3,
) -> Claim:
    if not 1 <= k <= features or steps < 1:
        raise ValueError("k must be from 1 to features, and steps at least 1")
    values = training_values(subject)
    if not weights:
        trained = _train(list(values.values()), features, k, steps)
        return patch_features(
            subject, dict(zip(values, trained, strict=True)), candidates, autoencoder="trained"
        )
    model = model_of(subject)
    loaded, digest = load_autoencoders(weights, model.shape.n_layers, model.shape.d_model, model.ref)
    # Files seldom say whether TransformerLens had centred the stream, so the reconstruction decides.
    dictionaries = {
        index: min(loaded[layer], key=lambda reading: reading.unexplained(values[index]))
        for index in values
        if (layer := subject.sites[index].layer) in loaded
    }
    return patch_features(subject, dictionaries, candidates, autoencoder=f"loaded, SHA-256 {digest}")


def _train(sites: list[Values], features: int, k: int, steps: int) -> list[Dictionary]:
    """All sites in one batch, each scaled so that its examples have a mean squared norm of 1."""
    means = [values.mean(0) for values in sites]
    scales = [values.var(0, correction=0).sum().sqrt() for values in sites]
    scaled = [(values - mean) / scale for values, mean, scale in zip(sites, means, scales, strict=True)]

    def sample(count: int) -> Tensor:
        return torch.stack([examples[torch.randint(len(examples), (count,))] for examples in scaled])

    decoder = normalize(sample(features), dim=-1).requires_grad_()
    encoder = (decoder.detach().mT / k).contiguous().requires_grad_()
    bias = torch.zeros(len(sites), 1, features, requires_grad=True)
    optimiser = torch.optim.Adam([encoder, decoder, bias], lr=2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in range(steps):
        batch = sample(_BATCH)
        optimiser.zero_grad()
        (top_k(batch @ encoder + bias, k) @ decoder - batch).square().sum().backward()
        optimiser.step()
        schedule.step()
        decoder.data = normalize(decoder.data, dim=-1)

    def dictionary(i: int) -> Dictionary:
        w_enc, b_enc = encoder.detach()[i], bias.detach()[i] * scales[i]
        return Dictionary(lambda x: top_k((x - means[i]) @ w_enc + b_enc, k), decoder.detach()[i], means[i])

    return [dictionary(i) for i in range(len(sites))]


if __name__ == "__main__":
    run_as_script(__file__)
