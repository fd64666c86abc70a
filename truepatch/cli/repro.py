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
    return off and f"{off['path']}: when it is run again, {off['reason']}. Ask its authors why."


@command(repro.review, "folder", failure=_first_difference, group=group)
def reviews(results: Sequence[Json]) -> str:
    (result,) = results
    lines = [
        result["text"],
        f"Its {result['records']} records are whole, and their site scores are their claims'.",
    ]
    if result["reruns"] is None:
        lines.append("Its circuit scores and costs are self-reported. --run measures them again.")
    for rerun in result["reruns"] or ():
        lines.append(f"{rerun['task']}, seed {rerun['seed']}: {'the same' if rerun['agrees'] else 'differs'}")
        lines += [
            f"  {key}: {value['submitted']:.4g} submitted, {value['again'] or 0:.4g} now"
            for index, (key, value) in enumerate(rerun["values"].items())
            if not index or not value["agrees"]
        ]
    return "\n".join(lines)


@command(repro.bench, group=group)
def benchmark(results: Sequence[Json]) -> str:
    (result,) = results
    parts = [_head_sweep(result)] if "heads" in result else []
    reports = {"qwen": _head_sweep, "edges": _edge_sweep, "screening": _screening, "das": _das}
    return "\n\n".join(parts + [report(result[key]) for key, report in reports.items() if key in result])


def _screening(result: Json) -> str:
    return "\n".join(
        [
            f"All {result['edges']:,} edges of {result['model']} on {result['pairs']} pairs, in float32",
            f"Hardware: {result['hardware']}",
            f"Exactly: {result['exact_seconds_per_pair']:.1f} s a pair",
            _screened(result),
        ]
    )


def _screened(result: Json) -> str:
    return (
        f"Within {result['tolerance']:g}: {result['seconds_per_pair']:.3f} s a pair, a speed-up of "
        f"{result['speedup']:.1f}×; {result['exact_share']:.1%} run exactly; largest difference "
        f"{result['largest_difference']:.1e}"
    )


def _edge_sweep(result: Json) -> str:
    return "\n".join(
        [
            f"{result['edges']} random edges of {result['model']} on {result['pairs']} pairs, in float32",
            f"Hardware: {result['hardware']}",
            f"One hooked pass for each edge: {result['transformer_lens']['seconds']:.1f} s",
            f"truepatch: {result['truepatch']['seconds']:.1f} s",
            f"Speed-up: {result['speedup']:.1f}×",
            f"Largest difference in an effect: {result['largest_difference']:.1e}",
        ]
    )


def _das(result: Json) -> str:
    return "\n".join(
        [
            f"DAS at {result['sites']} sites of {result['model']} on {result['task']}, "
            f"{result['steps']} steps",
            f"Hardware: {result['hardware']}",
            f"One hooked pass for each site and step: {result['loop']['seconds']:.1f} s",
            f"truepatch: {result['truepatch']['seconds']:.1f} s",
            f"Speed-up: {result['speedup']:.1f}×",
            f"Smallest cosine between the two's directions: {result['smallest_cosine']:.4f}",
        ]
    )


def _head_sweep(result: Json) -> str:
    ours, peer, large = result["truepatch"], result["transformer_lens"], result.get("ten_times_the_pairs")
    by_batch = ", ".join(f"{speedup:.1f}" for speedup in result["speedups"])
    lines = [
        f"{result['heads']} heads of {result['model']} on {result['pairs']} pairs, in float32",
        f"Hardware: {result['hardware']}",
        f"TransformerLens {result['versions']['transformer-lens']}: {peer['seconds_per_pair']:.2f} s and "
        f"{peer['gflop_per_pair']:.0f} GFLOP a pair",
        f"truepatch: {ours['seconds_per_pair']:.3f} s and {ours['gflop_per_pair']:.0f} GFLOP a pair",
        f"Speed-up: {result['speedup']:.1f}× (batch by batch: {by_batch})",
        f"Largest difference in an effect: {result['largest_difference']:.1e}",
        f"Share of the matrix-product peak ({result['peak_gflops']:.0f} GFLOP/s): "
        f"{result['share_of_peak']:.0%}",
    ]
    lines += [_screened(result["screened"])] if result["screened"] else []
    for label, sweep in (("Alone in a process", result.get("alone")), ("At ten times the pairs", large)):
        if sweep:
            lines.append(
                f"{label}: {sweep['seconds_per_pair']:.3f} s a pair, peak memory {sweep['peak_gb']:.2f} GB"
            )
    return "\n".join(lines)
