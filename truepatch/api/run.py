"""The verbs that make a record, from a method or from scores computed elsewhere."""

import json
import logging
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from truepatch.api.arguments import checked_tolerance, verb
from truepatch.api.display import RunResult
from truepatch.api.record_file import open_record
from truepatch.api.request import find_tasks
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, json_bytes, write_unless_different
from truepatch.base.user_files import PathOrName, user_path
from truepatch.methods.harness.definition import Method, stated_parameters
from truepatch.methods.harness.discovery import built_in_methods, find_method
from truepatch.oracle.claims.claim import implied_track
from truepatch.oracle.claims.handed_in import HandedIn
from truepatch.oracle.claims.scores_file import as_claim, read_claim, record_claim
from truepatch.oracle.core.models import ModelOrName
from truepatch.oracle.store import Oracle
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.entrants import enter_claim, enter_method
from truepatch.pipeline.evaluation import open_cells
from truepatch.pipeline.stages import make_record
from truepatch.pipeline.workspace import Workspace
from truepatch.records.benchmarks import find_benchmark, require_benchmark_on
from truepatch.records.tracks import NODES, Track, find_track
from truepatch.records.types import FULL_PRECISION
from truepatch.records.validation import looks_like_record
from truepatch.tasks.experiment import require_seed
from truepatch.tasks.task import Columns, Reading, Task

log = logging.getLogger(__name__)


@verb()
def pairs(
    task: PathOrName | None = None,
    *,
    benchmark: str | None = None,
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName = "gpt2",
    revision: str | None = None,
    track: str = "nodes",
    out: PathOrName = "results",
    force: bool = False,
) -> Any:
    """Write the pairs and sites for a method that runs elsewhere.

    They are the stored oracle's `explain` pairs, so no model is needed. With no task, it returns a list with
    one for each cell of the benchmark.

    Args:
        benchmark: nodes-1 or edges-1, in place of a task. By default that of the track.

    Example:
        prompts = [pair["clean"] for pair in truepatch.pairs("ioi")["pairs"]]
    """
    reading = Reading.checked(columns, answers, verbatim, no_bos)
    if task is not None and benchmark is None:
        tasks, workspace = find_tasks(task, templates, reading), Workspace(model, revision, out)
        return tasks.map(
            lambda one: _write_pairs(workspace, one, workspace.stored_oracle(one, find_track(track)), force)
        )
    if (
        task is not None
        or templates
        or revision
        or reading.options
        or not isinstance(model, str)
        or model != "gpt2"
    ):
        raise TruepatchError(
            "A benchmark has its own tasks and models. Give --task without --benchmark, or leave out their "
            "options."
        )
    chosen = require_benchmark_on(find_track(track).name) if benchmark is None else find_benchmark(benchmark)
    cells = open_cells(chosen, out, "cpu")
    return [_write_pairs(cell.workspace, cell.task, cell.oracle, force) for cell in cells if cell.oracle]


def _write_pairs(workspace: Workspace, task: Task, oracle: Oracle, force: bool) -> Json:
    manifest: Mapping[str, object] = oracle.manifest
    handout = {key: manifest[key] for key in ("model", "task", "track", "conventions", "sites")}
    content = json_bytes({**handout, "pairs": [pair.to_json() for pair in oracle.splits.explain]})
    path = workspace.folder("pairs", task, oracle.track).with_suffix(".json")
    write_unless_different(path, content, force)
    log.info("Wrote %s", path)
    return dict(json.loads(content))


@verb(shows=RunResult)
def run(
    method: PathOrName | Method,
    task: PathOrName,
    *,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    no_oracle: bool = False,
    tolerance: float | None = None,
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName = "gpt2",
    revision: str | None = None,
    track: str | None = None,
    device: str = "cpu",
    dtype: str = FULL_PRECISION,
    out: PathOrName = "results",
    force: bool = False,
) -> Any:
    """Run a method, score its sites and its circuits, and write its record.

    A missing oracle is built first. A built-in method's earlier record is reused; your own method is run each
    time. Returns the record, or a list of them for several tasks or for "all". A method that fails does not
    raise: its status is "error".

    Args:
        method: A built-in method, a .py file, or all for every built-in one of the track. In Python, also a
            function that is marked with @method.
        params: The method's parameters, each as key=value. In Python, a dict.
        seed: Seeds the method, not the task.
        no_oracle: Give only the claim and its measured circuit scores, which need no oracle. The record is on
            no leaderboard: its "oracle" is None, and its "path" is a file that `score` takes.
        tolerance: If the oracle has to be built, screen it to within this, such as 1e-4.
        track: The set of sites; by default the method's first.

    Example:
        record = truepatch.run("integrated-gradients", "ioi", params={"steps": 8})
        print(record["scores"]["circuit"]["faithfulness"]["value"])
    """
    require_seed(seed)
    if method == "all" and params:
        raise TruepatchError("Parameters belong to one method. Name it, or leave out --param.")
    if no_oracle and tolerance is not None:
        raise TruepatchError("--tolerance is an oracle's. Leave out that or --no-oracle.")
    # The task comes first, since a method takes seconds to import and a wrong file none to refuse.
    tasks = find_tasks(task, templates, Reading.checked(columns, answers, verbatim, no_bos))
    file = None if method == "all" else find_method(method)
    chosen = file.method.track(track) if file else find_track(track or NODES.name)
    screen = checked_tolerance(tolerance, chosen) or 0
    files = [file] if file else built_in_methods(chosen)
    settings = [(one, one.method.parameters(params or {})) for one in files]
    workspace, records = Workspace(model, revision, out, device, dtype), list[Json]()
    for one in tasks.members:
        if no_oracle:
            cell = Cell.without_oracle(workspace, one, chosen)
        else:
            cell = Cell.with_oracle(workspace, one, chosen, screen)
        records += [make_record(enter_method(cell, *setting, int(seed)), force=force) for setting in settings]
    return records[0] if file and not tasks.is_group else records


@verb(shows=RunResult)
def score(
    scores: Any,
    task: PathOrName,
    *,
    name: str | None = None,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    measure: bool = True,
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName = "gpt2",
    revision: str | None = None,
    track: str | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
    force: bool = False,
) -> Any:
    """Score a claim against a stored oracle, and run its circuits on the model.

    If the model cannot be had, the record has the site scores, and says why it has no circuit scores. Returns
    the record, or a list of them for several tasks.

    Args:
        scores: A file: JSON as {"a9.h9": 0.4}, CSV site,score, .npy, .npz, a record, or the graph of MIB,
            Edge Pruning or ACDC. In Python, also what such a file holds, a Claim, or an array.
        name: The method's name; by default the file's.
        params: The settings that gave these scores, each as key=value. Each setting is a row. In Python, a
            dict.
        seed: The seed that gave them. The seeds of one name and setting are averaged.
        measure: Run the model for the circuit scores. The site scores alone need no model, torch or network.
        track: By default that of the sites which the claim names, and otherwise nodes.

    Example:
        record = truepatch.score(truepatch.Claim(circuit=["a9.h9", "m0"]), "ioi", name="two sites")
    """
    require_seed(seed)
    tasks = find_tasks(task, templates, Reading.checked(columns, answers, verbatim, no_bos))
    workspace = Workspace(model, revision, out, device)
    parameters, given = stated_parameters(params or {}), find_track(track) if track else None
    claim, source, own_name = _read_scores(scores, given, out)
    chosen = given or implied_track(claim)

    def score_on(one: Task) -> Json:
        cell = Cell(workspace, one, chosen, workspace.stored_oracle(one, chosen))
        return make_record(
            enter_claim(cell, claim, source, name or own_name, parameters, int(seed)), measure, force
        )

    return tasks.map(score_on)


def _read_scores(scores: Any, track: Track | None, out: PathOrName) -> tuple[HandedIn, str, str]:
    """Return the claim, what messages call it, and the name that its method has by default."""
    if isinstance(scores, RunResult) and scores["oracle"] is None and scores["path"]:
        return read_claim(Path(scores["path"]), track), scores["path"], scores["method"]["name"]
    if isinstance(scores, str | PathLike):
        return read_claim(path := user_path(scores), track), str(path), path.stem
    if looks_like_record(scores) and scores.get("arrays"):  # they are in a file beside it
        return record_claim(open_record(scores, out)), "scores", "scores"
    return as_claim(scores, track), "scores", "scores"
