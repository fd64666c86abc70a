"""What a verification of named sites says, as the lines and sentences of one screen."""

from collections.abc import Iterator, Mapping
from typing import Any

from truepatch.base.errors import name_some
from truepatch.compare.naming import title_of
from truepatch.compare.tables.cells import with_margin

_QUESTIONS = {
    "sufficiency": ("sufficient", "of the gap, run alone"),
    "comprehensiveness": ("necessary", "of the gap lost without it"),
    "worst": ("faithful", "recovered at worst, if other sites are let in"),
    "completeness": ("complete", "1 if it fails as the model does under knockouts"),
    "minimality": ("minimal", "of its members are needed"),
}
_MOST_NAMED = 12


def verdict_title(verification: Mapping[str, Any]) -> str:
    options = verification["experiment"]
    how = [options["metric"].replace("-", " "), options["ablation"] and f"{options['ablation']} ablation"]
    counts = "{named} sites, {pairs} pairs".format(**verification)
    return f"{title_of(verification['record'])}: {counts}, {', '.join(filter(None, how))}"


def question_lines(verification: Mapping[str, Any]) -> list[dict[str, str]]:
    results = verification["results"]
    return [
        {
            "is it": question,
            "circuit": with_margin(results[key]),
            "random": with_margin(results[key] and results[key]["random"]),
            "": meaning,
        }
        for key, (question, meaning) in _QUESTIONS.items()
    ]


def verdict_notes(verification: Mapping[str, Any]) -> Iterator[str]:
    knockout, unneeded = verification["knockout"], verification["not_needed"]
    model, circuit = (with_margin(knockout[key]) for key in ("model", "circuit"))
    knocked = name_some(knockout["sites"], _MOST_NAMED)
    yield f"Without {knocked}, the model keeps {model} and the circuit {circuit}."
    if taking_over := knockout["taking_over"]:
        changes = (
            f"{site} ({one['before']['value']:z.2f} → {one['after']['value']:z.2f})"
            for site, one in taking_over.items()
        )
        yield f"These left-out sites then take over, with their effects: {', '.join(changes)}."
    tested = len(verification["drops"])
    some = f", of {tested} members tested" if tested < verification["named"] else ""
    names = name_some(unneeded, _MOST_NAMED) if unneeded else "none"
    yield f"Not needed in any context tried{some}: {names}."
    controls = verification["experiment"]["controls"]
    yield f"± is a 95% interval. Random is the mean of {controls} circuits with any heads of the same layers."
