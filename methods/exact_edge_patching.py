"""Exact edge patching: each edge patched alone.

    score(edge) = effect(gate 1 on that edge, 0 elsewhere)

This is what the edge oracle stores, so it is the positive control: F must be 1. MIB corrupts the clean run
instead, as `exact-noising` does.
"""

from truepatch import Claim, Subject, method, run_as_script


@method(
    family="intervention",
    citation="Mueller et al. 2025, arXiv 2504.13151",
    tracks=("edges",),
    fidelity="adapted",
)
def exact_edge_patching(subject: Subject) -> Claim:
    return Claim(scores=subject.effects_alone())


if __name__ == "__main__":
    run_as_script(__file__)
