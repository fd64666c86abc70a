"""Control: the circuit is the whole model. It is sufficient by construction, and explains nothing."""

from truepatch import Claim, Subject, method, run_as_script


@method(family="control", tracks=("nodes", "edges", "residual", "neurons", "positions"), fidelity="original")
def whole_state(subject: Subject) -> Claim:
    return Claim(circuit=subject.sites)


if __name__ == "__main__":
    run_as_script(__file__)
