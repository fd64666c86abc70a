"""Sites and their names, which follow MIB (Mueller et al. 2025)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

INPUT, LOGITS = "input", "logits"

_HEAD = re.compile(r"(?:a(\d{1,4})\.h|l(\d{1,4})\.?h|(\d{1,4})\.)(\d{1,4})")
_MLP = re.compile(r"(?:m|mlp)(\d{1,4})")
_MIXER = re.compile(r"mix(\d{1,4})")
_NEURON = re.compile(r"(?:m|mlp|l)(\d{1,4})\.?n(\d{1,6})")
_RESIDUAL = re.compile(r"r(\d{1,4})\.(\S+)", re.IGNORECASE)
_RECEIVER = re.compile(r"(.+?)(?:[ ._]?<?([qkv])>?)?")
_ARROW = re.compile(r"\s*(?:->|→)\s*")


@dataclass(frozen=True)
class Site:
    """The output of one attention head, or of an MLP where `head` is None, at all positions.

    With a `region` it is the whole block's output at that region's last token.
    """

    layer: int
    head: int | None = None
    region: str | None = None

    @property
    def name(self) -> str:
        if self.region is not None:
            return f"r{self.layer}.{self.region}"
        return f"m{self.layer}" if self.head is None else f"a{self.layer}.h{self.head}"


@dataclass(frozen=True, kw_only=True)
class Edge(Site):
    """One sender's part in one receiver's input. `layer` and `head` are the receiver's."""

    sender: str
    """`input`, or a node's name."""
    port: str
    """`q`, `k`, `v`, `mlp` or `logits`."""

    @property
    def node(self) -> str:
        """The node that receives, or "logits"."""
        return LOGITS if self.port == LOGITS else super().name

    @property
    def receiver(self) -> str:
        return self.node if self.head is None else f"{self.node}<{self.port}>"

    @property
    def name(self) -> str:
        return f"{self.sender}->{self.receiver}"


@dataclass(frozen=True, kw_only=True)
class Neuron(Site):
    """One input of an MLP's last projection, at all positions."""

    neuron: int

    @property
    def name(self) -> str:
        return f"m{self.layer}.n{self.neuron}"


@dataclass(frozen=True)
class Mixer(Site):
    """The whole output of a hybrid's linear attention, convolution or state-space layer."""

    @property
    def name(self) -> str:
        return f"mix{self.layer}"


def node_sites(n_layers: int, n_heads: int) -> tuple[Site, ...]:
    """In the order of computation: a layer's heads, then its MLP."""
    return tuple(Site(layer, head) for layer in range(n_layers) for head in (*range(n_heads), None))


@lru_cache(maxsize=4)
def neuron_sites(n_layers: int, d_mlp: int) -> tuple[Site, ...]:
    return tuple(Neuron(layer, neuron=neuron) for layer in range(n_layers) for neuron in range(d_mlp))


def residual_sites(n_layers: int, regions: Sequence[str]) -> tuple[Site, ...]:
    return tuple(Site(layer, region=region) for layer in range(n_layers) for region in regions)


def canonical_name(spelling: str) -> str:
    """`a9.h9` for `L9H9` or `9.9`, `m0` for `MLP0`, and `r4.S2` for `R4.S2`. Other text stays as it is."""
    text = spelling.strip().lower()
    if len(ends := _ARROW.split(text)) == 2:
        return f"{canonical_name(ends[0])}->{canonical_receiver(ends[1])}"
    if node := parse_node(text) or parse_neuron(text):
        return node.name
    if residual := _RESIDUAL.fullmatch(spelling.strip()):
        return Site(int(residual[1]), region=residual[2]).name
    return spelling


def canonical_receiver(spelling: str) -> str:
    """`a8.h6<v>` for `8.6v` or `L8H6.v`."""
    if not (parts := _RECEIVER.fullmatch(spelling.strip().lower())):
        return spelling
    return canonical_name(parts[1]) + (f"<{parts[2]}>" if parts[2] else "")


def is_edge_name(spelling: str) -> bool:
    return bool(_ARROW.search(spelling))


def parse_node(name: str) -> Site | None:
    """Return the head, mixer or MLP of that name, which is in lower case."""
    if head := _HEAD.fullmatch(name):
        return Site(int(head[1] or head[2] or head[3]), int(head[4]))
    if mixer := _MIXER.fullmatch(name):
        return Mixer(int(mixer[1]))
    return Site(int(mlp[1])) if (mlp := _MLP.fullmatch(name)) else None


def parse_neuron(name: str) -> Neuron | None:
    """Of that name, in lower case."""
    return Neuron(int(found[1]), neuron=int(found[2])) if (found := _NEURON.fullmatch(name)) else None


def is_site_name(spelling: str) -> bool:
    text = spelling.strip().lower()
    if len(ends := _ARROW.split(text)) == 2:
        return ends[0] == INPUT or is_site_name(ends[0])
    return any(pattern.fullmatch(text) for pattern in (_HEAD, _MLP, _MIXER, _NEURON, _RESIDUAL))
