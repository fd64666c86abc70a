"""The commands that look at a task's pairs and patch them."""

from collections.abc import Iterator, Sequence

from truepatch.api.display import largest
from truepatch.api.patch import check, oracle, patch, path_patch
from truepatch.base.errors import name_some, printable
from truepatch.base.storage import Json
from truepatch.cli.command import command, listing
from truepatch.compare.naming import record_title, title_of


@command(check, "task")
def checks(results: Sequence[Json]) -> str:
    return "\n\n".join("\n".join([*map(_pair, result["pairs"]), *_summary(result)]) for result in results)


def _pair(pair: Json) -> str:
    """Show a pair's two prompts, with each token above its partner."""
    clean, corrupt = ([repr(token)[1:-1] for token in pair[f"{run}_tokens"]] for run in ("clean", "corrupt"))
    columns, done = list[tuple[str, str]](), (0, 0)
    for here, there in [*pair["alignment"], (len(clean), len(corrupt))]:
        columns += [(token, "") for token in clean[done[0] : here]]
        columns += [("", token) for token in corrupt[done[1] : there]]
        columns += zip(clean[here : here + 1], corrupt[there : there + 1], strict=True)
        done = here + 1, there + 1
    first = "|".join(own.ljust(len(other), " " if own else "·") for own, other in columns)
    second = "|".join(own.ljust(len(other), " " if own else "·") for other, own in columns)
    answers, distractors = (
        name_some(list(map(repr, pair[f"{key}_tokens"])), 4) for key in ("answer", "distractor")
    )
    return (
        f"{printable(pair['origin'] or 'pair')}: {answers} against {distractors}\n"
        f"  clean   {pair['clean']:+6.2f} |{first}|\n  corrupt {pair['corrupt']:+6.2f} |{second}|\n"
    )


def _summary(result: Json) -> Iterator[str]:
    oracle = result["oracle"]
    yield f"{title_of(result)}: {len(result['pairs'])} pairs"
    yield f"Accuracy: the model prefers the answer on {result['accuracy']:.0%} of the clean prompts."
    yield "Gap: {gap:.2f}, from {clean:.2f} on clean to {corrupt:.2f} on corrupt.".format(**result)
    if oracle["problem"]:
        yield f"No oracle can be built. {oracle['problem']}"
    else:
        seconds = oracle["seconds"]
        time = f"{seconds / 60:.0f} minutes" if seconds > 120 else f"{max(1, seconds):.0f} s"
        pairs = f"{oracle['pairs']['explain']} explain and {oracle['pairs']['heldout']} held-out pairs"
        yield f"Oracle: {oracle['sites']:,} sites on {pairs}, about {time} on this machine."


@command(path_patch)
@command(patch)
def effects(results: Sequence[Json]) -> str:
    return "\n".join(line for result in results for line in _effects(result))


def _effects(result: Json) -> Iterator[str]:
    metric = result.get("experiment", {}).get("metric", "logit-difference").replace("-", " ")
    yield (
        f"{title_of(result)}: {result['pairs']} pairs, {metric} {result['clean']:.3f} on clean and "
        f"{result['corrupt']:.3f} on corrupt"
    )
    yield from _approximations(result)
    rows = largest(result["effects"]) + ([("joint", result["joint"])] if "joint" in result else [])
    intervals = result.get("intervals", {})
    yield listing(
        [{"site": site, "effect": f"{value:+z.4f}{_margin(intervals.get(site))}"} for site, value in rows]
    )


def _approximations(result: Json) -> Iterator[str]:
    if screen := result.get("screen"):
        yield (
            "Screened to within {tolerance:g}, as measured and not proved: {exact_share:.1%} of the "
            "patches were run exactly, and the audit allows for an error of {audit_error:.1e}."
        ).format(**screen)
    if precision := result.get("precision"):
        yield "In {dtype}: a sample of the effects is up to {error:.1e} from float32's.".format(**precision)


def _margin(interval: Sequence[float] | None) -> str:
    return f" ±{(interval[1] - interval[0]) / 2:.4f}" if interval else ""


@command(oracle)
def manifests(results: Sequence[Json]) -> str:
    return "\n".join(line for manifest in results for line in _manifest(manifest))


def _manifest(manifest: Json) -> Iterator[str]:
    task, accuracy, additivity = manifest["task"], manifest["accuracy"], manifest["additivity"]
    gap = manifest["clean"] - manifest["corrupt"]
    has_accuracy = task["filter"] == "none" and accuracy is not None
    kept = f"accuracy {accuracy:.0%}" if has_accuracy else f"{task['dropped']} dropped"
    yield (
        f"{record_title(manifest)}: {len(manifest['sites'])} sites, {task['pairs']['explain']} explain and "
        f"{task['pairs']['heldout']} held-out pairs ({kept}), gap {gap:.2f}"
    ) + ("" if additivity is None else f", additivity {additivity:.2f}")
    yield from _approximations(manifest)
    if summary := manifest.get("circuits"):
        best = zip(summary["best_known"]["sizes"], summary["best_known"]["recovery"], strict=True)
        yield listing([{"best-known size": size, "recovery": f"{recovery:z.2f}"} for size, recovery in best])
