"""The coordinate-swap benchmark's own table."""

from truepatch.base.errors import printable
from truepatch.compare.tables.table import Column, Table
from truepatch.records.types import Arm, LayerRates, Rate, Trials

LEGEND = (
    "A swap succeeds if the target country's answer becomes the model's first. The real swap moves one "
    "country's lens coordinate to the other at one layer, which is not the paper's swap. The control moves "
    "it to a token of like norm, and the full swap takes the whole vector."
)


def trials_table(trials: Trials) -> Table[LayerRates]:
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
        title=printable(f"{trials['model']['name']} / countries / coordinate swaps"),
        subtitle=printable(
            f"{sum(prompt['excluded'] is None for prompt in prompts)} of {len(prompts)} prompts kept, lens "
            f"{lens['lens_sha256'][:8]} ({lens['lens']}; {lens['dictionary']} dictionary), "
            f"seed {trials['settings']['seed']}, {overall['trials']} trials, trials version "
            f"{trials['trials_version']}"
        ),
        columns=[
            Column("layer", lambda row: "all" if row["layer"] is None else str(row["layer"])),
            Column("run", lambda row: str(row["trials"] - row["skipped"])),
            Column("skipped", lambda row: str(row["skipped"])),
            *map(_rate, _ARMS),
        ],
        sections=[by_layer, [overall]],
        notes=notes,
        legend=[LEGEND],
        name=(f"{trials['model']['name']}-coordinate-swaps",),
    )


_ARMS: dict[Arm, str] = {
    "real": "real",
    "control": "control",
    "full": "full swap",
    "full_on_all": "full swap, skipped too",
}


def _rate(arm: Arm) -> Column[LayerRates]:
    return Column(_ARMS[arm], lambda row: _with_interval(row[arm]))


def _with_interval(rate: Rate | None) -> str:
    return "{} ({:.1%} to {:.1%})".format(rate["successes"], *rate["clopper_pearson"]) if rate else "n/a"
