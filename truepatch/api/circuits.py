"""The verbs that find a circuit for one prompt, and compare circuits by their heads."""

from statistics import fmean
from typing import Any

from truepatch.api.arguments import verb
from truepatch.api.record_file import RecordOrPath, names_of, open_record
from truepatch.api.selection import record_folders
from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import Json, require_free, write_unless_different
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.index import RecordIndex
from truepatch.compare.naming import heading_of
from truepatch.oracle.claims.recorded import Recorded, read_recorded, require_claim
from truepatch.oracle.core.models import ModelOrName
from truepatch.oracle.scoring.heads import Heads, alignment, overlap_with
from truepatch.oracle.scoring.site_scores import named_sites
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import TRACKS
from truepatch.tasks.builtin.ioi import CIRCUIT_MODEL, ROLES
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.readers.pairs_file import checked_pair, corrupted


@verb()
def analyze(
    prompt: str,
    correct: str,
    incorrect: str,
    *,
    corrupt: str | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName = "gpt2",
    revision: str | None = None,
    device: str = "cpu",
    html: PathOrName | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Find the circuit behind one prompt.

    Returns its minimum faithful circuit, with each head's estimate and exact effect.

    Args:
        prompt: The text that the model continues.
        correct: The right next word.
        incorrect: A wrong one.
        corrupt: A similar prompt that favours the wrong word; by default one is made.
        verbatim: Take the text exactly as written, and add no space before a word.

    Example:
        truepatch.analyze("When Mary and John went out, John gave a drink to", " Mary", " John")["circuit"]
    """
    fields = {
        "clean": prompt,
        "corrupt": prompt if corrupt is None else corrupt,
        "answer": correct,
        "distractor": incorrect,
    }
    pair = checked_pair(fields, "analyze", verbatim)
    if corrupt is None:
        pair = checked_pair(fields | {"corrupt": corrupted(prompt, correct, incorrect)}, "analyze", verbatim)
    if html is not None:
        require_free(user_path(html), force)
    loaded = Workspace(model, revision, "", device).model
    from truepatch.api.analysis import Analysis

    analysis = Analysis(loaded, loaded.tokenizer.with_bos(not no_bos).tokenize_all([pair])[0])
    if html is not None:
        write_unless_different(user_path(html), analysis.page().encode(errors="backslashreplace"), force)
    return analysis.summary() | {"corrupt_was_made": corrupt is None}


@verb()
def align(
    first: RecordOrPath, second: RecordOrPath, *, top: int | None = None, out: PathOrName = "results"
) -> dict[str, Any]:
    """Compare the depths of two records' top heads, across models.

    Args:
        first: A record's JSON file. In Python, also what `run` or `score` returned.
        second: Another.
        top: How many heads; by default as many as the smaller circuit has.

    Example:
        small, large = (truepatch.run("acdc", "agr_sv_num_pp", model=name) for name in ("distilgpt2", "gpt2"))
        print(truepatch.align(small, large)["alignment"])
    """
    both, described = [], []
    for opened in (open_record(record, out) for record in (first, second)):
        require_claim(opened)
        values = read_recorded(opened)
        heads = Heads.of(values, values.claims[0].scores, values.named[0])
        if not heads.sites or heads.importance is None:
            raise TruepatchError(
                f"{opened['path']}: ranks no heads. Give a record with scores, of nodes or edges."
            )
        both.append(heads)
        described.append(names_of(opened))
    size = min(int(heads.named.sum()) for heads in both) if top is None else top
    if not 0 < size <= (most := min(len(heads.sites) for heads in both)):
        raise TruepatchError(f"Cannot match {size} heads. Choose a --top from 1 to {most}.")
    return {"records": described, **alignment(both, size)}


@verb()
def overlap(*folders: PathOrName, task: str = "ioi", out: PathOrName = "results") -> list[Json]:
    """Compare each method with the published IOI circuit.

    For each oracle of nodes or edges, returns each method's precision, recall and ROC AUC. Seeds and draws
    are averaged.

    Args:
        task: The name of an IOI task.

    Example:
        methods = truepatch.overlap(task="ioi-abc")[0]["methods"]
    """
    every = RecordIndex(record_folders(folders, out)).entries(
        [Catalog().name_of(task) or task], CIRCUIT_MODEL
    )
    entries = [
        entry for entry in every if entry.row["status"] == "ok" and "heads" in TRACKS[entry.row["track"]].uses
    ]
    if not entries:
        raise TruepatchError(
            f"No record of {CIRCUIT_MODEL} on {quote(task)} has heads. Check --task and --out."
        )
    results: dict[str, dict[str, Any]] = {}
    for entry in entries:
        row, by_seed = entry.row, [read_recorded(record) for record in entry.records]
        draws = [
            overlap_with(Heads.of(values, claim.scores, named), ROLES)
            for values in by_seed
            for claim, named in zip(values.claims, values.named, strict=True)
        ]
        if row["oracle"] not in results:
            heading = heading_of(row)
            results[row["oracle"]] = heading | _verdict(by_seed[0]) | {"methods": []}
        means = {key: fmean(draw[key] for draw in draws) for key in draws[0]}
        results[row["oracle"]]["methods"].append({"method": row["label"], **means})
    return list(results.values())


def _verdict(values: Recorded) -> dict[str, list[str]]:
    """The oracle's heads are the fewest that hold 90% of all heads' effects."""
    heads = Heads.of(values, values.effects, values.named[0])
    assert heads.importance is not None
    found = heads.names(named_sites(heads.importance, heads.importance))
    return {
        "confirmed": [head for head in ROLES if head in found],
        "unconfirmed": [head for head in ROLES if head not in found],
        "added": [head for head in found if head not in ROLES],
    }
