"""The positions track: each head and MLP at each of the task's regions, and at the rest of the prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

from truepatch.records.tracks.nodes import NODES
from truepatch.records.tracks.track import Grid, Site, Track


@dataclass(frozen=True, kw_only=True)
class NodeAt(Site):
    node: str

    @property
    def name(self) -> str:
        return f"{self.node}@{self.region}"


def position_sites(nodes: Sequence[Site], regions: Sequence[str]) -> tuple[Site, ...]:
    return tuple(
        NodeAt(node.layer, node.head, region, node=node.name) for node in nodes for region in regions
    )


class Positions(Track):
    name, axes = "positions", ("node", "region")
    about = "heads and MLPs, at each region of the prompt"
    patcher = "truepatch.oracle.engine.placed_patcher:PositionPatcher"
    uses = ("circuits",)

    def spell(self, text: str) -> str | None:
        stem, _, region = text.partition("@")
        node = NODES.spell(stem)
        return f"{node}@{region.strip()}" if node and region.strip() else None

    def cell(self, name: str) -> tuple[str, str]:
        node, _, region = name.partition("@")
        return node, region

    def map(self, names: Sequence[str]) -> Grid:
        cells = {name: (NODES.cell(self.node_of(name))[0], self.cell(name)[1]) for name in names}
        return Grid.of(
            cells, ("layer", "region"), "A cell adds up the magnitudes of a layer's heads and MLP."
        )

    def node_of(self, name: str) -> str:
        return name.partition("@")[0]


POSITIONS = Positions()
