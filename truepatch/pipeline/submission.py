"""A submission: a folder with a method's source, its records, and a manifest of their hashes."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from truepatch.base.errors import NewerFormatError, TruepatchError, name_some, quote, shorten
from truepatch.base.storage import (
    LOCK,
    file_sha256,
    locked,
    require_writable,
    sha256,
    write_atomically,
)
from truepatch.base.user_files import read_text
from truepatch.base.version import BENCHMARK_VERSION
from truepatch.compare.naming import record_title
from truepatch.compare.rows import grouped
from truepatch.methods.harness.discovery import Source, built_ins, source_hash
from truepatch.methods.harness.imports import Neighbours, imported_names
from truepatch.oracle import store as oracle_store
from truepatch.records.benchmarks import benchmark_on
from truepatch.records.documents import Format
from truepatch.records.measurement import measurement_of
from truepatch.records.publishing import published, published_parameters
from truepatch.records.store import (
    find_records,
    pack_record,
    read_arrays,
    record_name,
    run_key,
    table_of_record,
)
from truepatch.records.tracks import TRACKS
from truepatch.records.types import CONTROL, REFERENCE, Record, Sha256, Signed
from truepatch.records.upgrade import side_files
from truepatch.tasks.catalog import CORE

SUBMISSIONS = Path("records/submissions")
MOST_BYTES = 20 * 2**20

_CORE_MODEL = "gpt2"
_MANIFEST, _METHOD, _RECORDS = "submission.json", "method", "records"
_AGAIN = "Make it again with `truepatch submit`."


class Manifest(Signed):
    """`file` is the method's, in method/. `files` has the SHA-256 of every other file, by its path."""

    submission_version: Literal[1, 2]
    file: Annotated[str, Meta(pattern=r"^[^/\\]+\.py$")]
    files: dict[str, Sha256]


MANIFESTS = Format("submission_version", 2, Manifest)


@dataclass(frozen=True)
class Submission:
    source: Source
    records: Sequence[Record]
    version: int


def committed_oracle(record: Record) -> oracle_store.Oracle | None:
    """Return the oracle that the record was scored against, if that is committed."""
    folder = oracle_store.COMMITTED / table_of_record(record)
    if not (folder / oracle_store.MANIFEST).is_file():
        return None
    oracle = _loaded(folder)
    names = record_title(record), record["model"], record["oracle"]["sha256"]
    return (
        oracle if names == (record_title(oracle.manifest), oracle.manifest["model"], oracle.sha256) else None
    )


_loaded = cache(oracle_store.load_oracle)


def required_cells(track: str, version: int) -> list[tuple[str, str]]:
    """Return the models and tasks that a submission of that version covers: any benchmark's cells."""
    if version > 1 and (benchmark := benchmark_on(track)):
        return [(cell.model, cell.task) for cell in benchmark.cells]
    return [
        (_CORE_MODEL, task) for task in CORE if (oracle_store.COMMITTED / _CORE_MODEL / task / track).is_dir()
    ]


def require_acceptable(records: Sequence[Record], version: int = MANIFESTS.version) -> None:
    """Require of each setting measured results, with the same seeds, on the cells that its track asks for."""
    for record in records:
        if problem := _problem_of(record, version):
            raise TruepatchError(f"{record['path']}: {problem}")
    settings = grouped(records, lambda r: (r["track"], run_key(r)._replace(seed=0, oracle="").digest))
    for (track, _), of_setting in settings.items():
        cells, first = required_cells(track, version), of_setting[0]
        done = {(r["model"]["name"], r["task"]["name"], r["seed"]) for r in of_setting}
        seeds = sorted({seed for *cell, seed in done if tuple(cell) in cells} or {first["seed"]})
        if not (missing := [(*cell, seed) for cell in cells for seed in seeds if (*cell, seed) not in done]):
            continue
        (model, task, seed), parameters = missing[0], first["method"]["parameters"]
        flags = "".join(f" --param {shorten(f'{key}={value}')}" for key, value in parameters.items())
        if version > 1 and (benchmark := benchmark_on(track)):
            what, remedy = (
                f"the cells of {benchmark.name}",
                f"Evaluate the method with --seeds {seeds[-1] + 1}",
            )
        else:
            what, remedy = "the core tasks", f"Run the method with --task core --seed {seed}"
        raise TruepatchError(
            f"The records do not cover {what} with the same seeds. They lack {len(missing)} runs, such as "
            f"{task} on {model} with seed {seed}. {remedy} --track {track}{flags}, or remove the records of "
            "that setting."
        )


def _problem_of(record: Record, version: int) -> str | None:
    name, measurement = record["method"]["name"], measurement_of(record)
    taken = {entry.name for entry in built_ins()}
    is_measured = measurement.scores and measurement.scores["source"] == "measured"
    problems = {
        "its scores were handed in. Only a method that truepatch has run is accepted.": (
            record["origin"] != "harness"
        ),
        "it has no result. Remove it.": record["status"] != "ok",
        "its oracle is not one that is committed now. Run the method again.": (
            record["benchmark_version"] != BENCHMARK_VERSION or not committed_oracle(record)
        ),
        f"{quote(name)} is a built-in method's name. Rename yours, and run it again.": (
            name.casefold() in taken or record["method"]["version"]
        ),
        "only the benchmark has controls and references. Give the method another family.": (
            record["method"]["family"] in (CONTROL, REFERENCE)
        ),
        "it has no measured circuit scores. Claim every site, and run `truepatch verify` on it.": (
            TRACKS[record["track"]].has_circuits and not is_measured
        ),
        "its worst case has not been measured. Run the method again.": (
            version > 1 and is_measured and not measurement.has_worst_case
        ),
    }
    return next((problem for problem, holds in problems.items() if holds), None)


def has_private_parameters(record: Record) -> bool:
    """Say whether a parameter holds an absolute path. With it hidden, nobody could repeat the run."""
    return published_parameters(record["method"]["parameters"]) != record["method"]["parameters"]


def write_submission(folder: Path, source: Source, records: Sequence[Record], force: bool) -> None:
    """Make the folder whole or not at all. Only what an earlier `submit` wrote there is ever replaced."""
    if any(path.resolve().is_relative_to(folder.resolve()) for path in (source.path, records[0]["path"])):
        raise TruepatchError(f"{folder}: holds the files that are to be packed. Choose another --output.")
    if source.path.suffix != ".py":
        raise TruepatchError(f"{source.path}: a submitted method's file must end in .py. Rename it.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise TruepatchError(f"{folder}: would be replaced while you are in it. Choose another --output.")
    files = {f"{_METHOD}/{name}": text.encode() for name, text in source.files.items()}
    for record in records:
        files |= _pack_record(record)
    if (size := sum(map(len, files.values()))) > MOST_BYTES:
        raise TruepatchError(_too_large(folder, size))
    require_writable(folder.parent)
    with _staged(folder.resolve()) as fresh:
        _require_replaceable(folder, force)
        for name, content in files.items():
            write_atomically(fresh / name, content)
        hashes = {name: sha256(files[name]) for name in sorted(files)}
        MANIFESTS.write({"file": source.path.name, "files": hashes}, fresh / _MANIFEST)


def _pack_record(record: Record) -> dict[str, bytes]:
    """Return a record's files by their names in a submission, with no path or error's message in them."""
    target = _RECORDS / table_of_record(record) / record_name(record)
    files = pack_record(published(record), read_arrays(record))
    return {target.with_suffix(suffix).as_posix(): content for suffix, content in files.items()}


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Yield a place to write to, which then becomes `folder`. What a killed run left is put right first."""
    stage = folder.with_name(f".{folder.name}.submit.tmp")
    fresh, old = stage / "new", stage / "old"

    def put_right() -> None:
        if old.exists() and fresh.exists() and not folder.exists():  # it stopped between the two renames
            old.rename(folder)
        for path in filter(Path.exists, (old, fresh)):
            shutil.rmtree(path)

    try:
        with locked(stage):
            try:
                put_right()
                yield fresh
                if folder.exists():
                    folder.rename(old)
                fresh.rename(folder)
            finally:
                put_right()
    finally:
        with suppress(OSError):  # another process may have begun to use it
            (stage / LOCK).unlink(missing_ok=True)
            stage.rmdir()


def _require_replaceable(folder: Path, force: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not _files_in(folder)):
        return
    if not (folder / _MANIFEST).is_file():
        raise TruepatchError(f"{folder}: exists. Choose another --output.")
    try:
        listed = MANIFESTS.read(folder / _MANIFEST)["files"]
    except NewerFormatError:
        raise
    except TruepatchError as error:
        raise TruepatchError(
            f"{folder}: its {_MANIFEST} is damaged or not truepatch's, so its files may be your own. Move "
            "the folder, or choose another --output."
        ) from error
    if others := [
        name
        for name, path in _files_in(folder).items()
        if name != _MANIFEST and not (name in listed and path.is_file() and file_sha256(path) == listed[name])
    ]:
        raise TruepatchError(
            f"{folder}: holds {name_some(others)}, which `submit` did not write, or which changed since. "
            "Move what is yours, or choose another --output."
        )
    if not force:
        raise TruepatchError(f"{folder}: exists. Replace it with --force.")


def _files_in(folder: Path) -> dict[str, Path]:
    """Return its files and links, by their paths from it."""
    return {
        path.relative_to(folder).as_posix(): path
        for path in sorted(folder.rglob("*"))
        if (path.is_symlink() or not path.is_dir()) and path.name != ".DS_Store"
    }


def read_submission(folder: Path) -> Submission:
    """Read and check a submission. Nothing in it is imported or run."""
    if not (folder / _MANIFEST).is_file():
        raise TruepatchError(f"{folder}: has no {_MANIFEST}. Give a folder that `truepatch submit` made.")
    paths = _files_in(folder).values()
    if link := next((path for path in paths if path.is_symlink() or not path.is_file()), None):
        raise TruepatchError(f"{link}: is a link or a device, and a submission has only files. {_AGAIN}")
    if (size := sum(path.stat().st_size for path in paths)) > MOST_BYTES:
        raise TruepatchError(_too_large(folder, size))
    manifest = MANIFESTS.read(folder / _MANIFEST)
    found = {path.relative_to(folder).as_posix(): file_sha256(path) for path in paths}
    del found[_MANIFEST]
    for name in sorted(found.keys() | manifest["files"].keys()):
        if found.get(name) != manifest["files"].get(name):
            state = (
                "missing" if name not in found else "edited" if name in manifest["files"] else "not listed"
            )
            raise TruepatchError(f"{folder}: {shorten(name, 120)} is {state}. {_AGAIN}")
    source = _read_packed_source(folder / _METHOD / manifest["file"])
    records = [*find_records(folder / _RECORDS)]
    expected = {folder / _MANIFEST, *(folder / _METHOD / name for name in source.files)} | {
        path
        for record in records
        for path in (record["path"], record["path"].with_suffix(".npz"), *side_files(record))
    }
    if other := next((path for path in paths if path not in expected), None):
        raise TruepatchError(f"{other}: is neither the method's source nor a record. {_AGAIN}")
    made_by = source.sha256
    if records and manifest["submission_version"] == 1 and _imports_parts(source):
        # Its hash covers that release's `methods/parts`, so the records can only be held to each other.
        made_by = records[0]["method"]["source_sha256"]
    for record in records:
        if record["method"]["source_sha256"] != made_by:
            raise TruepatchError(
                f"{record['path']}: was made by other code than {source.path.name} and what it imports. Run "
                "the method again, and submit that."
            )
    if len({record["method"]["name"] for record in records}) != 1:
        raise TruepatchError(f"{folder}: does not hold the records of exactly one method. {_AGAIN}")
    if len({run_key(record).digest for record in records}) < len(records):
        raise TruepatchError(f"{folder}: has two records of one run. {_AGAIN}")
    require_acceptable(records, manifest["submission_version"])
    return Submission(source, records, manifest["submission_version"])


def _imports_parts(source: Source) -> bool:
    names = imported_names(source.files[source.path.name])
    return any(name.startswith("truepatch.methods.parts.") for name in names)


def _read_packed_source(path: Path) -> Source:
    """Read all of the source that was packed. What an import would find depends on what is installed here."""
    source, folder = read_text(path), path.parent
    # A module comes before a folder of its name, as when the hash was made.
    paths = sorted(filter(Path.is_file, folder.rglob("*.py")), key=lambda file: (file.parent != folder, file))
    files = {file.relative_to(folder).as_posix(): read_text(file) for file in paths}
    try:
        imported = {name.partition(".")[0] for text in files.values() for name in imported_names(text)}
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:  # the last two, of deep nesting
        raise TruepatchError(f"{folder}: holds a file that is not Python. {_AGAIN}") from error
    packed, neighbours = {path.name: source}, Neighbours()
    for name, text in files.items():
        if (module := name.partition("/")[0].removesuffix(".py")) in imported:
            packed[name] = text
            neighbours.setdefault(module, []).append(text)
    return Source(path, packed, source_hash(source, neighbours))


def _too_large(folder: Path, size: int) -> str:
    return f"{folder}: has {size / 2**20:.0f} MiB, and the limit is {MOST_BYTES >> 20}. Submit fewer records."
