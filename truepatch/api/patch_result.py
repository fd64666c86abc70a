"""What `patch` returns: its JSON, which can also give itself as a table, a heat map or a page."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from truepatch.api.display import MOST_ROWS, Result, html_image, html_table, largest
from truepatch.compare.board import title_of
from truepatch.compare.studies import Grid, place_of
from truepatch.oracle.core.sites import is_edge_name, parse_node
from truepatch.records.tracks import TRACKS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CELLS = 40


class PatchResult(Result):
    def __reduce__(self) -> Any:
        return PatchResult, (dict(self),)

    def to_frame(self) -> Any:
        """A pandas DataFrame with the columns site, at, effect, low and high."""
        import pandas as pd

        is_sweep, rows = self["experiment"]["by"], []
        for key, effect in (self["effects"] | {key: self[key] for key in ("joint",) if key in self}).items():
            site, at = key.split("@", 1) if is_sweep else (key, self["experiment"]["at"])
            rows.append((site, at, effect, *(self["intervals"][key] or (float("nan"),) * 2)))
        return pd.DataFrame(rows, columns=["site", "at", "effect", "low", "high"])

    def plot(self) -> "Figure":
        """A heat map. An axis of more than 40 sites keeps those with the largest effects."""
        from truepatch.compare.figures.heatmaps import effects_map

        effects = {cell: self["effects"][key] for key, cell in self._cells().items()}
        return effects_map(self._title(), self._axes(), effects)

    def to_html(self) -> str:
        """The heat map as a page to explore, which needs no other file."""
        from truepatch.compare.page import render
        from truepatch.compare.page.content import explorer_content

        cells = self._cells()
        grid = Grid.of(cells)
        effects = [self["effects"][key] for key in cells]
        return render({"studies": [explorer_content(self._title(), "", grid, effects, self._axes())]})

    def _summary(self) -> str:
        joint = f", together {self['joint']:+z.3f}" if "joint" in self else ""
        return f"{self._title()}: {len(self['effects']):,} effects on {self['pairs']} pairs{joint}"

    def _parts(self) -> Iterator[str]:
        from truepatch.compare.figures.style import figure_bytes

        def row(key: str, effect: float) -> dict[str, Any]:
            low, high = self["intervals"][key] or ("", "")
            return {"site": key, "effect": effect, "low": low, "high": high}

        yield html_table([row(*item) for item in largest(self["effects"])])
        if len(self["effects"]) > MOST_ROWS:
            yield html_image(figure_bytes(self.plot(), "png", dpi=90))

    def _title(self) -> str:
        heading = title_of(self)
        marks = {
            "partial": self["partial"],
            "screened": "screen" in self,
            "half precision": "precision" in self,
        }
        return heading + "".join(f" ({mark})" for mark, applies in marks.items() if applies)

    def _axes(self) -> tuple[str, str]:
        if by := self["experiment"]["by"]:
            return "site", by
        track = TRACKS[self["track"]]
        if not track.is_large and not track.has_regions and not all(map(parse_node, self["effects"])):
            return "site", "part or place"
        return ("sender", "receiver") if track.has_graph else track.axes

    def _cells(self) -> dict[str, tuple[str, str]]:
        """The row and column of each effect that is drawn."""
        cells = {key: self._cell(key) for key in self["effects"]}
        by_size = sorted(cells, key=lambda key: -abs(self["effects"][key]))
        rows, columns = (
            [*dict.fromkeys(cells[key][axis] for key in by_size)][:_MOST_CELLS] for axis in (0, 1)
        )
        return {
            key: (row, column) for key, (row, column) in cells.items() if row in rows and column in columns
        }

    def _cell(self, key: str) -> tuple[str, str]:
        if self["experiment"]["by"]:
            site, _, at = key.partition("@")
            return site, f"{at} {self['tokens'][at]!r}" if at in self.get("tokens", ()) else at
        site, is_placed, at = key.partition("@")
        if is_placed:
            return site, at
        if "<" in key and not is_edge_name(key):
            head, _, port = key.partition("<")
            return head, port.rstrip(">")
        if parse_node(key):
            return place_of(key)
        row, _, column = key.partition("->" if is_edge_name(key) else ".")
        return row, column or self["experiment"]["at"]
