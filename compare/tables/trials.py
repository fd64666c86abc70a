"""The coordinate-swap benchmark's own table."""

from truepatch.base.errors import printable
from truepatch.compare.tables.table import Column, Table
from truepatch.records.types import Arm, LayerRates, Trials

LEGEND = (
    "A swap succeeds if the target country's answer becomes the model's first. The real swap exchanges the "
    "two countries' lens coordinates, the control a token's of like norm, and the full swap the whole vector."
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
    def cell(row: LayerRates) -> str:
        if (rate := row[arm]) is None:
            return "n/a"
        low, high = rate["clopper_pearson"]
        return f"{rate['successes']} ({low:.1%} to {high:.1%})"

    return Column(_ARMS[arm], cell)
