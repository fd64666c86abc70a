"""Sites finer than a track's: at one place, or one part of a head."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from truepatch.base.errors import TruepatchError, shorten
from truepatch.records.tracks.neurons import parse_neuron
from truepatch.records.tracks.nodes import Mixer, parse_node
from truepatch.records.tracks.track import Site

PORTS = ("q", "k", "v", "pattern")

_PORT = re.compile(r"(.+?)[ ._]?<?(q|k|v|pattern)>?")
_FEATURE = re.compile(r"r(\d{1,4})\.f(\d{1,9})", re.IGNORECASE)
_BLOCK = re.compile(r"r(\d{1,4})(?:\.(\S+))?", re.IGNORECASE)

Point = tuple[int, str]
"""A layer, and a kind of value in it: one of PORTS, z, mixer, neuron, mlp, block or feature."""


@dataclass(frozen=True, kw_only=True)
class FineSite(Site):
    """`region` is its place, which may be a position; with None it is everywhere."""

    kind: str
    neuron: int | None = None
    feature: int | None = None

    @property
    def point(self) -> Point:
        return self.layer, self.kind

    @property
    def name(self) -> str:
        node = (Mixer(self.layer) if self.kind == "mixer" else Site(self.layer, self.head)).name
        stem = {
            "block": f"r{self.layer}",
            "feature": f"r{self.layer}.f{self.feature}",
            "neuron": f"{node}.n{self.neuron}",
        }.get(self.kind, f"{node}<{self.kind}>" if self.kind in PORTS else node)
        return stem if self.region is None else f"{stem}@{self.region}"


def parse_fine(spelling: str, has_features: bool) -> FineSite | None:
    """Read `a2.h1@5`, `a2.h1<q>@S2`, `m3.n120`, `r4.f7` or `r4@-1`; and any node or residual site."""
    stem, at, place = (part.strip() for part in spelling.partition("@"))
    where = place if at else None
    if has_features and (feature := _FEATURE.fullmatch(stem)):  # without them, f7 may be a region
        return FineSite(int(feature[1]), region=where, kind="feature", feature=int(feature[2]))
    if block := _BLOCK.fullmatch(stem):
        return None if block[2] and at else FineSite(int(block[1]), region=block[2] or where, kind="block")
    if neuron := parse_neuron(stem):
        return FineSite(neuron.layer, region=where, kind="neuron", neuron=neuron.neuron)
    if node := parse_node(stem):
        kind = "mixer" if isinstance(node, Mixer) else "mlp" if node.head is None else "z"
        return FineSite(node.layer, node.head, where, kind=kind)
    port = _PORT.fullmatch(stem.lower())
    if port and (node := parse_node(port[1])) and node.head is not None:
        return FineSite(node.layer, node.head, where, kind=port[2])
    return None


def fine_sites(names: Sequence[object], has_features: bool) -> list[FineSite] | None:
    """Return the named sites, or None unless one of them is finer than a head, an MLP or a residual site."""
    spelled = [name.name if isinstance(name, Site) else str(name) for name in names]
    sites = [parse_fine(name, has_features) for name in spelled]
    if not any(
        site and ("@" in name or site.kind in (*PORTS, "neuron", "feature"))
        for name, site in zip(spelled, sites, strict=True)
    ):
        return None
    if None in sites:
        raise TruepatchError(
            f"{shorten(spelled[sites.index(None)])}: cannot be patched with the other sites. Write each as "
            "a2.h1, m3, a2.h1<q> (or k, v or pattern), m3.n120, r4 or, with --sae, r4.f7; and add @5 or @S2 "
            "for one place."
        )
    return [*dict.fromkeys(filter(None, sites))]


def without_place(edges: Sequence[str]) -> tuple[list[str], str]:
    """Return the names of edges that are written with @, and the place that they share."""
    stems, _, places = zip(*(str(edge).partition("@") for edge in edges), strict=True)
    if len(set(places)) > 1:
        raise TruepatchError("Edges are patched together only at one place. Give all of them the same @.")
    return [*stems], places[0]
