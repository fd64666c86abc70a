"""What `patch` returns: its JSON, which can also be a table, a heat map or a page, and the files of those."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from truepatch.api.display import MOST_ROWS, Result, html_image, html_table, largest
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import require_free, write_unless_different
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.naming import title_of
from truepatch.records.tracks import TRACKS
from truepatch.records.tracks.track import Grid
from truepatch.tasks.readers.spec_file import Spec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CELLS = 40


def _in_order(row: str) -> tuple[float, bool, list[int]]:
    """Order rows by layer, with heads before the MLP. The embedding is first, and the joint effect last."""
    numbers = [*map(int, re.findall(r"\d+", row))]
    return (numbers[0] if numbers else -1 if row == "input" else inf), row.startswith("m"), numbers


class PatchResult(Result):
    def __reduce__(self) -> Any:
        return PatchResult, (dict(self),)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with the columns site, at, effect, low and high."""
        import pandas as pd

        is_sweep, rows = self["experiment"]["by"], []
        for key, effect in (self["effects"] | {key: self[key] for key in ("joint",) if key in self}).items():
            site, at = key.split("@", 1) if is_sweep else (key, self["experiment"]["at"])
            rows.append((site, at, effect, *(self["intervals"][key] or (float("nan"),) * 2)))
        return pd.DataFrame(rows, columns=["site", "at", "effect", "low", "high"])

    def plot(self) -> "Figure":
        """Draw a heat map. An axis of more than 40 sites keeps those with the largest effects."""
        from truepatch.compare.figures.maps import effects_map

        cells = self._cells()
        return effects_map(self._title(), Grid.of(cells, self._axes()), [*map(self["effects"].get, cells)])

    def to_html(self) -> str:
        """Return the heat map as a page to explore, which needs no other file."""
        from truepatch.compare.page.content import explorer_content, render, rounded

        cells, left_out = self._cells(), ""
        if len(cells) < len(self["effects"]):
            left_out = (
                f"Only {len(cells):,} of the {len(self['effects']):,} effects are drawn: those in the "
                f"{_MOST_CELLS} rows and columns with the largest. --csv has them all."
            )
        effects = [self["effects"][key] for key in cells]
        content = explorer_content(self._title(), left_out, Grid.of(cells, self._axes()), effects)
        intervals = [found and rounded(found) for found in map(self["intervals"].get, cells)]
        lead = f"On {self['pairs']} pairs, with 95% intervals."
        if "joint" in self:
            reach = self["intervals"]["joint"]
            span = f" ({reach[0]:.3g} to {reach[1]:.3g})" if reach else ""
            lead += f" All together: {self['joint']:.3g}{span}."
        return render({"studies": [content | {"intervals": intervals, "lead": lead}]})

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
        marks = {
            "partial": self["partial"],
            "screened": "screen" in self,
            "half precision": "precision" in self,
        }
        return title_of(self) + "".join(f" ({mark})" for mark, applies in marks.items() if applies)

    def _axes(self) -> tuple[str, str]:
        if by := self["experiment"]["by"]:
            return "site", by
        track = TRACKS[self["track"]]
        is_finer = not all(map(track.spell, self["effects"]))
        return ("site", "part or place") if is_finer else track.axes

    def _cells(self) -> dict[str, tuple[str, str]]:
        """Return the row and column of each effect that is drawn."""
        cells = {key: self._cell(key) for key in self["effects"]}
        by_size = sorted(cells, key=lambda key: -abs(self["effects"][key]))
        rows, columns = (
            [*dict.fromkeys(cells[key][axis] for key in by_size)][:_MOST_CELLS] for axis in (0, 1)
        )
        kept = [(key, cell) for key, cell in cells.items() if cell[0] in rows and cell[1] in columns]
        return dict(sorted(kept, key=lambda item: _in_order(item[1][0])))

    def _cell(self, key: str) -> tuple[str, str]:
        if self["experiment"]["by"]:
            site, _, at = key.partition("@")
            return site, f"{at} {self['tokens'][at]!r}" if at in self.get("tokens", ()) else at
        if (track := TRACKS[self["track"]]).spell(key):
            return track.cell(key)
        mark = next((mark for mark in "@<." if mark in key), ".")
        site, _, part = key.partition(mark)
        return site, part.removesuffix(">") or self["experiment"]["at"]


@dataclass(frozen=True)
class Outputs:
    """The files that `patch` is asked to write."""

    csv: Path | None
    figure: Path | None
    html: Path | None
    spec: Path | None
    force: bool

    @classmethod
    def checked(cls, given: Sequence[PathOrName | None], force: bool, is_group: bool) -> Self:
        """Refuse before the work what could not be written after it. `given` are the paths, in order."""
        csv, figure, html, spec = paths = [None if path is None else user_path(path) for path in given]
        if any(paths) and is_group:
            raise TruepatchError("--csv, --figure, --html and --save-spec are for one task. Name one.")
        if figure and figure.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise TruepatchError(f"{figure}: cannot draw that kind of file. End it in .png, .pdf or .svg.")
        for path in filter(None, paths):
            require_free(path, force)
        return cls(csv, figure, html, spec, force)

    def write(self, result: PatchResult, spec: Spec | None) -> None:
        if self.csv:
            write_unless_different(self.csv, result.to_frame().to_csv(index=False).encode(), self.force)
        if self.html:
            write_unless_different(self.html, result.to_html().encode(), self.force)
        if self.figure:
            from truepatch.compare.figures.style import figure_bytes

            drawn = figure_bytes(result.plot(), self.figure.suffix[1:].lower())
            write_unless_different(self.figure, drawn, self.force)
        if self.spec and spec:
            write_unless_different(self.spec, spec.content(self.spec), self.force)
