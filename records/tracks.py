"""What differs between tracks. `oracle.engine.tracks` has each one's sites and patcher, which need torch."""

from dataclasses import dataclass

from truepatch.base.errors import TruepatchError, quote
from truepatch.records.scores import CIRCUIT_SCORES, FAITHFULNESS_HEADS, SITE_SCORES, SWAP_SCORES, Score


@dataclass(frozen=True, kw_only=True)
class Track:
    """A set of sites that are patched, claimed and ranked together."""

    name: str
    axes: tuple[str, str] = ("layer", "head")
    """The rows and columns of a map of its claims."""
    has_heads: bool = True
    """Its sites are heads and MLPs, or leave them, so a circuit can be drawn and compared by its heads."""
    has_graph: bool = False
    """Its sites are a graph's edges."""
    has_neurons: bool = False
    map_note: str = ""
    """What a cell of a map is, if it is not one site."""
    has_regions: bool = False
    """Its sites are vectors at the task's regions, so a claim may give directions to swap there."""
    adds_up: bool = True
    """Its effects can be expected to add up, so its oracle has a bank of joint interventions."""
    has_circuits: bool = True
    """A set of its sites can be run alone, so its claims get circuit scores."""
    has_circuit_oracle: bool = True
    tolerance: float | None = None
    """To which a sweep of all its sites is screened, unless another is asked for."""
    takes_lesions: bool = False
    """Whether its sites can be zero- or mean-ablated."""
    oracle_takes_options: bool = True
    oracle_pairs: int | None = None
    """About how many pairs of each split its oracle takes; by default all."""
    shard_pairs: int = 8
    """How many pairs are patched at every site between two checkpoints."""
    timed_sites: int = 24
    """How many sites fill the batches, when a sample is timed."""
    schema_version: int = 1
    """Of its records. It is the oldest that will do, so that earlier releases can read them."""

    @property
    def is_large(self) -> bool:
        """Its sites are too many for JSON, so a record has their values in its .npz."""
        return self.has_graph or self.has_neurons

    @property
    def scores(self) -> list[Score]:
        """The columns of its tables."""
        site_scores = [score for score in SITE_SCORES if self.has_heads or score != FAITHFULNESS_HEADS]
        return [*CIRCUIT_SCORES * self.has_circuits, *SWAP_SCORES * self.has_regions, *site_scores]


NODES = Track(name="nodes", takes_lesions=True)
# An edge oracle costs a hundred times a node oracle's work for each pair.
EDGES = Track(
    name="edges",
    has_graph=True,
    oracle_pairs=16,
    shard_pairs=1,
    timed_sites=1024,
    schema_version=2,
    map_note="A cell adds up the magnitudes of the edges that leave it; the embedding has the lowest row.",
)
# A later layer's patch overwrites an earlier one's, so effects cannot add up.
RESIDUAL = Track(
    name="residual",
    axes=("layer", "region"),
    has_heads=False,
    has_regions=True,
    adds_up=False,
    has_circuits=False,
    has_circuit_oracle=False,
    oracle_takes_options=False,
)
NEURONS = Track(
    name="neurons",
    axes=("layer", "neuron"),
    has_heads=False,
    has_neurons=True,
    map_note="A cell adds up the magnitudes of a layer's neurons.",
    has_circuit_oracle=False,
    tolerance=1e-4,
    oracle_pairs=16,
    timed_sites=256,
    schema_version=3,
)

TRACKS = {track.name: track for track in (NODES, EDGES, RESIDUAL, NEURONS)}
"""In the order in which a paper shows them."""


def find_track(name: str) -> Track:
    if name not in TRACKS:
        raise TruepatchError(f"There is no track {quote(name)}. Choose from: {', '.join(TRACKS)}.")
    return TRACKS[name]
