"""Occlusion: slide a square over the model, and see how far the output falls.

    score(site) = mean, over the squares that cover it, of the effect of masking the square

The image is the grid of layers by heads, with the MLP as its last column, and the square is `size` sites
wide. Corrupt values stand in for the paper's grey. A head's neighbours have nothing to do with it, so the
blur that is harmless in an image here gives them its credit; `size=1` is exact patching by noising.
"""

from itertools import product

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.requirements import require_grid, require_positive


@method(family="perturbation", citation="Zeiler and Fergus 2014, arXiv 1311.2901", fidelity="adapted")
def occlusion(subject: Subject, size: int = 2) -> Claim:
    require_positive(size=size)
    require_grid(subject)
    grid = subject.gates(0.0).view(model_of(subject).shape.n_layers, -1)
    corners = list(product(*(range(max(1, side - size + 1)) for side in grid.shape)))
    squares = grid.repeat(len(corners), 1, 1)
    for square, (row, column) in zip(squares, corners, strict=True):
        square[row : row + size, column : column + size] = 1
    covered = squares.flatten(1)
    return Claim(scores=subject.effect(covered, base="clean") @ covered / covered.sum(0))


if __name__ == "__main__":
    run_as_script(__file__)
