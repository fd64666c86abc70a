"""What an emulator is fitted on, and what its miniatures can express."""

import numpy as np
import pytest
import tiny
import torch

from truepatch.oracle.core.graph import Graph
from truepatch.oracle.measure import search
from truepatch.oracle.measure.circuit_oracle import SETTINGS
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.oracle.measure.fitting import Fit, Runs, Schedule
from truepatch.oracle.scoring.emulator import Emulator, stored_arrays
from truepatch.records.tracks import EDGES, NODES


def stored_emulator(fit, shape, on_edges):
    """Of a fit to one pair, whose gap is 1."""
    parameters = {name: values.detach().numpy() for name, values in fit.parameters.items()}
    arrays = stored_arrays(parameters, np.zeros((1, 1)), np.ones(1))
    return Emulator({"graph": shape, "on_edges": on_edges, "groups": [0]}, arrays)


def test_nodes_that_differ_from_the_corrupt_run_without_any_input_are_emulated():
    """As between prompts of unequal length. Here each node adds its own share straight to the metric."""
    shape = {"n_layers": 1, "n_heads": 2, "n_groups": 2, "parallel": False}
    graph, gaps = Graph(**shape), np.ones((1, 1))
    shares = np.zeros(graph.stages[-1].span.stop)
    shares[-3:] = 0.5, 0.3, 0.2
    members = np.random.default_rng(0).random((200, len(shares))) < 0.5
    runs = Runs(torch.from_numpy(members)[None], torch.tensor(~members @ shares).float()[None, :, None], None)
    fit = Fit(graph, True, gaps, Schedule(1, 1, 32, 3e-2, 0, 0, 8), shares + 0.01)
    fit.train(runs, 300, 0, lambda: None)

    emulator = stored_emulator(fit, shape, on_edges=True)
    assert emulator.recovery(np.eye(len(shares), dtype=bool)[-3:]) == pytest.approx(shares[-3:], abs=0.08)


@pytest.mark.parametrize(("n_layers", "n_heads"), [(32, 15), (48, 25)])
def test_a_deep_models_miniatures_do_not_diverge(n_layers, n_heads):
    """The planted metric is the share of the nodes that are in the circuit."""
    shape = {"n_layers": n_layers, "n_heads": n_heads, "n_groups": n_heads, "parallel": False}
    n_nodes, gaps, rng = n_layers * (n_heads + 1), np.ones((1, 1)), np.random.default_rng(0)
    members = rng.random((200, n_nodes)) < rng.random((200, 1))
    runs = Runs(
        torch.from_numpy(members)[None], torch.tensor(1 - members.mean(1)).float()[None, :, None], None
    )
    fit = Fit(Graph(**shape), False, gaps, SETTINGS[NODES].for_model(n_nodes).schedule, np.ones(n_nodes))
    fit.train(runs, 60, 0, lambda: None)

    emulator = stored_emulator(fit, shape, on_edges=False)
    assert emulator.recovery(members[:10]) == pytest.approx(members[:10].mean(1), abs=0.1)


def test_a_mask_that_is_told_to_overshoot_passes_the_models_metric_and_another_stays_near_it():
    model = tiny.model("gpt2")
    runner = CircuitRunner(model, EDGES, tiny.pairs_with_a_gap(model, 2))
    start, training = search.integrated_slopes([runner]), search.Training(60, 2, 2, 0.3)

    def beyond(overshoot):
        scores = search.nested_mask([runner], start, training, lambda: None, overshoot)
        shortfalls = runner.shortfalls(search.tops(np.argsort(-scores))[-4:])
        return -(shortfalls * np.sign(runner.gaps)).mean() / np.abs(runner.gaps).mean()

    assert beyond(True) > 0.5
    assert abs(beyond(False)) < 0.2
