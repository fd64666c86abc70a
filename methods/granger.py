"""Granger-style prediction: does an earlier site's activity help to predict a later one's?

    score(edge) = log (RSS of the receiver on its own past / RSS with the sender added)

The receiver's past is its activity one token earlier, and the sender precedes it in depth, at the same
token. Activity does not tell queries from keys and values, so a head's three edges tie. The circuit has the
edges that pass an F-test at `level`, with Bonferroni's correction. A node's score is the sum over the
edges that leave it.
"""

from itertools import compress

import numpy as np
from scipy.stats import f

from truepatch import Claim, Skip, Subject, method, run_as_script
from truepatch.methods.parts.activity import recording, standardised
from truepatch.methods.parts.wiring import by_site, graph_of, on_edges, senders
from truepatch.oracle.core.effects import Floats

_FITTED = 3
"""The intercept, the past and the sender."""


@method(
    family="neuroscience",
    citation="Granger 1969; Jonas and Kording 2017, doi 10.1371/journal.pcbi.1005268",
    tracks=("nodes", "edges"),
    checks=("false", "missed"),
    fidelity="adapted",
)
def granger(subject: Subject, level: float = 0.05) -> Claim:
    if not 0 < level < 1:
        raise ValueError("level must be between 0 and 1")
    samples = recording(subject)
    # BOS is so much larger than other tokens that it would be all that the past explains.
    now, before = (values[samples.positions > 1] for values in (samples.now, samples.before))
    if len(now) <= _FITTED:
        raise Skip("the prompts have too few tokens for a regression")
    graph = graph_of(subject)
    channels = {name: index for index, name in enumerate(graph.senders)}
    receivers = [channels.get(edge.node, -1) for edge in graph.edges]
    gains = _gains(standardised(now), standardised(before))[senders(graph), receivers]
    freedom = len(now) - _FITTED
    significant = f.sf(np.expm1(gains) * freedom, 1, freedom) < level / len(gains)
    circuit = list(compress(subject.sites, significant)) if on_edges(subject) else None
    return Claim(scores=by_site(subject, gains), circuit=circuit)


def _gains(now: Floats, before: Floats) -> Floats:
    """[sender, receiver]: −log(1 − r²), where r is their correlation given the receiver's past."""
    together, with_past = now.T @ now / len(now), now.T @ before / len(now)
    own_past = np.diag(with_past)
    spread = (1 - with_past**2) * (1 - own_past**2)
    explained = (together - with_past * own_past) ** 2 / np.maximum(spread, 1e-12)
    return np.asarray(-np.log1p(-np.minimum(explained, 1 - 1e-12)))


if __name__ == "__main__":
    run_as_script(__file__)
