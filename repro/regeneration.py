"""Which oracles and records are committed. A method names the suites that it is in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from os import PathLike

from truepatch.coordinate_benchmark import run_coordinate_benchmark
from truepatch.errors import TruepatchError, quote
from truepatch.methods._definition import Method, Parameter
from truepatch.methods._discovery import MethodFile, built_in_methods
from truepatch.opening import open_record
from truepatch.pipeline import run_method, score_oracle
from truepatch.records.validation import Record
from truepatch.records.verification import VERIFIED_PAIRS
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.task import Task
from truepatch.verification import verify_record
from truepatch.workspace import Workspace

_FAMILIES = ("agr_sv_num_pp", "npi_any_subj-relc", "garden_npz_v-trans", "gss_subord", "filler_gap_subj")
"""One task of each of CausalGym's families. All 29 would not fit in the wheel with edges or directions."""


@dataclass(frozen=True)
class Suite:
    track: str
    tasks: Mapping[str, Sequence[str]]
    """By model. A group stands for its tasks."""
    seeds: Sequence[int] = (0,)
    from_oracle: bool = False
    """The method would repeat the oracle's own computation, so its claim is taken from there."""


SUITES = {
    "nodes": Suite("nodes", {"gpt2": ["ioi", "capital"], "pythia-70m": _FAMILIES}),
    # For methods of under ten passes a pair.
    "nodes-everywhere": Suite(
        "nodes",
        {
            "gpt2": ["core", "agr_sv_num_pp"],
            "distilgpt2": ["agr_sv_num_pp"],
            "pythia-70m": ["causalgym"],
            "pythia-160m": ["agr_sv_num_pp"],
        },
    ),
    "nodes-ioi": Suite("nodes", {"gpt2": ["ioi", "ioi-abc"]}),
    "nodes-seeds": Suite("nodes", {"pythia-70m": ["agr_sv_num_pp"]}, seeds=(1, 2)),
    "edges": Suite("edges", {"gpt2": ["ioi"], "pythia-70m": _FAMILIES}),
    "edges-gpt2": Suite("edges", {"gpt2": ["ioi"]}),
    "edges-gpt2-oracle": Suite("edges", {"gpt2": ["ioi"]}, from_oracle=True),
    "edges-pythia": Suite("edges", {"pythia-70m": _FAMILIES}),
    "residual-gpt2": Suite("residual", {"gpt2": ["ioi", "capital", "agr_sv_num_pp"]}),
    "residual-capital": Suite("residual", {"gpt2": ["capital"]}),
    "causalgym": Suite("residual", {"pythia-70m": ["causalgym"]}),
    "causalgym-families": Suite("residual", {"pythia-70m": _FAMILIES}),
}


@dataclass(frozen=True)
class Job:
    model: str
    task: Task
    suite: Suite
    file: MethodFile
    parameters: Mapping[str, Parameter]
    seed: int

    def run(self, workspace: Workspace) -> Record:
        run = (workspace, self.file, self.task, self.suite.track)
        if self.suite.from_oracle:
            return score_oracle(*run)
        keep = self.model == "gpt2" or self.task.name in _FAMILIES
        return run_method(*run, self.parameters, self.seed, False, keep_directions=keep)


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
                key = (model, task.name, suite.track, file.method.name, str(parameters), seed)
                found[key] = Job(model, task, suite, file, parameters, seed)
    return [found[key] for key in sorted(found)]


def _runs(method: Method) -> Iterator[tuple[Suite, dict[str, Parameter]]]:
    for membership in method.suites:
        name, sweep = (membership, {}) if isinstance(membership, str) else membership
        if name not in SUITES or SUITES[name].track not in method.tracks:
            fitting = ", ".join(key for key, suite in SUITES.items() if suite.track in method.tracks)
            raise TruepatchError(
                f"{method.name} cannot be in the suite {quote(name)}. Choose from: {fitting}."
            )
        for values in product(*sweep.values()):
            yield SUITES[name], method.parameters(dict(zip(sweep, values, strict=True)))


def regenerate(device: str, out: str | PathLike[str], with_trials: bool = True) -> list[Record]:
    workspace = cache(lambda model: Workspace(model, None, out, device, committed=False))
    if with_trials:
        run_coordinate_benchmark(workspace("gpt2"), "", 0, False)
    records = [job.run(workspace(job.model)) for job in jobs()]
    for record in filter(is_verified, records):
        verify_record(open_record(record, out), workspace("gpt2"), VERIFIED_PAIRS, False)
    return records


def is_verified(record: Record) -> bool:
    return bool(record["model"]["name"] == "gpt2" and record["status"] == "ok")
