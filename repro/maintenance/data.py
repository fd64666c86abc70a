"""Bringing a checkout's committed data up to date. `make data` runs this module."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from truepatch.api.plant import plant
from truepatch.api.robustness import robustness
from truepatch.base.storage import Json, json_bytes, write_atomically
from truepatch.oracle import store as oracle_store
from truepatch.oracle.claims.directions import Swaps
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.core.models import PLANTED
from truepatch.oracle.scoring.estimates import score_claims, score_swaps
from truepatch.pipeline.robustness import FILE_NAME, MEASURED, read_measured
from truepatch.records import planted
from truepatch.records import store as record_store
from truepatch.records.documents import TRIALS, json_files
from truepatch.records.store import read_arrays, record_name
from truepatch.records.upgrade import later_scores
from truepatch.records.validation import as_record, as_stored
from truepatch.repro.committed.regeneration import regenerate
from truepatch.repro.committed.rescore import rescore
from truepatch.repro.maintenance.rewrite import rewrite_records

_WORK = Path("results/suite")
"""Outside what git tracks, since a record made in a changed checkout names its commit as dirty."""


def update(work: Path) -> None:
    committed = {"oracles": oracle_store.COMMITTED, "records": record_store.COMMITTED}
    for name, (seed, size) in planted.MODELS.items():
        if not PLANTED[name].exists():
            plant(PLANTED[name], seed=seed, size=size)
    add_later_scores(record_store.COMMITTED)
    for name, folder in committed.items():
        shutil.copytree(folder, work / name, dirs_exist_ok=True)
    # The trials are named by their lens, so just looking for them would fit it, which is slow.
    records = regenerate("cpu", work, with_trials=not any(TRIALS.among(json_files(work / "records"))))
    for name, folder in committed.items():
        shutil.copytree(work / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    drop_all_but(records, record_store.COMMITTED)
    rewrite_records(record_store.COMMITTED)
    robustness(out=work / "orders")
    if (measured := work / "orders" / FILE_NAME).exists():
        known = read_measured(record_store.COMMITTED)
        MEASURED.write(
            {"results": known | read_measured(measured.parent)}, record_store.COMMITTED / FILE_NAME
        )
    shutil.rmtree(work)


def add_later_scores(folder: Path) -> None:
    """Give each record the site and swap scores that are newer than it, from its stored claims and swaps."""
    for record in record_store.find_records(folder):
        if not later_scores(record["scores"]) and not later_scores(record["swaps"]):
            continue
        path = record["path"]
        oracle = oracle_store.load_oracle(oracle_store.COMMITTED / path.parent.relative_to(folder))
        rescore(path, oracle)  # so that no score that it has can change
        swaps = Swaps.stored(record["swaps"], read_arrays(record)) if record["swaps"] else None
        if later_scores(record["scores"]):
            _copy_later_scores(score_claims(read_recorded(record).claims, oracle, swaps), record["scores"])
        if swaps and later_scores(record["swaps"]):
            _copy_later_scores(score_swaps(swaps, oracle), record["swaps"])
        write_atomically(path, json_bytes(as_stored(record)))


def _copy_later_scores(fresh: Any, stored: Any) -> None:
    """Leave the other scores as they are, since older records round their replicates otherwise."""
    for name in later_scores(stored):
        stored[name] = fresh[name]
        del stored["reasons"][name]
        key = "replicates" if fresh[name] else "reasons"
        stored[key][name] = fresh[key][name]


def drop_all_but(records: Iterable[Json], folder: Path) -> None:
    """Remove the folder's other records. The coordinate swaps' trials stay."""
    kept = {record_name(as_record(record, Path())) for record in records}
    for record in [*record_store.find_records(folder)]:
        if record["path"].name not in kept:
            record["path"].unlink()
            record["path"].with_suffix(".npz").unlink(missing_ok=True)


if __name__ == "__main__":
    update(_WORK)
