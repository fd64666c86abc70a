"""Most commands, each of which marks the function that prints its verb's results for people."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from truepatch.api import inventory
from truepatch.api.circuits import align, analyze, overlap
from truepatch.api.coordinate_swaps import coordinate_swaps
from truepatch.api.display import circuit_summary, largest, run_summary
from truepatch.api.evaluate import evaluate
from truepatch.api.export import export
from truepatch.api.patch import check, oracle, patch, path_patch
from truepatch.api.plant import plant
from truepatch.api.robustness import robustness
from truepatch.api.run import pairs, run, score
from truepatch.api.submit import submit
from truepatch.api.verify import verify
from truepatch.base.errors import name_some, printable
from truepatch.base.storage import Json
from truepatch.cli.command import command
from truepatch.compare.means import rows_of
from truepatch.compare.naming import record_title, title_of
from truepatch.compare.rows import Row, grouped
from truepatch.compare.tables import benchmark, verdict
from truepatch.compare.tables.cells import plain_table, with_margin
from truepatch.compare.tables.legends import IN_BRIEF
from truepatch.compare.tables.scores import View
from truepatch.compare.tables.tasks import row_tables
from truepatch.compare.tables.terminal import as_listing, as_terminal, wrapped
from truepatch.compare.tables.trials import trials_table
from truepatch.compare.uncertainty import mean_estimate
from truepatch.records.scores import (
    ALONE,
    CIRCUIT_F,
    FAITHFULNESS,
    LOG_ODDS,
    SITE_SCORES,
    Score,
)
from truepatch.records.types import Record, Trials
from truepatch.records.validation import as_record, with_defaults

_RESULTS = {
    "sufficiency": "sufficiency, run alone",
    "comprehensiveness": "comprehensiveness",
    "f1": "F1",
    "insertion_auc": "insertion AUC",
    "deletion_auc": "deletion AUC",
    "cpr": "CPR",
    "cmd": "CMD",
}


def listing(entries: Sequence[Json]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        return ", ".join(value) if isinstance(value, list) else "" if value is None else str(value)

    return as_listing(plain_table(entries, text))


def paths(results: Sequence[Json]) -> str:
    return "\n".join(result["path"] for result in results)


@command(inventory.list, "what")
def listings(entries: Sequence[Json]) -> str:
    if "term" not in entries[0]:
        return listing(entries)
    width = max(len(entry["term"]) for entry in entries) + 2
    texts = (f"{entry['term']:{width}}{entry['meaning']}" for entry in entries)
    return "\n".join(line for text in texts for line in wrapped(text, indent=" " * width))


def invalidity_of(report: Json) -> str | None:
    return None if report["valid"] else str(report["error"])


@command(inventory.validate, "paths", failure=invalidity_of)
def validity(reports: Sequence[Json]) -> str:
    text = f"{sum(report['valid'] for report in reports)} of {len(reports)} valid"
    if sampled := [report for report in reports if "entries" in report]:
        entries, worst = sum(r["entries"] for r in sampled), max(r["largest_difference"] for r in sampled)
        text += f"\n{entries} entries of {len(sampled)} oracles were measured again. "
        text += f"They differ by at most {worst:.1e} logits."
    return text


@command(pairs)
def handouts(results: Sequence[Json]) -> str:
    return "\n".join(
        f"{record_title(r)}: {len(r['pairs'])} pairs and {len(r['sites'])} sites" for r in results
    )


def lack_of_score(evaluation: Json) -> str | None:
    return evaluation["reason"] and f"It has no score, because {evaluation['reason']}."


@command(evaluate, "method", failure=lack_of_score)
def evaluations(results: Sequence[Json]) -> str:
    (result,) = results
    if not result["cells"]:  # a dry run has said all that it has to
        return ""
    parts = [printable(benchmark.evaluation_summary(result)), listing(benchmark.cell_lines(result))]
    if result["rivals"]:
        parts.append(f"{listing(benchmark.rival_lines(result))}\n{IN_BRIEF}")
    if result["score"]:
        sentences = [*benchmark.evaluation_notes(result), f"To cite: {result['citation']}"]
        sentences += [f"Its table and figures are in {Path(path).parent}" for path in result["files"][:1]]
        parts.append("\n".join(line for text in sentences for line in wrapped(printable(text))))
    return "\n\n".join(parts)


@command(robustness, "method")
def orders(results: Sequence[Json]) -> str:
    return "\n".join([listing(benchmark.order_lines(results)), *wrapped(benchmark.ORDERS)])


def failure_of(record: Json) -> str | None:
    return f"{record['reason']}." if record["status"] == "error" else None


@command(score, "scores")
@command(run, "method", failure=failure_of)
def records(results: Sequence[Json]) -> str:
    if all(map(failure_of, results)):
        return ""
    has_several = len({record["method"]["name"] for record in results}) > 1

    def named(record: Json) -> str:
        task: str = record["task"]["name"]
        return f"{task}, {record['method']['name']}" if has_several else task

    diagnostics = [
        f"{named(record)}: {key} = {f'{value:.4g}' if isinstance(value, float) else value}"
        for record in results
        for key, value in record["diagnostics"].items()
    ]
    if results[0]["oracle"] is None:
        return "\n".join([*map(run_summary, results), *map(printable, diagnostics), *_means(results)])
    rows = rows_of([as_record(record, Path()) for record in results])
    site_scores = [  # the table has no room for them
        f"{printable(row['task'])}: "
        + ", ".join(f"{score.heading} = {with_margin(score.of(row))}" for score in _left_out(row))
        for row in rows
        if not has_several and (row["circuit"] or row["log_odds"])
    ]
    return "\n".join(
        [
            as_terminal(row_tables(rows, View("terminal"))).rstrip(),
            *site_scores,
            *map(printable, diagnostics),
            *_means(results),
        ]
    )


def _left_out(row: Row) -> list[Score]:
    return [*([ALONE] if CIRCUIT_F.of(row) else []), *SITE_SCORES[1:]]


def _means(results: Sequence[Json]) -> Iterator[str]:
    """Yield a line for each method that ran on several tasks, with the mean of the score that ranks it."""
    for name, stored in grouped(results, lambda record: record["method"]["name"]).items():
        records = [cast(Record, with_defaults(record)) for record in stored]
        scores = (LOG_ODDS, CIRCUIT_F, FAITHFULNESS) if records[0]["oracle"] else (CIRCUIT_F,)
        means = [(score, mean) for score in scores if (mean := mean_estimate(score, records))]
        if len(records) > 1:
            text = f"{means[0][0].heading} {with_margin(means[0][1], digits=3)}" if means else "n/a"
            yield printable(f"{name}, mean of {len(records)} tasks: {text}")


command(submit, "method")(paths)


@command(plant, "folder")
def keys(results: Sequence[Json]) -> str:
    (key,) = results
    rows = [
        {"mechanism": name, "nodes": sites, "strength": f"{key['strengths'][name]:.2f}"}
        for name, sites in key["sites"].items()
    ]
    certificate = (
        "Certified on {pairs} fresh pairs and {sets:,} sets of nodes: those outside the key move the output "
        "by at most {outside:.3f} of the gap, and each one inside by at least {inside:.2f}."
    ).format(**key["certificate"])
    table = listing([*rows, {"mechanism": "decoys", "nodes": key["decoys"], "strength": ""}])
    usage = f"To use it: truepatch run METHOD --task planted --model {shlex.quote(key['path'])}"
    return "\n".join([table, "", *wrapped(certificate), printable(usage)])


@command(coordinate_swaps)
def trials(results: Sequence[Trials]) -> str:
    return as_terminal([*map(trials_table, results)]).rstrip()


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


command(export, "record")(paths)


@command(verify, "record")
def verifications(results: Sequence[Json]) -> str:
    (result,) = results
    record, scores = result["record"], result["results"]
    if "knockout" in result:
        notes = (line for note in verdict.verdict_notes(result) for line in wrapped(printable(note)))
        return "\n".join(
            [verdict.verdict_title(result), "", listing(verdict.question_lines(result)), "", *notes]
        )
    draw = f" (the first of {record['draws']} draws)" if record["draws"] > 1 else ""
    parts = [
        f"{printable(record['method'])}{draw} on {title_of(record)}: {result['named']} sites, "
        f"{result['pairs']} held-out pairs",
        listing([{"measure": name, "value": with_margin(scores[key])} for key, name in _RESULTS.items()]),
    ]
    if circuit := result.get("circuit"):
        parts.append(
            "\n".join(wrapped(f"On all {circuit['pairs']} held-out pairs: {circuit_summary(circuit)}"))
        )
    if drops := result["drops"].items():
        parts.append(
            listing([{"left out": site, "drop in sufficiency": with_margin(by)} for site, by in drops])
        )
    return "\n\n".join(parts)


@command(analyze)
def analyses(results: Sequence[Json]) -> str:
    (result,) = results
    metric = result["logit_difference"]
    made = " (made from the prompt; --corrupt sets it)" if result["corrupt_was_made"] else ""
    lines = [
        f"prompt:  {result['prompt']!r}",
        f"corrupt: {result['corrupt']!r}{made}",
        f"logit({result['correct']!r}) − logit({result['incorrect']!r}) in {result['model']}: "
        f"{metric['clean']:.2f} on the prompt, {metric['corrupt']:.2f} on corrupt",
        "",
        f"The circuit has {len(result['circuit'])} heads ({result['shape']}). MLPs stay live.",
        f"sufficiency {result['sufficiency']:.2f}, comprehensiveness {result['comprehensiveness']:.2f}, "
        f"F1 {result['f1']:.2f} (shares of the prompt's logit difference; F1 clips them to 1)",
    ]
    heads = [
        {"head": h["name"], **{key: f"{h[key]:+.3f}" for key in ("estimate", "exact")}}
        for h in result["heads"]
    ]
    note = "Each is the share of the gap between the two prompts that is lost by corrupting that head alone."
    return "\n".join(lines + (["", listing(heads), note] if heads else []))


@command(align, "first", "second")
def alignments(results: Sequence[Json]) -> str:
    (result,) = results
    first, second = (
        printable(f"{record['model']} ({record['method']} on {record['task']})")
        for record in result["records"]
    )
    random = result["random"]
    matches = listing([{"rank": rank, "A": a, "B": b} for rank, (a, b) in enumerate(result["matches"], 1)])
    return (
        f"A: {first}\nB: {second}\n"
        f"Alignment of the top {result['size']} heads: {result['alignment']:.2f}\n"
        f"Random circuits of that size: {random['mean']:.2f}, standard deviation "
        f"{random['standard_deviation']:.2f} (p = {result['p_value']:.3f})\n\n{matches}"
    )


@command(overlap)
def overlaps(results: Sequence[Json]) -> str:
    return "\n\n".join(map(_overlap, results))


def _overlap(result: Json) -> str:
    shares = {"precision": "precision", "recall": "recall", "ROC AUC": "roc_auc"}
    rows = [
        {"method": method["method"], "heads": f"{method['heads']:.0f}"}
        | {heading: f"{method[key]:.2f}" for heading, key in shares.items()}
        for method in result["methods"]
    ]
    lines = [f"{title_of(result)}, against the 26 heads of Wang et al. 2022\n", listing(rows)]
    for key, verb in (("confirmed", "confirms"), ("unconfirmed", "does not confirm"), ("added", "adds")):
        lines.append(f"The oracle {verb} {len(result[key])}: {' '.join(result[key])}")
    return "\n".join(lines)
