"""The residual track: each block's whole output, at the last token of each of the task's regions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from truepatch.records.tracks.track import Site, Track

_RESIDUAL = re.compile(r"r(\d{1,4})\.(\S+)", re.IGNORECASE)


@dataclass(frozen=True)
class Vector(Site):
    """A block's output. Its region has no name where an experiment gives one place for all sites."""

    @property
    def name(self) -> str:
        return f"r{self.layer}.{self.region}" if self.region else f"r{self.layer}"


def residual_sites(n_layers: int, regions: Sequence[str]) -> tuple[Site, ...]:
    return tuple(Vector(layer, region=region) for layer in range(n_layers) for region in regions)


class Residual(Track):
    name, axes = "residual", ("layer", "region")
    about = "the residual stream, by layer and region"
    patcher = "truepatch.oracle.engine.residual_patcher:ResidualPatcher"
    uses = ("directions",)
    adds_up = False  # a later layer's patch overwrites an earlier one's

    def spell(self, text: str) -> str | None:
        found = _RESIDUAL.fullmatch(text.strip())
        return Vector(int(found[1]), region=found[2]).name if found else None

    def cell(self, name: str) -> tuple[str, str]:
        block, _, region = name.partition(".")
        return block.removeprefix("r"), region


RESIDUAL = Residual()
