"""The commands, as functions. Each returns what its command prints with --json.

Given a group of tasks such as "core", a function returns a list with one result for each.
"""

import builtins
import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, cast

from truepatch.errors import TruepatchError, quote
from truepatch.inventory import LISTINGS
from truepatch.methods._discovery import built_in_methods, find_method
from truepatch.oracle.claim import Claim, implied_track
from truepatch.oracle.scores_file import read_claim
from truepatch.oracle.sites import require_track
from truepatch.pipeline import run_method, score_claim
from truepatch.selection import PathOrName, record_folders
from truepatch.storage import json_bytes, write_unless_different
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.experiment import require_seed
from truepatch.tasks.pair import Run
from truepatch.tasks.task import Task
from truepatch.userfiles import user_path
from truepatch.validation import validate_paths
from truepatch.workspace import Workspace

log = logging.getLogger(__name__)


def list(what: str = "tasks") -> builtins.list[dict[str, Any]]:
    """The built-in "tasks", "methods" or "models"."""
    if what not in LISTINGS:
        raise TruepatchError(f"Cannot list {quote(what)}. Choose from: {', '.join(LISTINGS)}.")
    return LISTINGS[what]()


def path_patch(
    task: PathOrName,
    *,
    receivers: str | Sequence[str],
    senders: str | Sequence[str] | None = None,
    base: str = "corrupt",
    templates: PathOrName | None = None,
    model: PathOrName = "gpt2",
    revision: str | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
) -> Any:
    """Like `patch`, but each sender (by default every one) changes only the inputs of `receivers`."""
    if base not in ("clean", "corrupt"):
        raise TruepatchError(f"There is no run {quote(base)}. Choose clean or corrupt.")
    into = names_in(receivers, "receivers", "a8.h6<v>,logits")
    chosen_senders = (
        None if senders is None else names_in(senders, "senders", "a5.h5,m0, or leave it out for all")
    )
    workspace = Workspace(model, revision, out, device)

    def patch_one(one: Task) -> dict[str, Any]:
        if one.experiment.departures:
            raise TruepatchError("path-patch takes none of a spec's options. Give its task in place of it.")
        from truepatch.oracle.path_effects import path_effects

        chosen, run = workspace.pairs_to_patch(one, "edges"), cast(Run, base)
        return _heading(workspace, one, "edges") | path_effects(
            workspace.model, chosen, chosen_senders, into, run
        )

    return _for_each(task, templates, patch_one)


def pairs(
    task: PathOrName,
    *,
    templates: PathOrName | None = None,
    model: PathOrName = "gpt2",
    revision: str | None = None,
    track: str = "nodes",
    out: PathOrName = "results",
    force: bool = False,
) -> Any:
    """Write an oracle's `explain` pairs and site names, for a method that runs elsewhere. Needs no model."""
    workspace = Workspace(model, revision, out)

    def write(one: Task) -> dict[str, Any]:
        stored = workspace.stored_oracle(one, track)
        handout = {key: stored.manifest[key] for key in ("model", "task", "track", "conventions", "sites")}
        content = json_bytes({**handout, "pairs": [pair.to_json() for pair in stored.splits.explain]})
        path = workspace.folder("pairs", one, track).with_suffix(".json")
        write_unless_different(path, content, force)
        log.info("Wrote %s", path)
        return dict(json.loads(content))

    return _for_each(task, templates, write)


def run(
    method: PathOrName,
    task: PathOrName,
    *,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    templates: PathOrName | None = None,
    model: PathOrName = "gpt2",
    revision: str | None = None,
    track: str | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
    force: bool = False,
) -> Any:
    """Run a method, by name or from a .py file, and return its record. A missing oracle is built first.

    A method that fails does not raise: its record has the status "error". The method "all" is every
    built-in one of the track, and gives a list.
    """
    require_seed(seed)
    if method == "all":
        if params:
            raise TruepatchError("Parameters belong to one method. Name it, or leave out --param.")
        require_track(track := track or "nodes")
        files = built_in_methods(track)
        workspace, tasks = Workspace(model, revision, out, device), Catalog(templates).find(task)
        return [
            run_method(workspace, file, one, track, {}, int(seed), force) for one in tasks for file in files
        ]
    file = find_method(method)
    chosen_track = track or file.method.tracks[0]
    require_track(chosen_track)
    if chosen_track not in file.method.tracks:
        raise TruepatchError(
            f"{file.method.name} has no {track} track. Choose from: {', '.join(file.method.tracks)}."
        )
    workspace = Workspace(model, revision, out, device)
    return _for_each(
        task,
        templates,
        lambda one: run_method(workspace, file, one, chosen_track, params or {}, int(seed), force),
    )


def score(
    scores: Any,
    task: PathOrName,
    *,
    name: str | None = None,
    templates: PathOrName | None = None,
    model: PathOrName = "gpt2",
    revision: str | None = None,
    track: str | None = None,
    out: PathOrName = "results",
    force: bool = False,
) -> Any:
    """Score a file, a Claim, or anything that Claim takes as scores; return the record. Needs no model.

    The track is edges if the claim names any, and otherwise nodes.
    """
    workspace = Workspace(model, revision, out)
    if isinstance(scores, str | PathLike):
        path = user_path(scores)
        claim, source, name = read_claim(path, workspace.ref.name, track), str(path), name or path.stem
    else:
        claim = scores if isinstance(scores, Claim) else Claim(scores)
        source, name = "scores", name or "scores"
    chosen = track or implied_track(claim)
    return _for_each(
        task, templates, lambda one: score_claim(workspace, claim, source, name, one, chosen, force)
    )


def heatmap(
    *folders: PathOrName,
    task: PathOrName,
    model: PathOrName | None = None,
    format: str = "png",
    out: PathOrName = "results",
    force: bool = False,
) -> builtins.list[dict[str, Any]]:
    """Draw the residual track's claims beside their oracle: {"model", "task", "path"} for each figure."""
    from truepatch.heatmaps import write_heatmaps

    return write_heatmaps(record_folders(folders, out), task, model, format, user_path(out), force)


def coordinate_swaps(
    *,
    lens: PathOrName | None = None,
    seed: int = 0,
    model: PathOrName = "gpt2",
    revision: str | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
    force: bool = False,
) -> dict[str, Any]:
    """Run the Jacobian lens's causal-swap benchmark, and return its record."""
    require_seed(seed)
    from truepatch.coordinate_benchmark import run_coordinate_benchmark

    return run_coordinate_benchmark(
        Workspace(model, revision, out, device), str(lens or ""), int(seed), force
    )


def validate(*paths: PathOrName) -> builtins.list[dict[str, Any]]:
    """Check the records and oracles at or below `paths`: {"path", "valid", "error"} for each."""
    return validate_paths([user_path(path) for path in paths])


def names_in(given: str | Sequence[str], what: str, example: str) -> Sequence[str]:
    names = re.sub(r"\s*->\s*", "->", given).replace(",", " ").split() if isinstance(given, str) else given
    if not names:
        raise TruepatchError(f"The list of {what} is empty. Name some, as in {example}.")
    return names


def _heading(workspace: Workspace, task: Task, track: str) -> dict[str, Any]:
    return {"model": workspace.ref.name, "task": task.name, "task_kind": task.kind, "track": track}


def _for_each(
    task: PathOrName, templates: PathOrName | None, action: Callable[[Task], dict[str, Any]]
) -> Any:
    catalog = Catalog(templates)
    results = [action(one) for one in catalog.find(task)]
    return results if catalog.is_group(task) else results[0]
