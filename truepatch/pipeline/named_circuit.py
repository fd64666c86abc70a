"""Verifying a list of sites, and measuring what joins them. Neither needs an oracle, or writes anything."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.storage import Json
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.measure.named_circuit import Member, WiredRunner, Wiring, find_ablation
from truepatch.oracle.measure.questions import Effort, ask_questions
from truepatch.oracle.measure.runner import answer_steps, metric_of, sum_steps
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import EDGES, NODES
from truepatch.records.tracks.edges import INPUT, LOGITS
from truepatch.records.tracks.placed import Groups
from truepatch.tasks.alignment import find_positions
from truepatch.tasks.experiment import WHOLE_ANSWER, Experiment
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import MIN_PAIRS, Splits, subsample
from truepatch.tasks.task import Task

_SEARCHED_PAIRS, _DRAWN_PAIRS = 8, 4


def verify_sites(
    names: Sequence[str],
    groups: Groups,
    workspace: Workspace,
    task: Task,
    at_least: int,
    experiment: Experiment,
    function: Callable[..., Any] | None,
    effort: Effort,
) -> Json:
    """Return the answers to a reviewer's questions, in the keys of a record's verification and more."""
    splits = _find_splits(workspace, task, experiment)
    pairs, searched = subsample(splits.heldout, at_least), subsample(splits.explain, _SEARCHED_PAIRS)
    wiring = Wiring(model := workspace.model, names, pairs)
    by_group = {name: _members_of(name, its, wiring) for name, its in groups.items()}
    ablation = find_ablation(wiring, [*{id(pair): pair for pair in (*pairs, *searched)}.values()], experiment)
    heldout, explain = (WiredRunner(wiring, its, experiment, function, ablation) for its in (pairs, searched))
    helpers, circuit = None, None
    is_plain = not experiment.options and wiring.places == [None]
    if is_plain and all(member.site in wiring.index for member in wiring.members):  # as a record's set is
        cell = Cell.without_oracle(workspace, task, wiring.track, splits)
        claim = CheckedClaim(None, wiring.remove(wiring.members)[:, 0] > 0)
        helpers, circuit = cell.helpers.sites, cell.measure_circuits([claim]).scores
    found = ask_questions(heldout, explain, helpers, by_group, effort)
    steps = [step for pair in pairs for step in answer_steps(pair, True)]
    unpatched = Patcher(model, steps, metric=metric_of(experiment, function)).unpatched().as_patches()
    about = {"method": "sites", "model": workspace.ref.name, "task": task.name, "task_kind": task.kind}
    return {
        "record": {"fingerprint": None, **about, "track": wiring.track.name, "draws": 1},
        "pairs": len(pairs),
        **found,
        "metric": found["metric"] | {"corrupt": float(sum_steps(unpatched, pairs).corrupt.mean())},
        "of_clean": found["of_clean"] if experiment.metric != "kl" else {},
        "groups": {name: [member.name for member in members] for name, members in by_group.items()},
        "places": order_places(wiring, pairs),
        "experiment": {key: asdict(experiment)[key] for key in ("metric", "ablation")} | asdict(effort),
        "engine": {"path": model.path, "hardware": model.hardware},
        "circuit": circuit,
    }


def _find_splits(workspace: Workspace, task: Task, experiment: Experiment) -> Splits:
    """A file that is too small to be split gives all its pairs, as does one whose whole answers are read."""
    if task.experiment.options:
        raise TruepatchError("Circuits are run with none of a spec's options. Give its task in place of it.")
    if experiment.metric == WHOLE_ANSWER or (task.pairs and len(task.pairs) < MIN_PAIRS):
        every = tuple(workspace.pairs_to_patch(task.under(experiment), NODES))
        return Splits(every, every)
    return Cell.without_oracle(workspace, task, NODES).whole_splits


def _members_of(group: str, names: Sequence[str], wiring: Wiring) -> list[Member]:
    """A group may name a member without its place."""
    members = wiring.members
    found = {name: [one for one in members if name in (one.name, one.site)] for name in names}
    if unknown := [name for name, its in found.items() if not its]:
        raise TruepatchError(
            f"{name_some(unknown)}: in the group {quote(group)}, but not in the circuit. Add it, or remove "
            "it."
        )
    return [*dict.fromkeys(member for its in found.values() for member in its)]


def order_places(wiring: Wiring, pairs: Sequence[TokenizedPair]) -> list[str]:
    """Return the circuit's places from left to right."""

    def mean_position(place: str) -> float:
        return float(np.mean([at for pair in pairs for at in find_positions(pair, "clean", place)]))

    return sorted(filter(None, wiring.places), key=mean_position)


def estimate_connections(
    names: Sequence[str], workspace: Workspace, task: Task
) -> tuple[dict[str, float], dict[str, float], list[str]]:
    """Return the members' shares of the gap, those of the edges between its nodes, and its places in order.

    They come from integrated gradients on edges. A node's share is that of the edges that leave it.
    """
    pairs = subsample(_find_splits(workspace, task, Experiment()).explain, _SEARCHED_PAIRS)
    wiring = Wiring(workspace.model, names, pairs, EDGES)
    shares = WiredRunner(wiring, pairs[:: -(-len(pairs) // _DRAWN_PAIRS)], Experiment()).attribute()
    scores = {
        one.name: float(shares[wiring.sites_of(one), wiring.places.index(one.place)].sum())
        for one in wiring.members
    }
    nodes = [member for member in wiring.members if member.site not in wiring.index]
    places = {node.site: {one.place for one in nodes if one.site == node.site} for node in nodes}
    places |= {INPUT: {node.place for node in nodes}, LOGITS: {None}}
    connections = {
        Member(edge.name, place).name: float(shares[index, wiring.places.index(place)])
        for index, edge in enumerate(workspace.model.graph.edges)
        if edge.sender in places and edge.node in places
        for place in places[edge.sender]
        # Only a key or a value reads another position.
        if edge.port in ("k", "v") or place is None or places[edge.node] & {place, None}
    }
    return scores, connections, order_places(wiring, pairs)
