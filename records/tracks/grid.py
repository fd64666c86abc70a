"""Where sites lie on a map."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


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
