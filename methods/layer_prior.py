"""Control: a fixed guess that never runs the model.

MLP 0 comes first, then the other MLPs, then the heads; within each kind, later layers first. On the
residual track the last region comes first, then the others, again with later layers first. An edge has its
receiver's place, with the logits as the latest MLP, a neuron its MLP's, and a position its node's. The score
is the rank from the bottom, and sites of one kind and layer tie. A method has learnt about the task only in
so far as it beats this.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from truepatch import Claim, Subject, method, run_as_script
from truepatch.records.tracks.positions import NodeAt


@method(family="control", tracks=("nodes", "edges", "residual", "neurons", "positions"), fidelity="original")
def layer_prior(subject: Subject) -> Claim:
    sites = [replace(site, region=None) if isinstance(site, NodeAt) else site for site in subject.sites]
    last = sites[-1].region
    keys = [
        (
            (site.layer, site.head, site.region) == (0, None, None),
            site.head is None and site.region == last,
            site.layer,
        )
        for site in sites
    ]
    return Claim(scores=rankdata(np.unique(keys, axis=0, return_inverse=True)[1]))


if __name__ == "__main__":
    run_as_script(__file__)
