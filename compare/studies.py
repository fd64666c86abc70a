"""One oracle's exact effects beside each method's claim, site by site."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepatch.compare.board import Row, TaskEntry, value_of
from truepatch.records.scores import FAITHFULNESS
from truepatch.records.store import read_arrays
from truepatch.records.tracks import TRACKS
from truepatch.records.types import GraphInfo, Record

Values = NDArray[np.float64]
EdgeNames = Callable[[GraphInfo], Sequence[str]]
"""From a record's `oracle.graph` to the names of its edges."""

SAME_SCALE = 3
_NODE = re.compile(r"a(\d+)\.h(\d+)|m(\d+)")


@dataclass(frozen=True)
class MethodClaim:
    entry: TaskEntry
    draws: Values
    """[draw, site], of all seeds."""
    scores: Values
    """[site]: the mean over seeds of the first draw. A mean of random draws would look flat."""

    @property
    def row(self) -> Row:
        return self.entry.row

    @property
    def faithfulness(self) -> float:
        return value_of(FAITHFULNESS, self.row)


@dataclass(frozen=True)
class Grid:
    """Where sites lie on a map."""

    rows: Sequence[str]
    columns: Sequence[str]
    cells: Mapping[str, tuple[int, int]]

    @classmethod
    def of(cls, places: Mapping[str, tuple[str, str]]) -> "Grid":
        rows, columns = (list(dict.fromkeys(place[axis] for place in places.values())) for axis in (0, 1))
        columns = in_order(columns)
        return cls(
            rows, columns, {site: (rows.index(r), columns.index(c)) for site, (r, c) in places.items()}
        )

    def image(self, values: Values) -> Values:
        image = np.full((len(self.rows), len(self.columns)), np.nan)
        image[tuple(np.array(list(self.cells.values())).T)] = values
        return image


def in_order(columns: Sequence[str]) -> list[str]:
    """Sort numbered columns, between any mixer and the MLP. Other names keep their order."""
    numbers = [re.fullmatch(r"[nf]?(-?\d+)|MLP|mixer", column) for column in columns]
    if not all(numbers):
        return [*columns]
    ends = {"mixer": -np.inf, "MLP": np.inf}
    places = {found[0]: float(found[1] or ends[found[0]]) for found in numbers if found}
    return sorted(columns, key=places.__getitem__)


def place_of(site: str) -> tuple[str, str]:
    """A node's layer and head, or a residual site's layer and region."""
    if mixer := re.fullmatch(r"mix(\d+)", site):
        return mixer[1], "mixer"
    if node := _NODE.fullmatch(site):
        return node[1] or node[3], node[2] or "MLP"
    layer, _, region = site.partition(".")
    return ("in", "MLP") if site == "input" else (layer.removeprefix("r"), region)


class Study:
    """On a map, an edge study shows each sender's Σ|value| over its edges; a neuron study, each layer's."""

    def __init__(self, entries: Sequence[TaskEntry], edge_names: EdgeNames, title: str) -> None:
        self.entries, self.row = entries, entries[0].row
        self._edge_names, self._oracle = edge_names, entries[0].records[0]["oracle"]
        self.title = title
        self.track = TRACKS[self.row["track"]]

    @cached_property
    def claims(self) -> list[MethodClaim]:
        """Those with scores."""
        found = []
        for entry in self.entries:
            if self.can_show(entry) and all(
                c["scores"] for record in entry.records for c in record["claims"]
            ):
                by_seed = [self._draws(record) for record in entry.records]
                found.append(
                    MethodClaim(entry, np.vstack(by_seed), np.mean([draws[0] for draws in by_seed], axis=0))
                )
        return found

    @cached_property
    def exact(self) -> Values:
        """[site]. There must be an entry that can be shown."""
        record = next(filter(self.can_show, self.entries)).records[0]
        return np.asarray(
            self._arrays(record)["effects"] if self.track.is_large else self._oracle["effects"], float
        )

    @cached_property
    def sites(self) -> Sequence[str]:
        if neurons := self._oracle["neurons"]:
            return [f"m{layer}.n{n}" for layer in range(neurons["n_layers"]) for n in range(neurons["d_mlp"])]
        return self._edge_names(graph) if (graph := self._oracle["graph"]) else self._oracle["sites"]

    def can_show(self, entry: TaskEntry) -> bool:
        """An edge record that was copied without its .npz has nothing to show."""
        return all(
            record["claims"] and (not self.track.is_large or record["path"].with_suffix(".npz").exists())
            for record in entry.records
        )

    def named(self, entry: TaskEntry) -> NDArray[np.bool_]:
        """[site], of its first seed and draw."""
        record = entry.records[0]
        named: Any = record["claims"][0]["named"]
        return np.asarray(
            self._arrays(record)[named] if self.track.is_large else np.isin(self.sites, named), bool
        )

    @cached_property
    def grid(self) -> Grid:
        return Grid.of({site: place_of(site) for site in self._mapped[0]})

    def mapped(self, values: Values) -> Values:
        """In the order of the grid's cells."""
        return (
            np.asarray(np.bincount(self._mapped[1], np.abs(values)), float) if self.track.is_large else values
        )

    @cached_property
    def _mapped(self) -> tuple[list[str], NDArray[np.intp]]:
        names = [site.partition("." if self.track.has_neurons else "->")[0] for site in self.sites]
        index = {name: number for number, name in enumerate(dict.fromkeys(names))}
        return list(index), np.array([index[name] for name in names])

    def _draws(self, record: Record) -> Values:
        arrays = self._arrays(record)
        return np.array(
            [arrays[c["scores"]] if self.track.is_large else c["scores"] for c in record["claims"]], float
        )

    def _arrays(self, record: Record) -> Mapping[str, Any]:
        return read_arrays(record) if self.track.is_large else {}


def is_an_estimate(scores: Values, exact: Values) -> bool:
    """Whether the scores are on the scale of the effects."""
    total, wanted = np.abs(scores).clip(max=1e9).sum(), np.abs(exact).sum()
    return bool(wanted / SAME_SCALE < total < wanted * SAME_SCALE)


def relative(values: Values) -> Values:
    """From −1 to 1, as a share of the largest. It also keeps sums of huge scores finite."""
    return np.asarray(values / (np.abs(values).max() or 1))
