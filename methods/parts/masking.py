"""Masking sites where image methods mask pixels: on the clean run, a masked site takes its corrupt value."""

from collections.abc import Callable

import numpy as np
import torch

from truepatch import Subject
from truepatch.base.progress import with_progress
from truepatch.oracle.core.effects import Flags, Floats


def masked_runs(subject: Subject, draw: Callable[[], Flags]) -> tuple[Flags, Floats]:
    """Run each pair under masks of its own. Return them [pair, mask, site], and metric / gap [pair, mask].

    Fresh masks for each pair cost the same as shared ones, and their sampling errors average out.
    """
    kept = np.stack([draw() for _ in subject.pairs])
    metrics = [
        subject.subset([index]).metric(torch.from_numpy(~masks), base="clean")[:, 0]
        for index, masks in enumerate(with_progress(kept, "Masking", "pairs"))
    ]
    return kept, torch.stack(metrics).double().numpy() / subject.gap
