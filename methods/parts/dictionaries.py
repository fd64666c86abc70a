"""From a dictionary of features at each site to a claim, by patching single features exactly.

To patch feature f is to add (its activation on clean − on corrupt) × its decoder row to the corrupt run,
which leaves the other features and the reconstruction error as they were (Marks et al. 2024, arXiv
2403.19647). The gradient shortlists a few features at each site, and each of those is patched on `explain`.
The site's score is the largest of their effects, and its direction is that feature's decoder row.
"""

from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Claim, Subject
from truepatch.methods.parts.classes import both_runs, indicators
from truepatch.oracle.engine.shared.dictionary import Dictionary, Features, Values


def training_values(subject: Subject) -> dict[int, Values]:
    """For each site that can be patched, its values in both runs of `train`."""
    by_site = enumerate(both_runs(subject.train).unbind(1))
    return {index: values[values.any(-1)] for index, values in by_site if values.any()}


def patch_features(
    subject: Subject, dictionaries: Mapping[int, Dictionary], candidates: int, **diagnostics: str
) -> Claim:
    if candidates < 1:
        raise ValueError("candidates must be at least 1")
    values = both_runs(subject)
    nothing = torch.zeros(len(subject.pairs), *values.shape[1:], requires_grad=True)
    (slopes,) = torch.autograd.grad(subject.log_odds(nothing).sum(), nothing)

    changes = torch.zeros(candidates, *nothing.shape[:2])
    rows = torch.zeros(candidates, *nothing.shape[1:])
    unexplained, match = torch.full((2, len(subject.sites)), torch.nan)
    train_values, (train_variable, variable) = both_runs(subject.train), indicators(subject)
    for index, dictionary in dictionaries.items():
        is_live, was_live = values[:, index].any(-1), train_values[:, index].any(-1)
        features = dictionary.features(values[:, index])
        change = torch.sub(*features.chunk(2)) * dictionary.scale(values[:, index].chunk(2)[1])
        estimates = (change * (slopes[:, index] @ dictionary.decoder.T)).sum(0)
        shortlist = estimates.abs().topk(min(candidates, len(estimates))).indices
        changes[: len(shortlist), :, index] = change[:, shortlist].T
        rows[: len(shortlist), index] = dictionary.decoder[shortlist]
        unexplained[index] = dictionary.unexplained(values[is_live, index])
        train_features = dictionary.features(train_values[was_live, index])
        match[index] = _match(train_features, train_variable[was_live], features[is_live], variable[is_live])

    log_odds = torch.stack(
        [subject.log_odds(c[..., None] * row).mean(1) for c, row in zip(changes, rows, strict=True)]
    )
    best, sites = log_odds.abs().argmax(0), torch.arange(len(subject.sites))
    return Claim(
        scores=log_odds[best, sites] / subject.gap,
        directions=rows[best, sites],
        diagnostics={
            **diagnostics,
            "reconstruction_error": unexplained.nanmean().item(),
            "variable_match": match.nanmean().item(),
        },
        site_diagnostics={"reconstruction_error": unexplained, "variable_match": match},
    )


def _match(train_features: Features, train_variable: Tensor, features: Features, variable: Tensor) -> Tensor:
    """For each level of the variable, the feature most correlated with it on `train` is taken.

    The result is the mean of their correlations on `explain`, each with the sign that it had on `train`.
    """
    if not len(train_features) or not len(features):
        return torch.tensor(torch.nan)
    fitted, tested = _correlations(train_features, train_variable), _correlations(features, variable)
    best = fitted.abs().argmax(0, keepdim=True)
    return (tested * fitted.sign()).gather(0, best)[0, variable.any(0)].mean()


def _correlations(features: Features, variable: Tensor) -> Float[Tensor, "feature level"]:
    """0 for whatever is constant."""
    first, second = (
        torch.nn.functional.normalize(values - values.mean(0), dim=0) for values in (features, variable)
    )
    return first.T @ second
