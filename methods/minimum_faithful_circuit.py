"""The minimum faithful circuit: the fewest top-ranked heads that keep most of the logit difference.

Heads are ranked by attribution patching and added until sufficiency reaches 0.85; they are then pruned while
that holds and comprehensiveness stays at or above 0.15. Glassbox estimates sufficiency by adding up
attributions; here both are real interventions. MLPs stay live, so the circuit includes them all.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.faithful_circuit import find_circuit


@method(
    family="search", citation="Glassbox 2.0, github.com/designer-coderajay/glassbox-mech", fidelity="adapted"
)
def minimum_faithful_circuit(
    subject: Subject, sufficiency: float = 0.85, comprehensiveness: float = 0.15
) -> Claim:
    found = find_circuit(subject, sufficiency, comprehensiveness)
    return Claim(
        scores=found.estimates,
        circuit=[
            site for index, site in enumerate(subject.sites) if site.head is None or index in found.heads
        ],
        diagnostics={
            "heads": len(found.heads),
            "sufficiency": found.sufficiency,
            "comprehensiveness": found.comprehensiveness,
            "shape": found.shape,
        },
    )


if __name__ == "__main__":
    run_as_script(__file__)
