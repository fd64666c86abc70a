"""The 26 heads that Wang et al. found for IOI in GPT-2, as an entry. It never runs the model.

The paper leaves every MLP intact and names none. `mlps=true` adds them all to the circuit.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import require_model, require_regions
from truepatch.tasks.builtin.ioi import CIRCUIT_MODEL, ROLES


@method(family="hypothesis", citation="Wang et al. 2022, arXiv 2211.00593", fidelity="published")
def published_ioi_circuit(subject: Subject, mlps: bool = False) -> Claim:
    require_model(subject, CIRCUIT_MODEL)
    if subject.pairs[0].regions:  # a file of pairs has none, and is taken to be IOI
        require_regions(subject, ("IO", "S1", "S2"))
    return Claim(
        circuit=[site for site in subject.sites if site.name in ROLES or (mlps and site.head is None)]
    )


if __name__ == "__main__":
    run_as_script(__file__)
