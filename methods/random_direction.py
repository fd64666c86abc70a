"""Control: a direction drawn uniformly from the sphere at each site.

Every score of its swaps is near 0. Its site F is not, since even a random coordinate moves the output most
at the sites that matter most. That is why tables give directions no site scores.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of


@method(family="control", tracks=("residual",), fidelity="original")
def random_direction(subject: Subject) -> Claim:
    shape = len(subject.sites), model_of(subject).shape.d_model
    return Claim(directions=subject.rng.standard_normal(shape))


if __name__ == "__main__":
    run_as_script(__file__)
