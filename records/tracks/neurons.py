"""The neuron track: each input of each MLP's last projection, at all positions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from truepatch.records.tracks.track import Site, Track

_NEURON = re.compile(r"(?:m|mlp|l)(\d{1,4})\.?n(\d{1,6})")


@dataclass(frozen=True, kw_only=True)
class Neuron(Site):
    neuron: int

    @property
    def name(self) -> str:
        return f"m{self.layer}.n{self.neuron}"


@lru_cache(maxsize=4)
def neuron_sites(n_layers: int, d_mlp: int) -> tuple[Site, ...]:
    return tuple(Neuron(layer, neuron=neuron) for layer in range(n_layers) for neuron in range(d_mlp))


def parse_neuron(spelling: str) -> Neuron | None:
    """Return the neuron that is written as `m3.n120`, `L3N120` or `mlp3.n120`."""
    found = _NEURON.fullmatch(spelling.strip().lower())
    return Neuron(int(found[1]), neuron=int(found[2])) if found else None


class Neurons(Track):
    name, unit, axes = "neurons", "neuron", ("layer", "neuron")
    about = "the MLPs' neurons"
    patcher = "truepatch.oracle.engine.neuron_patcher:NeuronPatcher"
    uses = ("circuits", "options", "screening")
    is_large, tolerance, oracle_pairs, timed_sites = True, 1e-4, 16, 256

    def spell(self, text: str) -> str | None:
        return neuron.name if (neuron := parse_neuron(text)) else None

    def cell(self, name: str) -> tuple[str, str]:
        mlp, _, neuron = name.partition(".")
        return mlp, neuron

    def map(self, names: Sequence[str]) -> None:
        """Return no map, since a layer's neurons have no order."""

    def summarise(self, names: Sequence[str]) -> dict[str, Any]:
        last = parse_neuron(names[-1])
        assert last is not None
        return {"neurons": {"n_layers": last.layer + 1, "d_mlp": last.neuron + 1}}

    def expand(self, fields: Mapping[str, Any]) -> Sequence[str]:
        shape = fields["neurons"]
        return [f"m{layer}.n{n}" for layer in range(shape["n_layers"]) for n in range(shape["d_mlp"])]

    def count(self, fields: Mapping[str, Any]) -> int:
        return shape["n_layers"] * shape["d_mlp"] if (shape := fields.get("neurons")) else 0


NEURONS = Neurons()
