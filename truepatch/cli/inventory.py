"""The commands that take stock."""

from collections.abc import Sequence

from truepatch.api import inventory
from truepatch.base.storage import Json
from truepatch.cli.command import command, listing

command(inventory.list, "what")(listing)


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
