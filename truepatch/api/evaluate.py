"""`evaluate`: a method's one number on a benchmark."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from truepatch.api.arguments import require_count, verb
from truepatch.api.display import EvaluationResult
from truepatch.base.errors import TruepatchError
from truepatch.base.generated import write_generated
from truepatch.base.storage import Json, file_name, json_hash, require_writable
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.board import published_entries
from truepatch.compare.copies import mark_copies
from truepatch.compare.index import RecordIndex
from truepatch.compare.means import circuit_of, entries_of
from truepatch.compare.planted import mean_fit
from truepatch.compare.rows import TaskEntry, Variant, by_table, grouped, variant_of
from truepatch.compare.standings import Standings
from truepatch.compare.tables.cells import with_margin
from truepatch.methods.harness.definition import Method, stated_parameters
from truepatch.methods.harness.discovery import built_ins, find_method
from truepatch.oracle.claims.claim import implied_track
from truepatch.oracle.claims.scores_file import read_claim
from truepatch.oracle.claims.scores_folder import find_scores_files
from truepatch.pipeline.entrants import Entrant, enter_claim, enter_method
from truepatch.pipeline.evaluation import Evaluation, estimate_cost, open_cells, open_planted_cells
from truepatch.records.benchmarks import BENCHMARKS, Benchmark, require_benchmark_on
from truepatch.records.planted import TASK
from truepatch.records.tracks import find_track, track_naming
from truepatch.records.types import MethodInfo, Record
from truepatch.records.validation import as_record

log = logging.getLogger(__name__)

MOST_SEEDS = 100


@verb(shows=EvaluationResult)
def evaluate(
    method: PathOrName | Method,
    *,
    track: str | None = None,
    seeds: int = 1,
    params: Mapping[str, Any] | None = None,
    name: str | None = None,
    dry_run: bool = False,
    device: str = "cpu",
    out: PathOrName = "results",
    force: bool = False,
) -> Json:
    """Run the benchmark on a method, and give its score, its rank and a table for a paper.

    Returns {"benchmark", "method", "parameters", "score", "rank", "of", "reason", "cells", "cost", "copies",
    "rivals", "planted", "citation", "estimate", "files"}. A method that fails on a cell does not raise: its
    `score` is None, and `reason` says why. If it is stopped, the same call goes on.

    Args:
        method: A built-in method, a .py file, or a folder with a file of scores for each cell. In Python,
            also a function that is marked with @method.
        track: nodes for the benchmark nodes-1, or edges for edges-1. By default nodes, if the method has it.
        seeds: Average this many seeds, from 0. A folder then has seed-0, seed-1 and so on.
        params: The method's parameters, each as key=value. In Python, a dict.
        name: What to call a folder's scores; by default the folder's name.
        dry_run: Only say what it will cost.
        force: Run every cell again, and replace files that you have edited.

    Example:
        print(truepatch.evaluate("attribution-patching")["score"])
    """
    require_count(seeds, "--seeds")
    if seeds > MOST_SEEDS:
        raise TruepatchError(f"--seeds is {seeds}, and the limit is {MOST_SEEDS}. Give fewer.")
    if folder := _as_folder(method):
        benchmark = require_benchmark_on(find_track(track or BENCHMARKS[0].track).name)
        entrants = _enter_scores(folder, name, benchmark, params or {}, seeds, out, device)
    elif name is not None:
        raise TruepatchError("--name is for a folder of scores. Name a method with @method(name=…).")
    else:
        benchmark, entrants = _enter_method(method, track, params or {}, seeds, out, device)
    about, committed = entrants[0].method, RecordIndex().on_benchmark(benchmark)
    place = user_path(out) / "evaluations" / _folder_name(about, benchmark, seeds, device)
    # A function may read globals that have changed since it was stopped, so it is run from the start.
    evaluation = Evaluation(entrants, None if isinstance(method, Method) else place / ".unfinished", force)
    estimate = estimate_cost(evaluation.left, _known_gflop(about, committed), device)
    log.info("%s", _announcement(about["name"], benchmark, len(entrants), estimate))
    if dry_run:
        known = {"benchmark": benchmark.name, "method": about["name"], "parameters": about["parameters"]}
        unknown = dict.fromkeys(("score", "rank", "of", "reason", "cost", "planted", "citation"))
        return {
            **known,
            **unknown,
            "cells": [],
            "copies": [],
            "rivals": {},
            "estimate": estimate,
            "files": [],
        }

    from truepatch.compare.evaluation import describe_evaluation  # matplotlib is slow to import

    require_writable(place)
    records = _make_records(evaluation)
    scored = [record for record in records if benchmark.counts(record)]
    entries, variant = _beside_the_committed(scored, committed)
    result = describe_evaluation(Standings.of(benchmark, entries), variant)
    planted = records[len(scored) :]
    files = _write_files(benchmark, entries, planted, variant, place, force) if result["score"] else []
    return result | {"planted": mean_fit(planted), "estimate": estimate, "files": files}


def _as_folder(method: object) -> Path | None:
    """Return the folder that is named, if one is. A built-in method comes before a folder of its name."""
    if not isinstance(method, str | PathLike) or method in [one.name for one in built_ins()]:
        return None
    if (path := user_path(method)).is_file() and path.suffix.lower() not in ("", ".py"):
        raise TruepatchError(
            f"{path}: is not a .py file. Give a method's, or a folder with a file of scores for each cell."
        )
    return path if path.is_dir() else None


def _enter_method(
    method: PathOrName | Method,
    track: str | None,
    params: Mapping[str, Any],
    seeds: int,
    out: PathOrName,
    device: str,
) -> tuple[Benchmark, list[Entrant]]:
    file = find_method(method)
    usual = next((one.track for one in BENCHMARKS if one.track in file.method.tracks), None)
    benchmark, parameters = (
        require_benchmark_on(file.method.track(track or usual).name),
        file.method.parameters(params),
    )
    cells = [*open_cells(benchmark, out, device), *open_planted_cells(benchmark, out)]
    return benchmark, [enter_method(cell, file, parameters, seed) for cell in cells for seed in range(seeds)]


def _enter_scores(
    folder: Path,
    name: str | None,
    benchmark: Benchmark,
    params: Mapping[str, Any],
    seeds: int,
    out: PathOrName,
    device: str,
) -> list[Entrant]:
    """Read and check every file, so that none is found to be wrong after minutes of work."""
    has_seeds = seeds > 1 or (folder / "seed-0").is_dir()
    by_seed = [
        find_scores_files(folder / f"seed-{n}" if has_seeds else folder, benchmark) for n in range(seeds)
    ]
    name, parameters, entrants = name or folder.resolve().name, stated_parameters(params), []
    for key, cell in zip(benchmark.cells, open_cells(benchmark, out, device), strict=True):
        for seed, files in enumerate(by_seed):
            claim = read_claim(files[key], cell.track)
            if (implied := implied_track(claim)) not in (track_naming([]), cell.track):  # it may name none
                raise TruepatchError(
                    f"{files[key]}: has scores of {implied.name}, and {benchmark.name} is of "
                    f"{benchmark.track}. Change --track."
                )
            entrants.append(enter_claim(cell, claim, str(files[key]), name, parameters, seed))
    return entrants


def _folder_name(method: MethodInfo, benchmark: Benchmark, seeds: int, device: str) -> Path:
    """Name the folder of an evaluation's files. Each setting has its own, whatever the source."""
    setting = json_hash([method["name"], method["parameters"], seeds, device])[:6]
    return Path(benchmark.name, f"{file_name(method['name'])}-{setting}")


def _known_gflop(method: MethodInfo, committed: Sequence[TaskEntry]) -> float | None:
    """Return the mean cost of a pair, if this very method has committed records."""
    costs = [
        row["cost"]["flops_per_pair"] / 1e9
        for row in (entry.row for entry in committed)
        if row["cost"] and all(dict(row)[key] == dict(method)[key] for key in ("source_sha256", "parameters"))
    ]
    return sum(costs) / len(costs) if costs else None


def _announcement(name: str, benchmark: Benchmark, runs: int, estimate: Json) -> str:
    def duration(seconds: float) -> str:
        return f"{seconds / 60:.0f} minutes" if seconds > 100 else f"{max(10, round(seconds, -1)):.0f} s"

    done = f", of which {runs - estimate['runs']} are done" if estimate["runs"] < runs else ""
    heading = f"{name} on {benchmark.name} is {runs} runs{done}."
    if not estimate["runs"]:
        return f"{heading} --force makes them again."
    if estimate["method_seconds"] is None:
        method = f"a method adds {duration(estimate['gradient_seconds'])} for each gradient that it takes"
    else:
        method = f"the method about {duration(estimate['method_seconds'])}"
    models = " and ".join(dict.fromkeys(cell.model for cell in benchmark.cells))
    return (
        f"{heading} Here its circuits take about {duration(estimate['circuits_seconds'])}, and {method}. "
        f"It downloads {models} if need be."
    )


def _make_records(evaluation: Evaluation) -> list[Record]:
    records = []
    for number, stored in enumerate(evaluation.make_records(), 1):
        records.append(record := as_record(stored, Path()))
        found = (circuit := circuit_of(record)) and circuit["faithfulness"]
        result = f"circuit F {with_margin(found, digits=3)}" if record["scores"] else record["reason"]
        where = f"{record['model']['name']} / {record['task']['name']}"
        log.info("[%d/%d] %s: %s", number, len(evaluation.entrants), where, result)
    return records


def _beside_the_committed(
    records: Sequence[Record], committed: Sequence[TaskEntry]
) -> tuple[list[TaskEntry], Variant]:
    """Return the entries of this evaluation and of the other committed methods, and its own variant.

    The user's other records are left out, so that the rank is one that a reader can check.
    """
    # The seeds that worked on a cell must not stand for one that failed there.
    by_cell = grouped(records, lambda record: record["oracle"]["sha256"]).values()
    counted = [[record for record in its if record["status"] != "ok"][:1] or its for its in by_cell]
    own = entries_of([record for its in counted for record in its])
    variant = variant_of(own[0].row)
    entries = [*own, *(entry for entry in committed if variant_of(entry.row) != variant)]
    for table in by_table(entries):
        mark_copies(table)
    return entries, variant


def _write_files(
    benchmark: Benchmark,
    entries: Sequence[TaskEntry],
    planted: Sequence[Record],
    variant: Variant,
    folder: Path,
    force: bool,
) -> list[str]:
    from truepatch.compare.evaluation import evaluation_files

    with_keys = _beside_the_committed(planted, RecordIndex().entries([TASK]))[0] if planted else []
    standings = Standings.of(benchmark, published_entries(entries))
    files = evaluation_files(standings, variant, published_entries(with_keys))
    try:
        write_generated(folder, files, force)
    except TruepatchError as error:  # the result took minutes, and is still worth having
        log.warning("Its table and figures were not written. %s", error)
        return []
    return [str(folder / file) for file in files]
