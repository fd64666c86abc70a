"""Which oracles and records are committed, and making them. A method names the suites that it is in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from truepatch.api.coordinate_swaps import run_coordinate_benchmark
from truepatch.api.record_file import open_record
from truepatch.api.verify import VERIFIED_PAIRS, verify_record
from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import Json
from truepatch.base.user_files import PathOrName
from truepatch.methods.harness.definition import Method
from truepatch.methods.harness.discovery import MethodFile, built_in_methods
from truepatch.pipeline.circuit_pipeline import build_circuit_oracle
from truepatch.pipeline.circuit_scorer import CircuitScorer
from truepatch.pipeline.stages import run_method, score_oracle, score_reference
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import EDGES, NEURONS, NODES, RESIDUAL, Track
from truepatch.records.types import REFERENCE, Parameter
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.task import Task

_FAMILIES = ("agr_sv_num_pp", "npi_any_subj-relc", "garden_npz_v-trans", "gss_subord", "filler_gap_subj")
"""One task of each of CausalGym's families. All 29 would not fit in the wheel with edges or directions."""
_LARGER = {"gpt2-medium": ["ioi"], "pythia-410m": ["agr_sv_num_pp"], "smollm2-360m-instruct": ["capital"]}
_SCREENED, _TOLERANCE = {"gpt2": ["ioi-abc", "capital"]}, 1e-4


@dataclass(frozen=True)
class CommittedSuite:
    track: Track
    tasks: Mapping[str, Sequence[str]]
    """By model. A group stands for its tasks."""
    seeds: Sequence[int] = (0,)
    from_oracle: bool = False
    """The method would repeat the oracle's own computation, so its claim is taken from there."""
    tolerance: float | None = None
    """Of the oracles' screen. By default the track's."""


SUITES = {
    "nodes": CommittedSuite(NODES, {"gpt2": ["ioi", "capital"], "pythia-70m": _FAMILIES}),
    "nodes-everywhere": CommittedSuite(
        NODES,
        {
            "gpt2": ["core", "agr_sv_num_pp"],
            "distilgpt2": ["agr_sv_num_pp"],
            "pythia-70m": ["causalgym"],
            "pythia-160m": ["agr_sv_num_pp"],
        },
    ),
    # Wherever there is a circuit oracle.
    "circuit-nodes": CommittedSuite(NODES, {"gpt2": ["core", "agr_sv_num_pp"], "pythia-70m": _FAMILIES}),
    # For the controls, methods of under ten passes a pair, integrated gradients, and the best by circuit F.
    "larger-nodes": CommittedSuite(NODES, _LARGER),
    "larger-nodes-oracle": CommittedSuite(NODES, _LARGER, from_oracle=True),
    "nodes-ioi": CommittedSuite(NODES, {"gpt2": ["ioi", "ioi-abc"]}),
    "nodes-seeds": CommittedSuite(NODES, {"pythia-70m": ["agr_sv_num_pp"]}, seeds=(1, 2)),
    "ioi-seeds": CommittedSuite(NODES, {"gpt2": ["ioi"]}, seeds=(1, 2)),
    "residual-seeds": CommittedSuite(RESIDUAL, {"pythia-70m": ["agr_sv_num_pp"]}, seeds=(0, 1, 2)),
    "edges": CommittedSuite(EDGES, {"gpt2": ["ioi"], "pythia-70m": _FAMILIES}),
    "edges-gpt2": CommittedSuite(EDGES, {"gpt2": ["ioi"]}),
    "edges-gpt2-oracle": CommittedSuite(EDGES, {"gpt2": ["ioi"]}, from_oracle=True),
    # For the same kinds of method as the larger models.
    "edges-screened": CommittedSuite(EDGES, _SCREENED, tolerance=_TOLERANCE),
    "edges-screened-oracle": CommittedSuite(EDGES, _SCREENED, from_oracle=True, tolerance=_TOLERANCE),
    "edges-pythia": CommittedSuite(EDGES, {"pythia-70m": _FAMILIES}),
    "residual-gpt2": CommittedSuite(RESIDUAL, {"gpt2": ["ioi", "capital", "agr_sv_num_pp"]}),
    "residual-capital": CommittedSuite(RESIDUAL, {"gpt2": ["capital"]}),
    "causalgym": CommittedSuite(RESIDUAL, {"pythia-70m": ["causalgym"]}),
    "neurons": CommittedSuite(NEURONS, {"gpt2": ["ioi", "agr_sv_num_pp"], "pythia-70m": ["agr_sv_num_pp"]}),
    "causalgym-families": CommittedSuite(RESIDUAL, {"pythia-70m": _FAMILIES}),
}

CIRCUIT_ORACLES = [SUITES[name] for name in ("circuit-nodes", "edges", "larger-nodes", "edges-screened")]


@dataclass(frozen=True)
class Job:
    model: str
    task: Task
    suite: CommittedSuite
    file: MethodFile
    parameters: Mapping[str, Parameter]
    seed: int

    def run(self, workspace: Workspace) -> Json:
        run, tolerance = (workspace, self.file, self.task, self.suite.track), self.suite.tolerance
        if self.suite.from_oracle:
            return score_oracle(*run, tolerance)
        keep = self.model == "gpt2" or self.task.name in _FAMILIES
        return run_method(*run, self.parameters, self.seed, False, keep_directions=keep, tolerance=tolerance)


def jobs() -> list[Job]:
    """One for each record. Those of one oracle are adjacent."""
    catalog, found = Catalog(), {}
    for file in built_in_methods():
        for suite, parameters in _runs(file.method):
            tasks = [
                (model, task)
                for model in suite.tasks
                for name in suite.tasks[model]
                for task in catalog.find(name)
            ]
            for (model, task), seed in product(tasks, suite.seeds):
                key = (model, task.name, suite.track.name, file.method.name, str(parameters), seed)
                found[key] = Job(model, task, suite, file, parameters, seed)
    return [found[key] for key in sorted(found)]


def _runs(method: Method) -> Iterator[tuple[CommittedSuite, dict[str, Parameter]]]:
    for membership in method.suites:
        name, sweep = (membership, {}) if isinstance(membership, str) else membership
        if name not in SUITES or SUITES[name].track.name not in method.tracks:
            fitting = ", ".join(key for key, suite in SUITES.items() if suite.track.name in method.tracks)
            raise TruepatchError(f"{method.name} cannot be in {quote(name)}. Choose a suite from: {fitting}.")
        for values in product(*sweep.values()):
            yield SUITES[name], method.parameters(dict(zip(sweep, values, strict=True)))


def regenerate(device: str, out: PathOrName, with_trials: bool = True) -> list[Json]:
    workspace = cache(lambda model: Workspace(model, None, out, device, committed=False))
    if with_trials:
        run_coordinate_benchmark(workspace("gpt2"), "", 0, False)
    records = [job.run(workspace(job.model)) for job in jobs()]
    for record in filter(is_verified, records):
        verify_record(open_record(record, out), workspace("gpt2"), VERIFIED_PAIRS, False)
    for model, task, track in circuit_oracles():
        records.append(_with_circuit_oracle(workspace(model), task, track))
    return records


def circuit_oracles() -> list[tuple[str, Task, Track]]:
    catalog = Catalog()
    return [
        (model, task, suite.track)
        for suite in CIRCUIT_ORACLES
        for model, names in suite.tasks.items()
        for name in names
        for task in catalog.find(name)
    ]


def _with_circuit_oracle(workspace: Workspace, task: Task, track: Track) -> Json:
    """Build the circuit oracle if it is missing, and return its reference record."""
    oracle = workspace.stored_oracle(task, track)
    build_circuit_oracle(workspace, task, oracle, force=False)
    scorer = CircuitScorer(workspace, oracle, task)
    assert scorer.best_known is not None
    return score_reference(workspace, task, oracle, scorer.best_known.arrays["scores"], force=False)


def is_verified(record: Mapping[str, Any]) -> bool:
    return bool(
        record["model"]["name"] == "gpt2"
        and record["track"] != NEURONS.name
        and record["status"] == "ok"
        and record["method"]["family"] != REFERENCE
    )
