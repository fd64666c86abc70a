"""The commands that look at a task's pairs and patch them."""

from collections.abc import Iterator, Sequence

from truepatch.api.patch import check, oracle, patch, path_patch
from truepatch.base.errors import name_some, printable
from truepatch.base.storage import Json
from truepatch.cli.command import command
from truepatch.compare.board import record_title, title_of


@command(check, "task")
def checks(results: Sequence[Json]) -> str:
    return "\n\n".join("\n".join([*map(_pair, result["pairs"]), *_summary(result)]) for result in results)


def _pair(pair: Json) -> str:
    """Partners are one above the other."""
    columns, done = list[tuple[str, str]](), (0, 0)
    clean, corrupt = ([repr(token)[1:-1] for token in pair[f"{run}_tokens"]] for run in ("clean", "corrupt"))
    for here, there in pair["alignment"]:
        columns += [(token, "") for token in clean[done[0] : here]] + [
            ("", token) for token in corrupt[done[1] : there]
        ]
        columns.append((clean[here], corrupt[there]))
        done = here + 1, there + 1
    columns += [(token, "") for token in clean[done[0] :]] + [("", token) for token in corrupt[done[1] :]]
    first, second = (
        "|".join(
            column[side].ljust(max(map(len, column)), " " if column[side] else "·") for column in columns
        )
        for side in (0, 1)
    )
    answers, distractors = (
        name_some(list(map(repr, pair[f"{key}_tokens"])), 4) for key in ("answer", "distractor")
    )
    return (
        f"{printable(pair['origin'] or 'pair')}: {answers} against {distractors}\n"
        f"  clean   {pair['clean']:+6.2f} |{first}|\n  corrupt {pair['corrupt']:+6.2f} |{second}|\n"
    )


def _summary(result: Json) -> Iterator[str]:
    oracle, heading = (
        result["oracle"],
        title_of(result),
    )
    yield f"{heading}: {len(result['pairs'])} pairs"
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
    lines = []
    for result in results:
        heading = title_of(result)
        metric, intervals = (
            result.get("experiment", {}).get("metric", "logit-difference"),
            result.get("intervals", {}),
        )
        lines.append(
            f"{heading}: {result['pairs']} pairs, {metric.replace('-', ' ')} "
            f"{result['clean']:.3f} on clean and {result['corrupt']:.3f} on corrupt"
        )
        lines += _approximations(result)
        ranked = sorted(result["effects"].items(), key=lambda item: -abs(item[1]))
        joint = [("joint", result["joint"])] if "joint" in result else []
        width = max(12, *(len(site) + 1 for site in result["effects"]))
        lines += [
            f"{site:<{width}}{effect:+z.4f}{_margin(intervals.get(site))}" for site, effect in ranked + joint
        ]
    return "\n".join(lines)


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
    def line(manifest: Json) -> str:
        task = manifest["task"]
        has_accuracy = task["filter"] == "none" and manifest["accuracy"] is not None
        kept = f"accuracy {manifest['accuracy']:.0%}" if has_accuracy else f"{task['dropped']} dropped"
        return (
            f"{record_title(manifest)}: {len(manifest['sites'])} sites, "
            f"{task['pairs']['explain']} explain and {task['pairs']['heldout']} held-out pairs "
            f"({kept}), "
            f"gap {manifest['clean'] - manifest['corrupt']:.2f}"
        ) + ("" if manifest["additivity"] is None else f", additivity {manifest['additivity']:.2f}")

    return "\n".join(
        text
        for manifest in results
        for text in (line(manifest), *_approximations(manifest), *_circuits(manifest))
    )


def _circuits(manifest: Json) -> Iterator[str]:
    if summary := manifest.get("circuits"):
        best = summary["best_known"]
        yield "best-known size " + "".join(f"{size:>7}" for size in best["sizes"])
        yield "recovery        " + "".join(f"{recovery:>z7.2f}" for recovery in best["recovery"])
