"""Scores that carry labels: pandas' objects, rows, and names beside a list. Labels are used, or refused."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.records.tracks import is_site_name
from truepatch.records.tracks.track import Site

_SITE_COLUMNS, _SCORE_COLUMNS = ("site", "node", "name"), ("score", "effect", "value")
_LAYER, _HEAD = "layer", "head"
_AXIS_NAME = re.compile(r"(?<![a-z])(layer|block|head)s?(?![a-z])|\A([lh])\Z")
_LABEL = re.compile(r"(layer|block|head|l|h)?[ ._-]?(\d{1,4})(?:\.0)?")
_OF_AN_MLP = ("mlp", "m", "nan", "none", "<na>")
"""In a column of heads. `Site` has None there."""
_REMEDY = 'Label them with site names such as "a9.h9", or with the axes layer and head.'


def use_labels(given: Any) -> Any:
    """Return labelled scores by site name, or heads as a layers × heads array, and others as they are."""
    if hasattr(given, "to_pandas") and hasattr(given, "dims") and given.ndim <= 2:  # xarray's
        given = given.to_pandas()
    if is_rows(given):
        return _read_rows(given)
    if isinstance(given, list) and given and all(map(_is_named_score, given)):  # as a dict's items are
        return name_scores(*zip(*given, strict=True))
    if not is_pandas(given):
        return given
    return _read_series(given) if given.ndim == 1 else _read_frame(given)


def is_pandas(given: Any) -> bool:
    """Tell a Series or a DataFrame without importing pandas, which takes as long as scoring."""
    return hasattr(given, "iloc")


def is_rows(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and all(isinstance(row, Mapping) for row in given)


def is_counter(index: Any) -> bool:
    """Tell whether a pandas index only counts its rows, so that it says nothing of their sites."""
    return bool(index.dtype.kind in "iu" and index.is_monotonic_increasing and index.is_unique)


def name_scores(names: Sequence[Any], scores: Iterable[Any]) -> dict[Any, Any]:
    if numbers := [str(name) for name in names if not isinstance(name, str | Site)]:
        raise TruepatchError(f"the scores are labelled {name_some(numbers)}, which is not text. {_REMEDY}")
    if repeated := [str(name) for name, count in Counter(names).items() if count > 1]:
        raise TruepatchError(f"{name_some(repeated)} is scored twice. Keep one score for each site.")
    return dict(zip(names, scores, strict=True))


def find_columns(header: Iterable[Any]) -> tuple[int | None, int | None]:
    """Return the places of the sites and of the scores among a table's headings."""
    headings = [str(heading).strip().lower() for heading in header]

    def find(*choices: Sequence[str]) -> int | None:
        for accepted in choices:
            if len(found := [place for place, heading in enumerate(headings) if heading in accepted]) == 1:
                return found[0]
        return None

    return find(["site"], _SITE_COLUMNS, ["edge"]), find(["score"], _SCORE_COLUMNS)


def axis_named(name: Any) -> str | None:
    """Return "layer" or "head" for a name such as Layers or head_index."""
    kinds = {_kind(word or letter) for word, letter in _AXIS_NAME.findall(str(name).strip().lower())}
    return kinds.pop() if len(kinds) == 1 else None


def _kind(word: str) -> str:
    return _HEAD if word.startswith("h") else _LAYER


def _read_rows(rows: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    names, scores = [], []
    for number, row in enumerate(rows, 1):
        site, score = find_columns(row)
        if site is None or score is None:
            raise TruepatchError(
                f'row {number} lacks a site or a score. Write each as {{"site": "a9.h9", "score": 0.4}}.'
            )
        cells = list(row.values())
        names.append(cells[site])
        scores.append(cells[score])
    return name_scores(names, scores)


def _read_series(series: Any) -> Any:
    index = series.index
    if index.nlevels == 2:
        return _read_grid(index.get_level_values(0), index.get_level_values(1), series.tolist())
    if is_counter(index):
        return series.to_numpy()
    if index.dtype.kind in "iu":
        # Sorting leaves such an index, whether it took the scores out of the sites' order or into it.
        raise TruepatchError(
            f"the scores' index is numbers out of order ({name_some([*map(str, index[:4])])}, …), so their "
            "sites are in doubt. Index them by site name, or give an array in the order of the sites."
        )
    return name_scores(index.tolist(), series.tolist())


def _read_frame(frame: Any) -> Any:
    height, width = frame.shape
    site, score = find_columns(frame.columns)
    if width == 2 and height and site is None and _is_name(frame.iloc[0, 0]):
        site = 0
    if width == 2 and site is not None:
        score = 1 - site
    if site is not None and score is not None:
        return name_scores(frame.iloc[:, site].tolist(), frame.iloc[:, score].tolist())
    if width == 1:
        return _read_series(frame.iloc[:, 0])
    if height == 1 and any(map(_is_name, frame.columns)):
        return _read_series(frame.iloc[0])
    if score is not None:
        axes = [frame.iloc[:, place] for place, heading in enumerate(frame.columns) if axis_named(heading)]
        if not is_counter(frame.index) and frame.index.dtype.kind not in "iu":
            return _read_series(frame.iloc[:, score])
        if len(axes) == 2:
            return _read_grid(axes[0], axes[1], frame.iloc[:, score].tolist())
    if site is not None or score is not None or any(map(_is_name, frame.index[:1])):
        raise TruepatchError(
            f"the table's columns are {name_some([*map(str, frame.columns)])}. Name that of the sites site, "
            "and that of the scores score."
        )
    rows, columns = np.indices(frame.shape).reshape(2, -1)
    return _read_grid(frame.index[rows], frame.columns[columns], frame.to_numpy().ravel().tolist())


def _is_named_score(item: Any) -> bool:
    return (
        isinstance(item, list | tuple) and len(item) == 2 and _is_name(item[0]) and isinstance(item[1], Real)
    )


def _is_name(label: Any) -> bool:
    return isinstance(label, Site) or (isinstance(label, str) and is_site_name(label))


def _read_grid(first: Any, second: Any, scores: Sequence[Any]) -> Any:
    """Read scores that each have a label on two axes. If neither says what it is, layers come first."""
    (first_kind, layers), (second_kind, heads) = _read_axis(first), _read_axis(second)
    if first_kind and first_kind == second_kind:
        raise TruepatchError(f"both axes of the scores are {first_kind}s. {_REMEDY}")
    if first_kind == _HEAD or second_kind == _LAYER:
        layers, heads = heads, layers
    if None in layers:
        raise TruepatchError(f"a score has no layer. {_REMEDY}")
    by_name = name_scores([Site(*place).name for place in zip(layers, heads, strict=True)], scores)
    rows, columns = set(layers), set(heads)
    if len(by_name) != len(rows) * len(columns) or not (_is_whole(rows) and _is_whole(columns)):
        return by_name
    return [[by_name[Site(layer, head).name] for head in sorted(columns)] for layer in sorted(rows)]


def _is_whole(numbers: set[Any]) -> bool:
    """Tell whether they count from 0 or from 1 with no gap. The grid's shape is checked later."""
    return numbers in (set(range(len(numbers))), set(range(1, len(numbers) + 1)))


def _read_axis(axis: Any) -> tuple[str | None, list[Any]]:
    """Return whether its name or labels say layer or head, and each label's number, or None for an MLP."""
    kinds = {axis_named(axis.name)} - {None}
    if axis.name is not None and not kinds and not re.fullmatch(r"dim_\d", str(axis.name)):
        raise TruepatchError(f"the scores have an axis named {quote(str(axis.name))}. {_REMEDY}")
    numbers: list[int | None] = []
    for label in axis:
        text = str(label).strip().lower()
        if found := _LABEL.fullmatch(text):
            kinds |= {_kind(found[1])} if found[1] else set()
            numbers.append(int(found[2]))
        elif text in _OF_AN_MLP:
            kinds.add(_HEAD)
            numbers.append(None)
        else:
            raise TruepatchError(f"the scores' label {quote(str(label))} is no layer or head. {_REMEDY}")
    if len(kinds) > 1:
        raise TruepatchError(f"one axis of the scores has both layers and heads. {_REMEDY}")
    return next(iter(kinds), None), numbers
