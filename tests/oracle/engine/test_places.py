"""Circuits at places, under each ablation and on both paths, against float64 hooks."""

from collections import defaultdict

import brute_edges
import numpy as np
import pytest
import tiny
import torch

from truepatch.oracle.engine.placed_patcher import PositionPatcher
from truepatch.oracle.measure.named_circuit import WiredRunner, Wiring, find_ablation
from truepatch.oracle.measure.runner import with_donors
from truepatch.records.tracks import EDGES
from truepatch.tasks.experiment import Experiment

NODES = ["a0.h1@changed", "m0", "a1.h2@-1", "m1@rest", "m1@end", "a2.h0@3", "m2@end"]
EDGES_AT = [
    "input->a0.h1<v>@changed",
    "a0.h1->m1@end",
    "a0.h1->logits",
    "m1->a2.h0<k>@-2",
    "a2.h0->logits@-1",
]
MIXED = ["m0@changed", "m0->a1.h2<v>@changed", "a1.h2->m2@end", "a1.h3", "m2"]


def tokens_at(pair, place):
    length, start = len(pair.clean_ids), pair.shared
    same = (
        back for back in range(length - start) if pair.clean_ids[-1 - back] != pair.corrupt_ids[-1 - back]
    )
    changed = set(range(start, length - next(same)))
    named = {"": set(range(length)), "changed": changed, "end": {length - 1}}
    named["rest"] = named[""] - changed - named["end"]
    return named[place] if place in named else {int(place) % length}


def brute_force(reference, graph, pair, names, toward, removes):
    """The metric when each receiver reads `toward(sender, position)` outside the circuit, or inside."""
    named, nodes = defaultdict(set), set()
    for name in names:
        stem, _, place = name.partition("@")
        nodes |= set() if "->" in stem else {stem}
        for edge in graph.edges:
            named[edge.name] |= tokens_at(pair, place) if stem in (edge.name, edge.sender) else set()

    def shifts(receiver, sent):
        moved, node = {}, receiver.partition("<")[0]
        for sender, live in sent.items():
            if (edge := f"{sender}->{receiver}") in named:
                everywhere = tokens_at(pair, "")
                reads_input = sender == "input" and nodes and node in {*nodes, "logits"}
                moved[sender] = torch.zeros_like(live)
                for at in named[edge] if removes else () if reads_input else everywhere - named[edge]:
                    if (value := toward(sender, at)) is not None:
                        moved[sender][at] = value - live[at]
        return moved

    return pair.contrast(brute_edges.run(reference, pair.clean_ids, shifts)[0]).item()


def replacement(reference, pairs, pair, ablation):
    runs = {
        ids: brute_edges._unpatched(reference, ids) for p in pairs for ids in (p.clean_ids, p.corrupt_ids)
    }

    def sent(ids, sender):
        return runs[ids][sender]

    def toward(sender, at):
        if ablation == "zero":
            return 0
        if ablation != "mean":
            there = pair.partners("clean").get(at)
            return None if there is None else sent(pair.corrupt_ids, sender)[there]
        back, prompts = len(pair.clean_ids) - at, [ids for p in pairs for ids in (p.clean_ids, p.corrupt_ids)]
        values = [sent(ids, sender)[-back if at else 0] for ids in prompts if len(ids) > back or not at]
        return torch.stack(values).mean(0)

    return toward


@pytest.mark.parametrize(
    ("family", "names", "ablation"),
    [
        ("gpt2", NODES, None),
        ("neox", NODES, "mean"),
        ("neox", NODES, "resample"),
        ("neox", EDGES_AT, None),
        ("gpt2", EDGES_AT, "mean"),
        ("gpt2", MIXED, None),
        ("neox", MIXED, "zero"),
        ("gpt2", ["m0", "a1.h2"], "mean"),
    ],
)
@torch.no_grad()
def test_a_circuit_and_its_removal_are_brute_force(family, names, ablation):
    model, reference = tiny.model(family), tiny.hf_model(family).double()
    pairs, experiment = (
        model.tokenizer.tokenize_all(tiny.random_pairs(3)),
        Experiment.checked(ablation=ablation),
    )
    patched = with_donors(pairs, 0) if ablation == "resample" else pairs
    expected = [
        [
            brute_force(
                reference, model.graph, pair, names, replacement(reference, pairs, donor, ablation), removes
            )
            for pair, donor in zip(pairs, patched, strict=True)
        ]
        for removes in (False, True)
    ]
    for on_path in (model, tiny.on_hooks(model)):
        for track in {None, EDGES}:
            wiring = Wiring(on_path, names, pairs, track)
            runner = WiredRunner(wiring, pairs, experiment, None, find_ablation(wiring, pairs, experiment))
            found = runner([wiring.keep(wiring.members), wiring.remove(wiring.members)])
            np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_positions_tracks_effects_and_gradients_are_brute_force(family):
    model, reference = tiny.model(family), tiny.hf_model(family).double()
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(4))
    sites = PositionPatcher.list_sites(model, pairs)
    assert [site.name for site in sites[:3]] == ["a0.h0@changed", "a0.h0@end", "a0.h0@rest"]
    gates = torch.rand(2, len(sites), generator=torch.Generator().manual_seed(0))
    gates[1] = gates[1] > 0.7

    def metric(pair, row):
        other = brute_edges._unpatched(reference, pair.corrupt_ids)

        def shifts(receiver, sent):
            moved = defaultdict(int)
            for site, gate in zip(sites, row, strict=True):
                own = tokens_at(pair, site.region) - (
                    tokens_at(pair, "end") if site.region == "changed" else set()
                )
                if f"{site.node}->{receiver}" in edges and site.node in sent:
                    mask = torch.tensor([[at in own and at in partners] for at in range(len(pair.clean_ids))])
                    aligned = other[site.node][[partners.get(at, 0) for at in range(len(mask))]]
                    moved[site.node] = moved[site.node] + gate * mask * (aligned - sent[site.node])
            return moved

        partners, edges = pair.partners("clean"), {edge.name for edge in model.graph.edges}
        return pair.contrast(brute_edges.run(reference, pair.clean_ids, shifts)[0])

    exact = gates.double().requires_grad_()
    expected = torch.stack([torch.stack([metric(pair, row) for pair in pairs]) for row in exact])
    (slopes,) = torch.autograd.grad(expected.sum(), exact)
    for on_path in (model, tiny.on_hooks(model)):
        patcher = PositionPatcher(on_path, pairs, base="clean", sites=sites)
        np.testing.assert_allclose(patcher.measure(gates).patched, expected.detach(), atol=2e-4)
        np.testing.assert_allclose(patcher.measure(gates, gradient=True).gradient.sum(1), slopes, atol=1e-3)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_random_circuit_has_the_same_layers_places_and_wiring(family):
    model, rng = tiny.model(family), np.random.default_rng(0)
    names = ["a0.h1@end", "m1", "a0.h1->a1.h2<v>@-2", "a1.h2->logits"]
    wiring = Wiring(model, names, model.tokenizer.tokenize_all(tiny.random_pairs(2)))
    drawn = {tuple(member.name for member in wiring.shuffled(rng)) for _ in range(40)}
    assert len(drawn) > 8
    for head, mlp, edge, last in drawn:
        assert (head[:4], head[5:], mlp, edge[:9], edge[-6:]) == (
            "a0.h",
            "@end",
            "m1",
            f"{head[:5]}->a1",
            "<v>@-2",
        )
        assert {edge.partition("@")[0], last} <= wiring.index.keys()
