"""What every kind of site answers. Its other half is its patcher, which needs torch."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from truepatch.base.errors import TruepatchError
from truepatch.records.scores import CIRCUIT_SCORES, FAITHFULNESS_HEADS, SITE_SCORES, SWAP_SCORES, Score

Use = Literal["circuits", "heads", "lesions", "options", "screening", "directions"]

_REFUSALS: dict[Use, str] = {
    "circuits": "The {} track has no circuits to run. Choose another --track.",
    "heads": "The {} track has no graph for MIB. Draw it with --format svg, or with `truepatch heatmap`.",
    "lesions": "Zero or mean ablation is of heads and MLPs, not of the {} track. Use --track nodes.",
    "options": "A {} oracle takes none of patch's options. Use `truepatch patch`.",
    "screening": "The {} track's sites are not screened. Leave out --tolerance.",
    "directions": 'directions belong to the residual track, not to {}. Use @method(tracks=("residual",))',
}


@dataclass(frozen=True)
class Grid:
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Mapping[str, tuple[int, int]]
    """Each site's row and column, by its name."""
    axes: tuple[str, str]
    """What the rows and the columns are."""
    note: str = ""
    """What a cell shows, if it is not one site."""

    @classmethod
    def of(cls, places: Mapping[str, tuple[str, str]], axes: tuple[str, str], note: str = "") -> "Grid":
        """Make the grid on which each site has the given labels of its row and its column."""
        rows, columns = ([*dict.fromkeys(place[axis] for place in places.values())] for axis in (0, 1))
        columns = _sort_columns(columns)
        cells = {site: (rows.index(row), columns.index(column)) for site, (row, column) in places.items()}
        return cls(rows, columns, cells, axes, note)

    def image(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return [row, column], with NaN where there is no site. Sites that share cells add magnitudes."""
        image = np.full((len(self.rows), len(self.columns)), np.nan)
        image.flat[self._flat] = values
        if np.bincount(self._flat).max() > 1:
            image.flat[self._flat] = np.bincount(self._flat, np.abs(values))[self._flat]
        return image

    @cached_property
    def _flat(self) -> NDArray[np.intp]:
        return np.array([row * len(self.columns) + column for row, column in self.cells.values()])


def _sort_columns(columns: list[str]) -> list[str]:
    """Sort numbered columns, between any mixer and the MLP. Other names keep their order."""
    numbers = [re.fullmatch(r"[nf]?(-?\d+)|MLP|mixer", column) for column in columns]
    if not all(numbers):
        return columns
    ends = {"mixer": -np.inf, "MLP": np.inf}
    places = {found[0]: float(found[1] or ends[found[0]]) for found in numbers if found}
    return sorted(columns, key=places.__getitem__)


@dataclass(frozen=True)
class Site:
    """The output of one attention head, or of an MLP where `head` is None. Other kinds are subclasses."""

    layer: int
    head: int | None = None
    region: str | None = None

    @property
    def name(self) -> str:
        return f"m{self.layer}" if self.head is None else f"a{self.layer}.h{self.head}"


@dataclass(frozen=True)
class Effort:
    """How hard to search for the best circuits. The first four fields are the nested mask's."""

    steps: int
    sizes_per_step: int
    pairs_per_step: int
    learning_rate: float
    largest_swapped: int
    """Above this size one swap changes too little to be told from chance."""
    candidates: int
    """How many sites are tried for dropping, and how many for adding."""
    rounds: int
    swap_pairs: int

    @property
    def passes(self) -> int:
        return self.steps * self.sizes_per_step * self.pairs_per_step


class Track(ABC):
    """A kind of site. Its sites are patched, claimed and ranked together."""

    name: str
    about = "sites"
    """What its sites are, in a few words."""
    unit = "site"
    """What one of its sites is called."""
    axes: tuple[str, str]
    """What the rows and the columns of `cell` are."""
    patcher: str
    """Its subclass of `SitePatcher`, as module:name. Only the engine imports that."""
    circuit_patcher: str | None = None
    """One that is quicker for gates of 0 and 1 on the fast path, if there is one."""
    uses: tuple[Use, ...] = ("circuits", "options")
    """Its sites can be run as *circuits*, belong to *heads* and MLPs, and take *lesions*, an oracle's
    *options*, *screening* to a tolerance, and *directions* in a claim, as far as these are listed."""
    is_large = False
    """Its sites are too many to list, so a record has their values in its .npz."""
    adds_up = True
    """Its effects can be expected to add up, so its oracle has a bank of joint interventions."""
    tolerance: float | None = None
    """To which a sweep of all its sites is screened, unless another is asked for."""
    oracle_pairs: int | None = None
    """About how many pairs of each split its oracle takes; by default all."""
    shard_pairs = 8
    """How many pairs are patched at every site between two checkpoints."""
    timed_sites = 24
    """How many sites fill the batches, when a sample is timed."""
    search: Effort | None = None
    """How its best-known circuits are found on GPT-2, if it has any. A smaller model takes fewer steps."""

    @abstractmethod
    def spell(self, text: str) -> str | None:
        """Return the name of the site that a user means by this text, or None if it is not of this kind."""

    @abstractmethod
    def cell(self, name: str) -> tuple[str, str]:
        """Return the site's row and column in a table of effects."""

    def map(self, names: Sequence[str]) -> Grid | None:
        """Lay all of a model's sites out for a picture, or return None if no picture would say anything."""
        return Grid.of({name: self.cell(name) for name in names}, self.axes)

    def node_of(self, name: str) -> str:
        """Return the name of the head or MLP whose output the site carries, on a track that uses heads."""
        return name

    def head_grid(self, names: Sequence[str]) -> tuple[int, int] | None:
        """Return (layers, heads), if a claim about these sites may be such an array of the heads alone."""
        return None

    def summarise(self, names: Sequence[str]) -> dict[str, Any]:
        """Return the fields by which an oracle and its records say which sites they have."""
        return {"sites": [*names]}

    def expand(self, fields: Mapping[str, Any]) -> Sequence[str]:
        """Return the names of the sites, given the fields that `summarise` made."""
        return [*fields["sites"]]

    def count(self, fields: Mapping[str, Any]) -> int:
        """Return how many sites `expand` would list, which is 0 if the fields are another track's."""
        return len(fields["sites"])

    def require(self, use: Use) -> None:
        """Refuse a use that its sites cannot be put to."""
        if use not in self.uses:
            raise TruepatchError(_REFUSALS[use].format(self.name))

    @property
    def has_circuits(self) -> bool:
        return "circuits" in self.uses

    @property
    def scores(self) -> list[Score]:
        """The columns of its tables."""
        return [
            *(CIRCUIT_SCORES if self.has_circuits else ()),
            *(SWAP_SCORES if "directions" in self.uses else ()),
            *(score for score in SITE_SCORES if "heads" in self.uses or score != FAITHFULNESS_HEADS),
        ]
