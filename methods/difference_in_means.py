"""Difference in means: the line between the two classes' centroids.

direction(site) = mean value in one class − mean value in the other, on `train`
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.classes import supervised


@method(
    family="direction",
    citation="Marks and Tegmark 2023, arXiv 2310.06824",
    tracks=("residual",),
    fidelity="published",
)
def difference_in_means(subject: Subject) -> Claim:
    return Claim(directions=supervised(subject, lambda x, classes: x[classes].mean(0) - x[~classes].mean(0)))


if __name__ == "__main__":
    run_as_script(__file__)
