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
EdgeSenders = Callable[[GraphInfo], Sequence[str]]
"""From a record's `oracle.graph` to the name of each edge's sender."""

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
        columns.sort(key=lambda column: column == "MLP")
        return cls(
            rows, columns, {site: (rows.index(r), columns.index(c)) for site, (r, c) in places.items()}
        )

    def image(self, values: Values) -> Values:
        image = np.full((len(self.rows), len(self.columns)), np.nan)
        image[tuple(np.array(list(self.cells.values())).T)] = values
        return image


def place_of(site: str) -> tuple[str, str]:
    """A node's layer and head, or a residual site's layer and region."""
    if node := _NODE.fullmatch(site):
        return node[1] or node[3], node[2] or "MLP"
    layer, _, region = site.partition(".")
    return ("in", "MLP") if site == "input" else (layer.removeprefix("r"), region)


class Study:
    """On a map, an edge study shows each sender's Σ|value| over its edges; a neuron study, each layer's."""

    def __init__(self, entries: Sequence[TaskEntry], senders: EdgeSenders, title: str) -> None:
        self.entries, self.row = entries, entries[0].row
        self._senders, self._oracle = senders, entries[0].records[0]["oracle"]
        self.title = title
        self.track = TRACKS[self.row["track"]]

    @cached_property
    def claims(self) -> list[MethodClaim]:
        """Those with scores. An edge record that was copied without its .npz has none to show."""
        found = []
        for entry in self.entries:
            if all(self._has_scores(record) for record in entry.records):
                by_seed = [self._draws(record) for record in entry.records]
                found.append(
                    MethodClaim(entry, np.vstack(by_seed), np.mean([draws[0] for draws in by_seed], axis=0))
                )
        return found

    @cached_property
    def exact(self) -> Values:
        """[site]. There must be a claim."""
        record = self.claims[0].entry.records[0]
        return np.asarray(
            self._arrays(record)["effects"] if self.track.is_large else self._oracle["effects"], float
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
        names = self._senders(graph) if (graph := self._oracle["graph"]) else self._oracle["sites"]
        if neurons := self._oracle["neurons"]:
            layers = range(neurons["n_layers"])
            return [f"m{layer}" for layer in layers], np.repeat(layers, len(self.exact) // len(layers))
        index = {name: number for number, name in enumerate(dict.fromkeys(names))}
        return list(index), np.array([index[name] for name in names])

    def _has_scores(self, record: Record) -> bool:
        is_whole = not self.track.is_large or record["path"].with_suffix(".npz").exists()
        return bool(is_whole and record["claims"] and all(claim["scores"] for claim in record["claims"]))

    def _draws(self, record: Record) -> Values:
        arrays = self._arrays(record)
        return np.array(
            [arrays[c["scores"]] if self.track.is_large else c["scores"] for c in record["claims"]], float
        )

    def _arrays(self, record: Record) -> Mapping[str, Any]:
        return read_arrays(record) if self.track.is_large else {}


def relative(values: Values) -> Values:
    """From −1 to 1, as a share of the largest. It also keeps sums of huge scores finite."""
    return np.asarray(values / (np.abs(values).max() or 1))
