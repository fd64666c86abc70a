"""Connectomics: the wiring read from the weights alone, as composition scores. No prompt is run.

    score(edge) = max(0, ‖W_sender W_receiver‖ / (‖W_sender‖ ‖W_receiver‖) − 1/√d_model)

Norms are Frobenius, and 1/√d_model is what random matrices score. As in Elhage et al. 2021, a head sends
through W_V W_O and receives through W_Q W_Kᵀ, W_K W_Qᵀ or W_V W_O. The embedding, the MLPs and the logits
join in with their own matrices. The norms before a receiver and after a sender are folded in. A node's
score is the sum over the edges that leave it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Claim, Skip, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.wiring import by_site, graph_of
from truepatch.oracle.engine.shared.architecture import Architecture, Norm
from truepatch.oracle.engine.shared.precision import float32_arithmetic
from truepatch.records.tracks.edges import Graph


@method(
    family="neuroscience",
    citation="Jonas and Kording 2017, doi 10.1371/journal.pcbi.1005268; Elhage et al. 2021",
    tracks=("nodes", "edges"),
    checks=("precision", "recall"),
    fidelity="adapted",
)
def connectomics(subject: Subject) -> Claim:
    model = model_of(subject)
    model.require("sum", "readout")
    if any(block.activation is None for block in model.architecture.blocks):
        raise Skip("it reads an MLP's two matrices, and a mixture of experts has many")
    graph = graph_of(subject)
    if any("kv_b_proj" in block.attn.submodules for block in subject.bridge.blocks):
        raise Skip("it reads a head's four matrices, and latent attention has a norm within them")
    with float32_arithmetic(model.dtype):
        strengths = _strengths(subject.bridge, model.architecture, graph)
    return Claim(scores=by_site(subject, strengths.cpu().double().numpy()))


def _strengths(bridge: Any, architecture: Architecture, graph: Graph) -> Float[Tensor, "edge"]:
    # ‖AB‖² = ⟨AᵀA, BBᵀ⟩, so each side needs only one d_model × d_model matrix.
    sent = bridge.W_E.new_empty(len(graph.senders), bridge.cfg.d_model**2)
    for row, gram in zip(sent, _sent(bridge, architecture), strict=True):
        row[:] = gram.flatten() / gram.trace().clamp(min=1e-30)
    strengths = []
    for stage, (norm, grams) in zip(graph.stages, _received(bridge, architecture), strict=True):
        folded = _through_norm(norm, grams)
        sizes = folded.diagonal(dim1=1, dim2=2).sum(1, keepdim=True).clamp(min=1e-30)
        strengths.append((folded.flatten(1) @ sent[: stage.n_senders].T / sizes).flatten())
    above_chance: Tensor = torch.cat(strengths).clamp(min=0).sqrt() - bridge.cfg.d_model**-0.5
    return above_chance.clamp(min=0)


def _gram(left: Tensor, right: Tensor) -> Tensor:
    """W Wᵀ for W = left × right."""
    return left @ (right @ right.mT) @ left.mT


def _heads(attention: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Keys and values are repeated for each head of their group."""
    repeats = len(attention.W_Q) // len(attention.W_K)
    keys, values = (weights.repeat_interleave(repeats, 0) for weights in (attention.W_K, attention.W_V))
    return attention.W_Q, keys, values, attention.W_O


def _sent(bridge: Any, architecture: Architecture) -> Iterator[Tensor]:
    yield bridge.W_E.T @ bridge.W_E
    for block, described in zip(bridge.blocks, architecture.blocks, strict=True):
        _, _, values, outputs = _heads(block.attn)
        yield from _after_norm(described.attention_outlet.norm, _gram(outputs.mT, values.mT))
        yield _after_norm(described.mlp_outlet.norm, block.mlp.W_out.T @ block.mlp.W_out)


def _received(bridge: Any, architecture: Architecture) -> Iterator[tuple[Norm | None, Tensor]]:
    """For each stage of the graph: its norm, and a matrix for each receiver."""
    for block, described in zip(bridge.blocks, architecture.blocks, strict=True):
        queries, keys, values, outputs = _heads(block.attn)
        by_group = [
            gram.unflatten(0, (len(block.attn.W_K), -1)).sum(1)
            for gram in (_gram(keys, queries.mT), _gram(values, outputs))
        ]
        yield described.attention_norm, torch.cat([_gram(queries, keys.mT), *by_group])
        reading = torch.cat([block.mlp.W_in, *([block.mlp.W_gate] if described.is_gated else [])], dim=1)
        yield described.mlp_norm, (reading @ reading.T)[None]
    yield architecture.final_norm, (bridge.W_U @ bridge.W_U.T)[None]


def _through_norm(norm: Norm | None, grams: Tensor) -> Tensor:
    return grams if norm is None else _centred(norm, norm.gain[:, None] * grams * norm.gain)


def _after_norm(norm: Norm | None, grams: Tensor) -> Tensor:
    return grams if norm is None else norm.gain[:, None] * _centred(norm, grams) * norm.gain


def _centred(norm: Norm, grams: Tensor) -> Tensor:
    return norm.centred(norm.centred(grams).mT)


if __name__ == "__main__":
    run_as_script(__file__)
