"""The node track: the output of each head and MLP, at all positions.

Names follow MIB (Mueller et al. 2025).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from truepatch.records.tracks.track import Effort, Site, Track

_HEAD = re.compile(r"(?:a(\d{1,4})\.h|l(\d{1,4})\.?h|(\d{1,4})\.)(\d{1,4})")
_MLP = re.compile(r"(?:m|mlp)(\d{1,4})")
_MIXER = re.compile(r"mix(\d{1,4})")


@dataclass(frozen=True)
class Mixer(Site):
    """The whole output of a hybrid's linear attention, convolution or state-space layer."""

    @property
    def name(self) -> str:
        return f"mix{self.layer}"


def node_sites(n_layers: int, n_heads: int) -> tuple[Site, ...]:
    """List the nodes in the order of computation: a layer's heads, then its MLP."""
    return tuple(Site(layer, head) for layer in range(n_layers) for head in (*range(n_heads), None))


def parse_node(spelling: str) -> Site | None:
    """Return the head, mixer or MLP that is written as `a9.h9`, `L9H9`, `9.9`, `mix3`, `m0` or `MLP0`."""
    text = spelling.strip().lower()
    if head := _HEAD.fullmatch(text):
        return Site(int(head[1] or head[2] or head[3]), int(head[4]))
    if mixer := _MIXER.fullmatch(text):
        return Mixer(int(mixer[1]))
    return Site(int(mlp[1])) if (mlp := _MLP.fullmatch(text)) else None


class Nodes(Track):
    name, unit, axes = "nodes", "node", ("layer", "head")
    about = "attention heads and MLPs"
    patcher = "truepatch.oracle.engine.patcher:Patcher"
    circuit_patcher = "truepatch.oracle.engine.circuit_patcher:NodeCircuitPatcher"
    uses = ("circuits", "heads", "lesions", "options", "screening")
    search = Effort(600, 6, 2, 0.2, largest_swapped=44, candidates=10, rounds=3, swap_pairs=48)

    def spell(self, text: str) -> str | None:
        return node.name if (node := parse_node(text)) else None

    def cell(self, name: str) -> tuple[str, str]:
        if (node := parse_node(name)) is None:  # a record may hold any text
            return name, ""
        if isinstance(node, Mixer):
            return str(node.layer), "mixer"
        return str(node.layer), "MLP" if node.head is None else str(node.head)

    def head_grid(self, names: Sequence[str]) -> tuple[int, int] | None:
        if (last := parse_node(names[-1])) is None:
            return None
        grid = last.layer + 1, len(names) // (last.layer + 1) - 1
        return grid if [*names] == [site.name for site in node_sites(*grid)] else None


NODES = Nodes()
