"""Zero and mean ablation on both paths, against float64 hooks on the Hugging Face model."""

import brute_force
import pytest
import tiny
import torch
from torch.testing import assert_close

from truepatch.oracle.engine.lesions import LesionPatcher


@pytest.mark.parametrize("lesion", ["zero", "mean"])
@pytest.mark.parametrize("family", [*tiny.FAST_FAMILIES, "qwen2-hooks"])
def test_a_lesion_replaces_the_site_at_every_position(tiny_model, family, lesion):
    pairs, model = tiny.pairs_with_a_gap(tiny_model(family), 4), tiny.hf_model(family).double()
    prompts = [ids for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids)]
    values = [brute_force.traced(model, pairs[0], brute_force.embedding(model, ids))[1] for ids in prompts]

    def means(site, length):
        rows = [
            [own[site][-back] for own in values if len(own[site]) > back] for back in range(length - 1, 0, -1)
        ]
        return torch.stack([values[0][site][0], *(torch.stack(row).mean(0) for row in rows)])

    expected = [
        [
            brute_force.lesioned(
                model, pair, site, 0 if lesion == "zero" else means(site, len(pair.clean_ids))
            )
            for pair in pairs
        ]
        for site in range(15)
    ]
    measured = LesionPatcher(tiny_model(family), pairs, lesion).measure(torch.eye(15))
    assert_close(measured.patched, torch.tensor(expected), atol=1e-4, rtol=1e-3)
