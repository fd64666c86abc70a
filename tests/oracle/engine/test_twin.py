"""A twin computes the same function, and its sites do what those that they came from do."""

import numpy as np
import pytest
import tiny
import torch

from truepatch import TruepatchError
from truepatch.oracle.engine.tracks import patcher_class, track_sites
from truepatch.oracle.engine.twin import Twin
from truepatch.records.tracks import TRACKS


@pytest.mark.parametrize("track", ["nodes", "edges", "neurons"])
@pytest.mark.parametrize("family", ["gpt2", "neox"])
def test_gates_that_follow_the_heads_do_the_same_and_gates_that_stay_do_not(family, track):
    model, patcher = tiny.model(family), patcher_class(TRACKS[track])
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(3))
    names = [site.name for site in track_sites(model, TRACKS[track], pairs)]
    gates = torch.rand(4, len(names), generator=torch.Generator().manual_seed(0))
    expected = patcher(model, pairs).measure(gates).patched
    twin = Twin(model, np.random.default_rng(0))
    places = twin.places_of(names)
    assert all(place != index for index, place in enumerate(places) if "." in names[index])
    moved = torch.empty_like(gates)
    moved[:, places] = gates
    torch.testing.assert_close(patcher(twin.model, pairs).measure(moved).patched, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(patcher(twin.model, pairs).measure(gates).patched, expected, atol=1e-3)
    torch.testing.assert_close(patcher(model, pairs).measure(gates).patched, expected)


def test_another_family_is_refused():
    with pytest.raises(TruepatchError, match="have twins"):
        Twin(tiny.model("llama"), np.random.default_rng(0))
