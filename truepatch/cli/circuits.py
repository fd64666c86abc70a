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
    record = result["record"]
    heading = title_of(record)
    draw = f" (the first of {record['draws']} draws)" * (record["draws"] > 1)
    parts = [
        f"{printable(record['method'])}{draw} on {heading}: {result['named']} sites, "
        f"{result['pairs']} held-out pairs",
        listing(
            [
                {"measure": name, "value": with_margin(result["results"][key])}
                for key, name in _RESULTS.items()
            ]
        ),
    ]
    if circuit := result.get("circuit"):
        scores = ", ".join(f"{score.label} {with_margin(score.of(circuit))}" for score in CIRCUIT_SCORES)
        parts.append(f"On all {circuit['pairs']} held-out pairs: {scores}")
    if drops := [
        {"left out": site, "drop in sufficiency": with_margin(drop)} for site, drop in result["drops"].items()
    ]:
        parts.append(listing(drops))
    return "\n\n".join(parts)


@command(analyze)
def analyses(results: Sequence[Json]) -> str:
    (result,) = results
    metric, made = (
        result["logit_difference"],
        " (made from the prompt; --corrupt sets it)" * result["corrupt_was_made"],
    )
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
    return "\n".join(
        [
            f"A: {first}\nB: {second}",
            f"Alignment of the top {result['size']} heads: {result['alignment']:.2f}",
            f"Random circuits of that size: {random['mean']:.2f}, standard deviation "
            f"{random['standard_deviation']:.2f} (p = {result['p_value']:.3f})",
            "",
            listing([{"rank": rank, "A": a, "B": b} for rank, (a, b) in enumerate(result["matches"], 1)]),
        ]
    )


@command(overlap)
def overlaps(results: Sequence[Json]) -> str:
    def report(result: Json) -> str:
        rows = [
            {"method": printable(method["method"]), "heads": f"{method['heads']:.0f}"}
            | {
                key.replace("roc_auc", "ROC AUC"): f"{method[key]:.2f}"
                for key in ("precision", "recall", "roc_auc")
            }
            for method in result["methods"]
        ]
        verdicts = {"confirmed": "confirms", "unconfirmed": "does not confirm", "added": "adds"}
        return "\n".join(
            [
                title_of(result) + ", against the 26 heads of Wang et al. 2022\n",
                listing(rows),
                *(
                    f"The oracle {verb} {len(result[key])}: {' '.join(result[key])}"
                    for key, verb in verdicts.items()
                ),
            ]
        )

    return "\n\n".join(map(report, results))
