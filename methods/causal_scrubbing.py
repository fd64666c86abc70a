"""Causal scrubbing: resample everything that a hypothesis says does not matter, and see what is left.

The model is unrolled into a tree from the output. Each node of the hypothesis runs on a prompt drawn from
its equivalence class given its child's prompt; whatever else a scrubbed input holds comes from one unrelated
prompt, the same throughout the tree.

    recovered = (scrubbed metric − unrelated metric) / (clean metric − unrelated metric)

The post measures a loss, and this the logit difference. Prompts come from the task's clean ones, of the same
length and region boundaries. The claim is the hypothesis's sites; `recovered` is among its diagnostics.
"""

from collections import defaultdict

import numpy as np
import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.base.progress import with_progress
from truepatch.base.user_files import user_path
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.hypothesis_file import IOI, as_hypothesis, read_document
from truepatch.methods.parts.requirements import require_model, require_positive, require_regions
from truepatch.methods.parts.scrubbing import LaidOutPrompt, Resampler, Scrubber
from truepatch.methods.parts.training import train_pairs
from truepatch.oracle.core.effects import checked_gap
from truepatch.oracle.engine.shared.prediction import Prediction

_BATCH = 16


@method(
    family="hypothesis",
    citation="Chan et al. 2022, Causal Scrubbing, AI Alignment Forum",
    fidelity="adapted",
    version=2,
)
def causal_scrubbing(subject: Subject, hypothesis: str = "", samples: int = 1) -> Claim:
    """`hypothesis` is a file; by default that of IOI in GPT-2. Each pair is scrubbed `samples` times."""
    require_positive(samples=samples)
    path = user_path(hypothesis) if hypothesis else IOI
    document = read_document(path)
    if "model" in document:
        require_model(subject, str(document["model"]))
    claimed = as_hypothesis(document, subject.sites, path)
    require_regions(subject, [region for node in claimed.nodes.values() for region in node.same])

    pool = [*subject.pairs, *train_pairs(subject)]
    scrubber = Scrubber(model_of(subject), claimed, Resampler(pool, subject.rng))
    by_length = defaultdict(list)
    for index, pair in [*enumerate(subject.pairs)] * samples:
        by_length[len(pair.clean_ids)].append(index)
    batches = [same[at : at + _BATCH] for same in by_length.values() for at in range(0, len(same), _BATCH)]
    totals = np.zeros((2, len(subject.pairs)))
    for batch in with_progress(batches, "Scrubbing", "batches"):
        pairs = [subject.pairs[index] for index in batch]
        logits = torch.stack(scrubber.logits([LaidOutPrompt.clean(pair) for pair in pairs])).cpu()
        np.add.at(totals.T, batch, Prediction(logits, None).contrast(pairs).numpy().T)

    scrubbed, unrelated = totals / samples
    clean = subject.metric(subject.gates(0.0), base="clean").numpy()
    gap = checked_gap(clean.mean(), unrelated.mean())
    recovered = (scrubbed - unrelated).mean() / gap
    # The delta method, for a ratio of means.
    residuals = scrubbed - unrelated - recovered * (clean - unrelated)
    return Claim(
        circuit=[site for node in claimed.nodes.values() for site in node.sites],
        diagnostics={
            "recovered": recovered,
            "recovered_standard_error": residuals.std() / np.sqrt(len(clean)) / abs(gap),
            "clean": clean.mean(),
            "scrubbed": scrubbed.mean(),
            "unrelated": unrelated.mean(),
        },
    )


if __name__ == "__main__":
    run_as_script(__file__)
