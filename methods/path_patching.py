"""Path patching, iterated back from the logits.

    score(sender → receiver) = effect, on the clean run, of corrupting the sender in that input alone

Every sender is tested into the logits; those with |score| ≥ threshold join the circuit and become the next
receivers, with query, key and value apart; and so on until none is new. Paths never tested score 0.

Every other node is frozen. The paper freezes the heads but lets MLPs pass a change on, and chooses groups
of receivers by hand. Here an MLP is a sender and a receiver like any other, and receivers go one at a time.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.wiring import receivers


@method(family="search", citation="Wang et al. 2022, arXiv 2211.00593", tracks=("edges",), fidelity="adapted")
def path_patching(subject: Subject, threshold: float = 0.02) -> Claim:
    require_positive(threshold=threshold)
    scores, found, untested, rounds = subject.gates(0.0), {"logits"}, receivers(subject), 0
    while tested := [index for receiver in untested if found & receiver.nodes for index in receiver.edges]:
        untested = [receiver for receiver in untested if not found & receiver.nodes]
        scores[tested] = subject.effects_alone(tested, base="clean")
        found |= {subject.edges[index].sender for index in tested if scores[index].abs() >= threshold}
        rounds += 1
    circuit = [edge for edge, kept in zip(subject.edges, scores.abs() >= threshold, strict=True) if kept]
    return Claim(scores=scores, circuit=circuit, diagnostics={"rounds": rounds})


if __name__ == "__main__":
    run_as_script(__file__)
