"""A folder of scores that were computed elsewhere, with a file for each cell of a benchmark."""

import re
from collections import defaultdict
from pathlib import Path

from truepatch.base.errors import TruepatchError, name_some
from truepatch.records.benchmarks import Benchmark, BenchmarkCell

_LEVELS = ("*", "*/*", "*/*/*")


def find_scores_files(folder: Path, benchmark: Benchmark) -> dict[BenchmarkCell, Path]:
    """Return each cell's file: TASK, MODEL/TASK or MODEL/TASK/TRACK, with any ending.

    Letter case does not count, nor which mark is between the words.
    """
    by_name = defaultdict(list)
    for path in sorted(path for level in _LEVELS for path in folder.glob(level) if path.is_file()):
        relative = path.relative_to(folder)
        if not any(part.startswith(".") for part in relative.parts):
            by_name[_words(str(relative.with_suffix("")))].append(path)

    def files_of(cell: BenchmarkCell) -> list[Path]:
        stems = [cell.task, f"{cell.model} {cell.task}"]
        names = [*stems, *(f"{stem} {benchmark.track}" for stem in stems)]
        return [path for name in names for path in by_name[_words(name)]]

    found = {cell: files_of(cell) for cell in benchmark.cells}
    if missing := [f"{cell.model}/{cell.task}.json" for cell, paths in found.items() if not paths]:
        raise TruepatchError(
            f"{folder}: has no scores for {len(missing)} of the {len(found)} cells of {benchmark.name}. Add "
            f"{name_some(missing)}, in any format that `score` reads. `truepatch pairs --benchmark "
            f"{benchmark.name}` writes their prompts."
        )
    for cell, (first, *others) in found.items():
        if others:
            raise TruepatchError(
                f"{first} and {others[0]} could both be the scores of {cell.task}. Move one."
            )
    return {cell: path for cell, (path,) in found.items()}


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", name.casefold()))
