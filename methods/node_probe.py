"""A linear probe on each head and MLP: can the answer be read from what it writes?

    score(site) = max(0, 2 × accuracy − 1)

The input is the site's activation on a clean prompt, averaged from the first token at which the pair
differs. Ridge regression maps it to the answer's unembedding, and is right if it comes nearer to that than
to the distractor's. With two possible answers this is a linear classifier; with many, it needs no classes.
It is fitted on `train`, where leave-one-out error chooses its penalty, and tested on `explain`.
"""

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.saliency import as_nodes, batches
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.engine.hooks.runs import node_hooks

_PENALTIES = np.logspace(-1, 4, 6)


@method(family="probe", citation="Alain and Bengio 2016, arXiv 1610.01644", fidelity="adapted")
def node_probe(subject: Subject) -> Claim:
    (inputs, targets, _), (tests, answers, distractors) = _examples(subject.train), _examples(subject)
    # Predictions lie in the span of the targets, so fitting in a basis of it loses nothing.
    basis = np.linalg.svd(np.unique(targets, axis=0), full_matrices=False).Vh
    accuracy = np.empty(len(subject.sites))
    for index, (values, test) in enumerate(zip(inputs, tests, strict=True)):
        probe = make_pipeline(StandardScaler(), RidgeCV(_PENALTIES)).fit(values, targets @ basis.T)
        read = probe.predict(test).reshape(len(test), -1) @ basis
        accuracy[index] = np.mean(((read - (answers + distractors) / 2) * (answers - distractors)).sum(1) > 0)
    return Claim(scores=np.maximum(2 * accuracy - 1, 0), site_diagnostics={"probe_accuracy": accuracy})


def _examples(subject: Subject) -> tuple[list[Floats], Floats, Floats]:
    """Each site's [pair, width], and the answers' and distractors' [pair, d_model]."""
    names, pairs, rows = node_hooks(subject.bridge), [], []
    for prompts in batches(subject):
        seen = prompts.record(names, prompts.embed(prompts.ids))
        nodes = as_nodes([seen[name] for name in names])
        for row, pair in enumerate(prompts.pairs):
            pairs.append(pair)
            rows.append([layer[row, pair.shared : len(pair.clean_ids)].mean(0).cpu() for layer in nodes])
    sites = [site.double().numpy() for batch in zip(*rows, strict=True) for site in torch.stack(batch, dim=1)]
    rows_of = subject.bridge.W_U.T
    answers, distractors = (
        torch.stack([rows_of[getattr(pair, key)].mean(0) for pair in pairs]).cpu().double().numpy()
        for key in ("answer_ids", "distractor_ids")
    )
    return sites, answers, distractors


if __name__ == "__main__":
    run_as_script(__file__)
