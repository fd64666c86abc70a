"""Masking sites where image methods mask pixels: on the clean run, a masked site takes its corrupt value."""

from collections.abc import Callable

import numpy as np
import torch

from truepatch import Subject
from truepatch.base.progress import progress_bar
from truepatch.oracle.core.effects import Flags, Floats


def masked_runs(subject: Subject, draw: Callable[[], Flags]) -> tuple[Flags, Floats]:
    """Each pair under masks of its own: kept [pair, mask, site], and the metric over the gap [pair, mask].

    Fresh masks for each pair cost the same as shared ones, and their sampling errors average out.
    """
    kept = np.stack([draw() for _ in subject.pairs])
    metrics = []
    with progress_bar("Masking", len(kept), unit="pairs") as bar:
        for index, masks in enumerate(kept):
            metrics.append(subject.subset([index]).metric(torch.from_numpy(~masks), base="clean")[:, 0])
            bar.update()
    return kept, torch.stack(metrics).double().numpy() / subject.gap
