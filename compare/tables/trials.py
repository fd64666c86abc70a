"""The coordinate-swap benchmark's own table."""

from truepatch.compare.tables.cells import Column, Line, Table
from truepatch.records.types import Arm, LayerRates, Rate, Trials

LEGEND = (
    "A swap succeeds if the target country's answer becomes the model's first. The real swap moves one "
    "country's lens coordinate to the other at one layer, which is not the paper's swap. The control moves "
    "it to a token of like norm, and the full swap takes the whole vector."
)
_ARMS: dict[Arm, str] = {
    "real": "real",
    "control": "control",
    "full": "full swap",
    "full_on_all": "full swap, skipped too",
}


def trials_table(trials: Trials) -> Table:
    lens, prompts, (*by_layer, overall) = trials["lens"], trials["prompts"], trials["rates"]
    notes = [
        "Successes, and the 95% Clopper-Pearson interval of their rate. A trial is skipped if its source "
        "is not active in the lens's decomposition."
    ]
    for arm, heading in _ARMS.items():
        if rate := overall[arm]:
            low, high = rate["bootstrap"]
            notes.append(
                f"{heading}: {rate['value']:.1%}, bootstrap interval {low:.1%} to {high:.1%}; the target's "
                f"answer has a median rank of {rate['median_rank']:g}."
            )
    if clamped := trials.get("clamped"):
        real, control = (_with_interval(clamped["rates"][arm]) for arm in ("real", "control"))
        first, last = (trials["settings"].get(f"{end}_clamped", 0) for end in ("first", "last"))
        notes.append(
            f"The paper's own swap, clamped through layers {first:g} to {last:g}, on "
            f"{len(clamped['trials']['source'])} trials: real {real}, control {control}."
        )
    if lens["lens"].startswith("fitted"):
        notes.append(
            "This lens rests on about 300 positions, where TransformerLens asks for about 12,800. These "
            "rates say nothing about the paper's result."
        )
    return Table(
        [*map(Column, ["layer", "run", "skipped", *_ARMS.values()])],
        [[*map(_line, by_layer)], [_line(overall)]],
        title=f"{trials['model']['name']} / countries / coordinate swaps",
        subtitle=(
            f"{sum(prompt['excluded'] is None for prompt in prompts)} of {len(prompts)} prompts kept, lens "
            f"{lens['lens_sha256'][:8]} ({lens['lens']}; {lens['dictionary']} dictionary), "
            f"seed {trials['settings']['seed']}, {overall['trials']} trials, trials version "
            f"{trials['trials_version']}"
        ),
        notes=notes,
        legend=[LEGEND],
        name=(f"{trials['model']['name']}-coordinate-swaps",),
    )


def _line(rates: LayerRates) -> Line:
    layer = "all" if rates["layer"] is None else rates["layer"]
    counts = (layer, rates["trials"] - rates["skipped"], rates["skipped"])
    return Line([*map(str, counts), *(_with_interval(rates[arm]) for arm in _ARMS)])


def _with_interval(rate: Rate | None) -> str:
    return "{} ({:.1%} to {:.1%})".format(rate["successes"], *rate["clopper_pearson"]) if rate else "n/a"
