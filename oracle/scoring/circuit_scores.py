"""Circuit faithfulness, sufficiency and minimality, as docs/scoring.md defines them. numpy alone.

With m(C, p) the metric on pair p when every site outside C is corrupted, a circuit's *error* on p is
|m(C, p) − m(all, p)|, and

    recovery(C) = 1 − Σₚ error(C, p) / Σₚ error(∅, p)

A *curve* is a ranking's recovery at each of the twelve sizes.
"""

import numpy as np

from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.scoring.site_scores import ranking

SHUFFLES = 5
DRAWS = 5


def circuit_sizes(n_sites: int) -> np.ndarray:
    """round(n^(j/16)) for j = 4 … 15."""
    return np.round(n_sites ** (np.arange(4, 16) / 16)).astype(int)


def top_sets(scores: Floats) -> Flags:
    """[size, shuffle, site]. The shuffles differ only where a size cuts through tied scores."""
    places = np.array([np.argsort(ranking(scores, shuffle=number)) for number in range(SHUFFLES)])
    members: Flags = places < circuit_sizes(len(scores))[:, None, None]
    return members
