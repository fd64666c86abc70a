"""Jacobian-lens coordinate swap: move the corrupt concept's coordinate to the clean concept's atom.

    value ≈ Σ c(t)·atom(t) over at most k tokens t, with c ≥ 0 and atom(t) = Jᵀ·U[t]
    swap: c(clean concept) ← c(corrupt concept), then c(corrupt concept) ← 0

This is TransformerLens's coordinate patch in its default mode, at the last region of each layer that the lens
has. A prompt's concept is the last token in which it differs from the other. Where the corrupt concept is
not among the k, nothing changes, and `active_share` says how often it is. The direction depends on the pair,
so the harness applies this rule to the held-out pairs, and the record stores no vectors.

Adapted: the paper's own swap is held through several layers, so it belongs to no one site.
`truepatch coordinate-swaps` runs that too. The default lens is fitted on far less text than the paper's.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.pursuit import pursuit
from truepatch.oracle.claims.directions import PairwiseSwap
from truepatch.tasks.alignment import last_difference


@method(
    family="lens",
    citation="Gurnee et al. 2026, Verbalizable Representations Form a Global Workspace in Language Models",
    tracks=("residual",),
    fidelity="adapted",
)
def coordinate_swap(subject: Subject, lens: str = "", k: int = 25, alpha: float = 1.0) -> Claim:
    # Importing TransformerLens takes seconds, and a suite loads this file before it checks the rest.
    from truepatch.methods.parts.jacobian_lens import obtain_lens

    if not 1 <= k <= model_of(subject).shape.d_vocab:
        raise ValueError("k must be from 1 to the size of the vocabulary")
    jacobian, description = obtain_lens(subject.bridge, lens)
    is_swapped = [
        s.region == subject.sites[-1].region and s.layer in jacobian.source_layers for s in subject.sites
    ]

    def shifts(targets: list[int], sources: list[int], values: Float[Tensor, "pair site d_model"]) -> Tensor:
        result = torch.zeros_like(values)
        for index in np.flatnonzero(is_swapped):
            atoms = jacobian.lens_vector_dictionary(subject.bridge, subject.sites[index].layer).cpu()
            jacobian.clear_device_cache()
            for row, chosen in enumerate(pursuit(values[:, index], atoms, k)):
                if sources[row] in chosen and values[row, index].any():
                    result[row, index] = _patch(
                        values[row, index], atoms, chosen, sources[row], targets[row], alpha
                    )
        return result

    targets, sources = zip(*map(last_difference, subject.pairs), strict=True)
    on_explain = shifts(list(targets), list(sources), subject.values("corrupt"))
    active = np.where(is_swapped, on_explain.any(-1).float().mean(0), np.nan)
    return Claim(
        scores=subject.log_odds(on_explain).mean(1) / subject.gap,
        directions=PairwiseSwap(shifts),
        diagnostics={**description, "active_share": float(np.nanmean(active))},
        site_diagnostics={"active_share": active},
    )


def _patch(value: Tensor, atoms: Tensor, chosen: list[int], source: int, target: int, alpha: float) -> Tensor:
    """TransformerLens's own decomposition and patch, among the atoms that it would pick from all."""
    from transformer_lens.tools.analysis.jacobian_lens_coordinate_patch import solve_coordinate_patch
    from transformer_lens.tools.analysis.jacobian_lens_decomposition import get_sparse_decomposition

    tokens = list(dict.fromkeys([source, target, *chosen]))
    parts = get_sparse_decomposition(value, atoms[tokens], len(chosen))
    if source == target or 0 not in parts.support:
        return torch.zeros_like(value)
    change: Tensor = solve_coordinate_patch(
        value, atoms[tokens], 0, 1, decomposition=parts, alpha=alpha
    ).delta
    return change


if __name__ == "__main__":
    run_as_script(__file__)
