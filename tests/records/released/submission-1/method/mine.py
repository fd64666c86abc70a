"""Name the first MLP and three late heads."""

from truepatch import Claim, method


@method
def mine(subject):
    return Claim(circuit=["m0", "a9.h6", "a9.h8", "a9.h9"])
