"""The commands about circuits."""

from collections.abc import Sequence

from truepatch.api.circuits import align, analyze, overlap
from truepatch.api.export import export
from truepatch.api.verify import verify
from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.cli.command import command, listing, paths
from truepatch.compare.naming import title_of
from truepatch.compare.tables.cells import with_margin
from truepatch.records.scores import CIRCUIT_SCORES

_RESULTS = {
    "sufficiency": "sufficiency, run alone",
    "comprehensiveness": "comprehensiveness",
    "f1": "F1",
    "insertion_auc": "insertion AUC",
    "deletion_auc": "deletion AUC",
    "cpr": "CPR",
    "cmd": "CMD",
}


command(export, "record")(paths)


@command(verify, "record")
def verifications(results: Sequence[Json]) -> str:
    (result,) = results
    record, scores = result["record"], result["results"]
    draw = f" (the first of {record['draws']} draws)" if record["draws"] > 1 else ""
    parts = [
        f"{printable(record['method'])}{draw} on {title_of(record)}: {result['named']} sites, "
        f"{result['pairs']} held-out pairs",
        listing([{"measure": name, "value": with_margin(scores[key])} for key, name in _RESULTS.items()]),
    ]
    if circuit := result.get("circuit"):
        areas = ", ".join(f"{score.label} {with_margin(score.of(circuit))}" for score in CIRCUIT_SCORES)
        parts.append(f"On all {circuit['pairs']} held-out pairs: {areas}")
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
