"""The verbs that look at a task's pairs and patch them."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from truepatch.api.arguments import TOLERANCE, checked_tolerance, names_in, verb
from truepatch.api.display import CheckResult, PathResult
from truepatch.api.patch_result import Outputs, PatchResult
from truepatch.api.request import Request, find_tasks
from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import Json, json_bytes, json_hash, write_atomically, write_unless_different
from truepatch.base.user_files import PathOrName, user_path
from truepatch.oracle.core.fine_sites import without_place
from truepatch.oracle.core.models import ModelOrName
from truepatch.oracle.measure.screening import unscreened
from truepatch.pipeline.best_known import build_circuit_oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import EDGES, Track, find_track
from truepatch.records.types import FULL_PRECISION
from truepatch.tasks.catalog import is_frame
from truepatch.tasks.experiment import FUNCTION, Experiment
from truepatch.tasks.pair import Run
from truepatch.tasks.readers.pairs_file import as_row
from truepatch.tasks.task import Columns, Reading, Task

log = logging.getLogger(__name__)

_EXPERIMENT = {
    "direction": "denoising, the default, or noising.",
    "ablation": "zero, mean or resample, in place of the other prompt.",
    "metric": "logit-difference, the default, probability, log-probability or kl.",
    "normalise": "By the gap of the dataset, the default, or of each prompt.",
    "at": "Only at this region, or position: 0 is BOS, -1 the last.",
    "seed": "Draws the donors of a resample ablation.",
    "tolerance": TOLERANCE,
    "spec": "A saved experiment, in place of task, model and options.",
}


@verb(shows=CheckResult)
def check(
    task: Any,
    *,
    keep: PathOrName | None = None,
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName = "gpt2",
    revision: str | None = None,
    track: str = "nodes",
    device: str = "cpu",
    dtype: str = FULL_PRECISION,
    out: PathOrName = "results",
    force: bool = False,
) -> Any:
    """Show each pair's tokens, the model's accuracy, and how long the oracle will take.

    Args:
        keep: Write the pairs that the model gets right to this JSON Lines file.

    Example:
        print(truepatch.check("pairs.csv", model="pythia-70m")["accuracy"])
    """
    tasks = find_tasks(task, templates, Reading.checked(columns, answers, verbatim, no_bos))
    workspace, kind = Workspace(model, revision, out, device, dtype), find_track(track)
    from truepatch.oracle.measure.preview import preview

    def check_one(one: Task) -> Json:
        if keep and not one.pairs:
            raise TruepatchError("--keep filters a file of pairs. Give one, or leave it out.")
        if keep:
            one.require_splittable()
        pairs = workspace.pairs_to_patch(one, kind)
        result = preview(workspace.model, one, kind, pairs)
        if keep:
            right = [pair for pair, seen in zip(pairs, result["pairs"], strict=True) if seen["clean"] > 0]
            lines = "".join(json.dumps(as_row(pair)) + "\n" for pair in right)
            write_unless_different(user_path(keep), lines.encode(), force)
        return _heading(workspace, one, kind) | result

    return tasks.map(check_one)


@verb(_EXPERIMENT, shows=PatchResult)
def patch(
    task: Any = None,
    *,
    sites: str | Sequence[str] | None = None,
    direction: str | None = None,
    ablation: str | None = None,
    metric: str | Callable[..., Any] | None = None,
    normalise: str | None = None,
    at: str | int | None = None,
    by: str | None = None,
    sae: PathOrName | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    spec: PathOrName | None = None,
    save_spec: PathOrName | None = None,
    csv: PathOrName | None = None,
    figure: PathOrName | None = None,
    html: PathOrName | None = None,
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName = "gpt2",
    revision: str | None = None,
    track: str = "nodes",
    device: str = "cpu",
    dtype: str = FULL_PRECISION,
    out: PathOrName = "results",
    force: bool = False,
) -> Any:
    """Measure patching effects, exactly unless a tolerance is given.

    They are on all pairs of a file, or on a built-in task's `explain` pairs. The result is a dict that also
    has `to_frame()`, `plot()` and `to_html()`.

    Args:
        sites: Only these, alone and together: a9.h9,m0. Finer ones are a9.h9@5 or @S2, a9.h9<q> (or k, v or
            pattern) and m3.n120. In Python, a list too.
        metric: logit-difference, the default, probability, log-probability, whole-answer or kl. In Python,
            also a function from one run's last logits [vocab], and its pair if it takes that, to a number.
        by: Patch each position, or each region, in turn.
        sae: A sparse autoencoder's folder from SAELens, or a folder of them. Each active feature is patched,
            as r4.f7, unless sites are named.
        save_spec: Save the experiment to this JSON file.
        csv: Write the effects to this file.
        figure: Draw a heat map to this .png, .pdf or .svg.

    Example:
        truepatch.patch("ioi", sites=["a9.h9", "m0"], direction="noising").to_frame()
    """
    chosen = None if sites is None else names_in(sites, "sites", "a9.h9,m0, or leave it out for all")
    if chosen and at is None and any(EDGES.spell(str(name)) and "@" in str(name) for name in chosen):
        chosen, at = without_place(chosen)
    function, named = (metric, None) if callable(metric) else (None, metric)
    experiment = Experiment.checked(
        direction=direction, ablation=ablation, metric=named, normalise=normalise, at=at, by=by, seed=seed
    )
    experiment = replace(experiment, metric=FUNCTION) if function else experiment
    reading = Reading.checked(columns, answers, verbatim, no_bos)
    request = Request(task, templates, reading, model, revision, find_track(track), chosen, experiment)
    request = request.resolve(spec)
    workspace = Workspace(request.model, request.revision, out, device, dtype)
    tasks = request.find_tasks(only_to_patch=True)
    outputs = Outputs.checked([csv, figure, html, save_spec], force, tasks.is_group)
    if sae is not None and save_spec is not None:
        raise TruepatchError("A spec cannot hold an autoencoder. Leave out --sae or --save-spec.")
    if tolerance is not None or request.sites is None:
        tolerance = checked_tolerance(tolerance, request.track)

    def patch_one(one: Task) -> PatchResult:
        from truepatch.oracle.measure.sweep import Sweep

        loaded, kind = workspace.model, request.track
        autoencoders = None if sae is None else _load_autoencoders(sae, workspace)
        pairs = workspace.pairs_to_patch(one, kind)
        sweep = Sweep(loaded, pairs, request.sites, kind, one.experiment, tolerance, function, autoencoders)
        to_save = request.make_spec(one, workspace, loaded.commit) if outputs.spec else None
        heading = _heading(workspace, one, kind)
        try:
            result = PatchResult(heading | sweep.run())
        except KeyboardInterrupt:
            if sweep.pairs_done:
                _keep_partial(heading | sweep.result(), workspace.folder("patches", one, kind), len(pairs))
            raise
        outputs.write(result, to_save)
        return result

    return tasks.map(patch_one)


@verb(_EXPERIMENT)
def oracle(
    task: Any = None,
    *,
    circuits: bool = False,
    direction: str | None = None,
    ablation: str | None = None,
    metric: str | None = None,
    normalise: str | None = None,
    at: str | int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    spec: PathOrName | None = None,
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName = "gpt2",
    revision: str | None = None,
    track: str = "nodes",
    device: str = "cpu",
    dtype: str = FULL_PRECISION,
    out: PathOrName = "results",
    force: bool = False,
) -> Any:
    """Build and store an oracle, or resume building it.

    Returns its manifest. One that is already there is left as it is.

    Args:
        circuits: Also search for its best-known circuits, on which circuit S and M rest. The manifest then
            has a summary under "circuits", and `force` applies to that alone.

    Example:
        manifest = truepatch.oracle("pairs.csv", model="pythia-70m", track="edges")
    """
    experiment = Experiment.checked(
        direction=direction, ablation=ablation, metric=metric, normalise=normalise, at=at, seed=seed
    )
    reading = Reading.checked(columns, answers, verbatim, no_bos)
    request = Request(task, templates, reading, model, revision, find_track(track), None, experiment)
    request = request.resolve(spec)
    workspace = Workspace(request.model, request.revision, out, device, dtype)
    if circuits and (request.experiment.options or not request.track.search):
        raise TruepatchError(
            "A circuit oracle is of nodes or edges, with none of patch's options. Leave out --circuits."
        )
    tolerance = checked_tolerance(tolerance, request.track)

    def build(one: Task) -> Json:
        manifest = _obtain_oracle(request, one, workspace, force and not circuits, tolerance)
        if circuits:
            stored = workspace.find_or_build_oracle(one, request.track)
            manifest["circuits"] = build_circuit_oracle(workspace, one, stored, force)
        return manifest

    return request.find_tasks().map(build)


@verb(shows=PathResult)
def path_patch(
    task: PathOrName,
    *,
    receivers: str | Sequence[str],
    senders: str | Sequence[str] | None = None,
    base: str = "corrupt",
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName = "gpt2",
    revision: str | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
) -> Any:
    """Measure the effect of each sender through chosen receivers alone.

    Args:
        receivers: Inputs such as 'a8.h6<v>' or 8.6v, heads, MLPs or logits. With @S2 or @-1, each reads the
            senders at that place alone.
        senders: Heads, MLPs or input, each with or without a place; by default all earlier ones.
        base: The run that is patched: corrupt, or clean as in the paper.

    Example:
        truepatch.path_patch("ioi", receivers="a9.h9<q>", base="clean")["effects"]
    """
    if base not in ("clean", "corrupt"):
        raise TruepatchError(f"There is no run {quote(base)}. Choose clean or corrupt.")
    into = names_in(receivers, "receivers", "a8.h6<v>,logits")
    chosen = None if senders is None else names_in(senders, "senders", "a5.h5,m0, or leave it out for all")
    tasks = find_tasks(task, templates, Reading.checked(columns, answers, verbatim, no_bos))
    workspace = Workspace(model, revision, out, device)

    def patch_one(one: Task) -> dict[str, Any]:
        if one.experiment.options:
            raise TruepatchError("path-patch takes none of a spec's options. Give its task in place of it.")
        from truepatch.oracle.measure.edges import measure_paths

        pairs = workspace.pairs_to_patch(one, EDGES)
        effects = measure_paths(workspace.model, pairs, chosen, into, cast(Run, base))
        return _heading(workspace, one, EDGES) | effects

    return tasks.map(patch_one)


def _load_autoencoders(folder: PathOrName, workspace: Workspace) -> Any:
    from truepatch.methods.parts.saelens import load_autoencoders

    shape = workspace.model.shape
    return load_autoencoders(str(folder), shape.n_layers, shape.d_model, workspace.ref)[0]


def _keep_partial(result: Json, folder: Path, n_pairs: int) -> None:
    """Write the result of an interrupted sweep beside `folder`."""
    path = folder.with_name(f"{result['track']}-{json_hash(result)[:8]}.partial.json")
    write_atomically(path, json_bytes(result))
    log.warning("Interrupted. The effects on %d of %d pairs are in %s.", result["pairs"], n_pairs, path)


def _obtain_oracle(
    request: Request, task: Task, workspace: Workspace, force: bool, tolerance: float | None
) -> dict[str, Any]:
    """Find or build an oracle, and return its manifest. One with options gets a spec, to be named by."""
    stored = None if force else workspace.find_oracle(task, request.track)
    if stored and not stored.is_as_exact_as(tolerance, workspace.dtype):
        if workspace.folder("oracles", task, request.track).is_dir():
            raise TruepatchError(
                f"The oracle of {task.name} in {workspace.out} is less exact than was asked for. Replace it "
                "with --force, or choose another --out."
            )
        log.info("That is the committed one, so a more exact one is built.")
        stored = None
    if stored:
        log.info("There is already an oracle for %s.", task.name)
    manifest = (
        stored or workspace.plan_build(task, request.track, tolerance).run(workspace.model, force)
    ).manifest
    if request.experiment.options and not is_frame(request.task) and not workspace.ref.loaded:
        path = workspace.folder("specs", task, request.track).with_suffix(".json")
        spec = request.make_spec(task, workspace, manifest["model"]["revision"])
        write_unless_different(path, spec.content(path), force)
        log.info("To score methods against it, give them --task %s", path)
    if tolerance is None or "screen" in manifest:
        return dict(manifest)
    return {**manifest, "screen": unscreened(tolerance)}


def _heading(workspace: Workspace, task: Task, track: Track) -> Json:
    return {"model": workspace.ref.name, "task": task.name, "task_kind": task.kind, "track": track.name}
