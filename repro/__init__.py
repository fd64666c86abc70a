"""Checking, regenerating and timing what the project publishes. Each imports its own work when called."""

import secrets
from collections.abc import Sequence
from typing import Any

from truepatch.api.arguments import OF_A_RECORD, names_in, verb
from truepatch.base.errors import TruepatchError
from truepatch.base.user_files import PathOrName, user_path
from truepatch.tasks.experiment import MAX_SEED, require_seed

__all__ = ["bench", "check", "replay", "review", "suite"]


@verb()
def check(
    *, recompute: bool = False, model: str | Sequence[str] | None = None, seed: int = 0, device: str = "cpu"
) -> list[dict[str, Any]]:
    """Check the hashes of the committed data, and score every record again.

    Returns {"path", "valid", "error"} for each file.

    Args:
        recompute: Also measure a sample of each oracle again, on its model.
        model: Only these models' oracles are measured again, as in gpt2,pythia-70m.
        seed: Draws that sample.

    Example:
        assert all(report["valid"] for report in truepatch.repro.check())
    """
    from truepatch.repro.committed.rescore import check_committed

    require_seed(seed)
    if model is not None and not recompute:
        raise TruepatchError("--model chooses what to measure again. Add --recompute, or leave it out.")
    return check_committed(
        seed if recompute else None, device, None if model is None else names_in(model, "models", "gpt2")
    )


@verb()
def suite(
    file: PathOrName | None = None,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    device: str = "cpu",
    out: PathOrName = "results",
) -> list[dict[str, Any]]:
    """Make the oracles and records of models × tasks × methods × seeds. Resumes.

    Returns the records. With neither `workers` nor `scheduler`, the work is done in this process.

    Args:
        file: A TOML file; by default, all that is committed.
        workers: Run in this many processes.
        scheduler: Run on the Dask cluster at this address. In Python, also a cluster, which brings its TLS.

    Example:
        records = truepatch.repro.suite("suite.toml", workers=4)
    """
    if file is not None:
        from truepatch.repro.suites.scheduling import run_suite

        return run_suite(user_path(file), workers, scheduler, device, out)
    if workers is not None or scheduler is not None:
        raise TruepatchError("--workers and --scheduler run a suite's TOML file. Give one.")
    from truepatch.repro.committed.regeneration import regenerate

    return regenerate(device, out)


@verb(OF_A_RECORD)
def replay(
    record: PathOrName,
    *,
    model: str | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
) -> dict[str, Any]:
    """Swap a record's stored directions again, and compare the numbers.

    Args:
        record: A record whose .npz has directions.

    Example:
        assert truepatch.repro.replay("das-0123456789.json")["agrees"]
    """
    from truepatch.repro.replay_directions import replay_directions

    return replay_directions(user_path(record), model, device, user_path(out))


@verb()
def review(
    folder: PathOrName,
    *,
    run: bool = False,
    seed: int | None = None,
    markdown: bool = False,
    device: str = "cpu",
) -> dict[str, Any]:
    """Check a submission without running it, and compare it with the leaders.

    Returns {"method", "path", "records", "comparisons", "text", "reruns", "trials", "seed", "agrees"}. The
    last four are None unless it is run.

    Args:
        folder: A folder that `submit` made.
        run: Also run its method again, and on twins and a new planted model. That runs its code, so read the
            code first.
        seed: Chooses the twins and the planted model; by default a new one each time.
        markdown: Give the comparison as Markdown.

    Example:
        print(truepatch.repro.review("records/submissions/mine")["text"])
    """
    from truepatch.repro.review_submission import review_submission

    require_seed(seed := secrets.randbelow(MAX_SEED) if seed is None else seed)
    return review_submission(user_path(folder), run, markdown, device, seed)


@verb()
def bench(
    task: PathOrName | None = None,
    *,
    model: str | None = None,
    quick: bool = False,
    only: str | None = None,
    device: str = "cpu",
) -> dict[str, Any]:
    """Time sweeps, circuits, masks and DAS, beside TransformerLens and the machine's peak.

    The results for all but heads are under their own keys.

    Args:
        task: By default 32 built-in IOI pairs, and agr_sv_num_pp for das.
        model: By default gpt2, and pythia-70m for das and the cores. For qwen it gives only the tokenizer.
        quick: Take fewer pairs, edges and steps, measure no memory, and skip qwen and screening.
        only: With commas: heads, node-circuits, edge-circuits, node-mask, edge-mask, edges, node-screening,
            screening, qwen, node-cores, edge-cores or das. Given a task or a model, the default is heads.

    Example:
        print(truepatch.repro.bench(only="heads", quick=True)["speedup"])
    """
    from truepatch.repro.benchmarks.works import run_benchmarks

    names = names_in(only, "benchmarks", "heads") if only else ["heads"] if task or model else []
    results = run_benchmarks(names, None if task is None else str(task), model, device, quick)
    return dict(results.pop("heads", {})) | results
