"""The commands of `truepatch repro`."""

from collections.abc import Sequence

import click

from truepatch import repro
from truepatch.base.storage import Json
from truepatch.cli.command import app, command
from truepatch.cli.reports import failure_of, invalidity_of, records, validity

group = click.Group("repro", help="Check, regenerate or time what the project publishes.")
app.add_command(group)

command(repro.check, failure=invalidity_of, group=group)(validity)
command(repro.suite, "file", failure=failure_of, group=group)(records)


def _disagreement_of(result: Json) -> str | None:
    if result["agrees"]:
        return None
    return f"{result['path']}: its directions now give other numbers. Run its method again."


@command(repro.replay, "record", failure=_disagreement_of, group=group)
def replays(results: Sequence[Json]) -> str:
    (result,) = results
    lines = [
        f"{axis}: {result['stored'][axis]:.4f} stored, {again:.4f} now"
        for axis, again in result["replayed"].items()
    ]
    return "\n".join([*lines, f"Largest difference in one pair: {result['largest_difference']:.1e}"])


def _first_difference(result: Json) -> str | None:
    off = next((rerun for rerun in result["reruns"] or () if not rerun["agrees"]), None)
    if off:
        return f"{off['path']}: when it is run again, {off['reason']}. Ask its authors why."
    failed = next((trial for trial in result["trials"] or () if trial["reason"]), None)
    return failed and (
        f"{result['path']}: its score does not carry over. On {failed['where']} (--seed {result['seed']}), "
        f"{failed['reason']}. A method must work its claim out from the model that it is given."
    )


@command(repro.review, "folder", failure=_first_difference, group=group)
def reviews(results: Sequence[Json]) -> str:
    (result,) = results
    lines = [
        result["text"],
        f"Its {result['records']} records are whole, and their scores follow from their claims and errors.",
    ]
    if result["reruns"] is None:
        lines.append("Its circuits' errors and its costs are self-reported. --run measures them again.")
    for rerun in result["reruns"] or ():
        lines.append(f"{rerun['task']}, seed {rerun['seed']}: {'the same' if rerun['agrees'] else 'differs'}")
        lines += [
            f"  {key}: {value['submitted']:.4g} submitted, {value['again'] or 0:.4g} now"
            for index, (key, value) in enumerate(rerun["values"].items())
            if not index or not value["agrees"]
        ]
    for trial in result["trials"] or ():
        kept = f"{trial['submitted']:.3f} submitted, {trial['now'] or 0:.3f} here"
        lines.append(f"On {trial['where']}: {trial['reason'] or f'it carries over ({kept})'}")
    return "\n".join(lines)


@command(repro.bench, group=group)
def benchmark(results: Sequence[Json]) -> str:
    (result,) = results
    timed = [result] if "work" in result else []
    timed += [own for own in result.values() if isinstance(own, dict) and "work" in own]
    return "\n\n".join([f"In float32 on {timed[0]['hardware']}", *map(_describe_timing, timed)])


def _describe_timing(result: Json) -> str:
    peer = result["peer"]
    lines = [
        f"{result['model']}: {result['work']}",
        f"{result['seconds']:.3g} s for {result['gflop']:.3g} GFLOP, which is {result['share_of_peak']:.0%} "
        f"of the peak ({result['peak_gflops']:.0f} GFLOP/s, threads: {result['threads']})",
        f"{result['speedup']:.1f}× as fast as {peer['name']}, timed on {peer['share_run']:.0%} of the work; "
        f"largest difference {result['largest_difference']:.1e}",
    ]
    if "exact_share" in result:
        lines.append(f"{result['exact_share']:.1%} run exactly")
    if "gain" in result:
        lines.append(
            f"{result['gain']:.2f}× as fast as on one core, and the peak {result['gain_of_peak']:.2f}×"
        )
    lines += [
        f"{gb:.2f} GB at most on {pairs} pairs" for pairs, gb in result.get("peak_gb_by_pairs", {}).items()
    ]
    return "\n  ".join(lines)
