"""Exact patching as MIB does it: each site alone is corrupted in the clean run.

    score(site) = (clean metric − clean metric with that site corrupted) / gap

The oracle goes the other way, and restores one site in the corrupt run.

Adapted on edges to fit the time limit, since GPT-2's take an hour: patches are screened, so that each score
is within about `tolerance` of the exact one. With `tolerance=0`, or off the fast path, all are run.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.wiring import on_edges
from truepatch.oracle.core.effects import checked_gap
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.measure.screening import screened


@method(
    family="intervention",
    citation="Mueller et al. 2025, arXiv 2504.13151",
    tracks=("nodes", "edges", "positions"),
    fidelity={"nodes": "published", "edges": "adapted", "positions": "adapted"},
)
def exact_noising(subject: Subject, tolerance: float = 1e-4) -> Claim:
    if tolerance < 0:
        raise ValueError("tolerance must be 0 or more")
    if not (on_edges(subject) and tolerance and model_of(subject).weights):
        return Claim(scores=subject.effects_alone(base="clean"))
    patcher = EdgePatcher(model_of(subject), subject.pairs, "clean")
    linear, way = patcher.estimated(), -checked_gap(subject.gap, 0)
    effects, screen = screened(
        linear.changes / way,
        linear.risks / way,
        lambda cells: (patcher.cells(cells) - linear.base) / way,
        tolerance,
    )
    return Claim(
        scores=effects.mean(1),
        diagnostics={"exact_share": screen["exact_share"], "audit_error": screen["audit_error"]},
    )


if __name__ == "__main__":
    run_as_script(__file__)
