"""A user's scores or circuit as a claim: from JSON, numpy's arrays, a spreadsheet's table, or Python."""

import csv
import logging
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from truepatch.base.array_files import read_array_file
from truepatch.base.errors import TruepatchError, name_some, quote, shorten
from truepatch.base.user_files import MAX_FILE_BYTES, parse_json, read_bytes, read_text
from truepatch.oracle.claims import graph_file
from truepatch.oracle.claims.claim import Claim
from truepatch.oracle.claims.handed_in import (
    HandedIn,
    StatedModel,
    find_models,
    find_models_in_rows,
    is_model_field,
)
from truepatch.oracle.claims.labels import (
    axis_named,
    find_columns,
    is_pandas,
    is_rows,
    name_scores,
    use_labels,
)
from truepatch.oracle.claims.recorded import read_recorded, require_claim
from truepatch.records.tracks import Track, is_site_name
from truepatch.records.tracks.track import Site
from truepatch.records.types import Record
from truepatch.records.validation import as_record, as_record_without_oracle, has_no_oracle, looks_like_record

log = logging.getLogger(__name__)

_SCORE_KEYS = ("scores", "effects", "score")
"""`truepatch patch --json` prints the second, and a table's columns have the third."""
_NAME_KEYS = ("sites", "site", "names", "name", "site_names", "labels", "nodes", "edges", "neurons", "index")
_DOCUMENT_KEYS = {*_SCORE_KEYS, "circuit", "cfg", "nodes", "edges"}
_TRANSPOSED = dict.fromkeys(("rows", "row", "y"), "head") | dict.fromkeys(("columns", "cols", "x"), "layer")
_SAVE_NUMBERS = "Save a plain array of numbers with numpy.save, or numpy.savez(path, scores=…)."
_PICKLES = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".pickle")

_EXPECTED = 'Give JSON such as {"a9.h9": 0.4, …}, or CSV with the columns site,score.'
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]
"""A line number and its cells."""


def read_claim(path: Path, track: Track | None = None) -> HandedIn:
    """Read any kind of file of scores. A graph can hold two tracks' scores, and `track` chooses."""
    if path.suffix.lower() in _PICKLES:
        raise TruepatchError(
            f"{path}: is a pickle, which can run code and is never loaded. Save a tensor of scores with "
            'numpy.save("scores.npy", scores.detach().cpu().float().numpy()), or a graph of MIB with '
            'Graph.from_pt(path).to_json("graph.json").'
        )
    if path.suffix.lower() in (".npy", ".npz"):
        arrays = read_array_file(read_bytes(path), path, MAX_FILE_BYTES, _SAVE_NUMBERS)
        with _naming(path):
            return _read_plain(_name_arrays(arrays))
    text = read_text(path)
    if path.suffix.lower() == ".json" or text.lstrip().startswith(("{", "[")):
        return _read_document(parse_json(text, path), path, track)
    with _naming(path):
        return graph_file.read_dot(text) if graph_file.is_dot(text) else _read_table(text)


def as_claim(given: Any, track: Track | None) -> HandedIn:
    """Read what a file may hold, as a Python value; or a Claim, or anything that one takes as scores."""
    source = Path("scores")
    if isinstance(given, Mapping):
        if {str(key).strip().lower() for key in given} & _DOCUMENT_KEYS:
            return _read_document({str(key): _as_json(value) for key, value in given.items()}, source, track)
    elif not isinstance(given, Claim):
        items = _as_json(given)
        # Text such as "9.9" is a head. It is a score only among numbers that are not.
        if graph_file.is_edge_list(items) or (
            _is_names(items) and (all(map(is_site_name, items)) or not all(map(_is_number, items)))
        ):
            return _read_document(items, source, track)
    claim = given if isinstance(given, Claim) else Claim(scores=given)
    with _naming(source):
        scores = use_labels(claim.scores)
    return HandedIn(scores, claim.circuit, directions=claim.directions, models=_find_in_table(claim.scores))


def record_claim(record: Record) -> HandedIn:
    """Return its claim, to be scored against another oracle. Of several draws, that is the first."""
    require_claim(record)
    values, models = read_recorded(record), find_models({"model": record["model"]})
    scores, circuit = values.claims[0].scores, values.claims[0].circuit
    if values.claims[0].heads_only and scores is not None and (grid := values.track.head_grid(values.sites)):
        return HandedIn(scores.reshape(grid[0], -1)[:, :-1], models=models)
    return HandedIn(
        scores=None if scores is None else dict(zip(values.sites, scores.tolist(), strict=True)),
        circuit=None if circuit is None else list(compress(values.sites, circuit)),
        models=models,
    )


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Put the file's name before a reader's message."""
    try:
        yield
    except TruepatchError as error:
        raise TruepatchError(f"{path}{',' if str(error).startswith('line ') else ':'} {error}") from error


def _name_arrays(found: Mapping[str, Any]) -> dict[str, Any]:
    """Return arrays as JSON would hold them. The only array of numbers is "scores", whatever its name."""
    arrays = {name.strip().lower(): values for name, values in found.items()}
    fields = {
        name: _read_text(arrays.pop(name))
        for name, values in [*arrays.items()]
        if name in ("sites", "circuit") or (values.dtype.kind in "SU" and name != "scores")
    }
    if not arrays and "circuit" in fields:
        return fields
    if "scores" not in arrays and len(arrays) != 1:
        raise TruepatchError(f"has the arrays {name_some([*found]) or 'none'}. Name the right one scores.")
    scores = arrays.pop("scores" if "scores" in arrays else next(iter(arrays)))
    if scores.dtype.kind not in "biuf":
        raise TruepatchError(f"the scores are not real numbers. {_SAVE_NUMBERS}")
    if any(np.size(names) == scores.size for name, names in fields.items() if name != "circuit"):
        scores = scores.ravel()
    return {**fields, **_as_json(arrays), "scores": scores.astype(float).tolist()}


def _read_text(values: Any) -> str | list[str]:
    texts = [own.decode(errors="replace") if isinstance(own, bytes) else str(own) for own in values.ravel()]
    return texts if values.ndim else texts[0]


def _as_json(value: Any) -> Any:
    """Convert it to what JSON would hold, unless that would lose labels."""
    if isinstance(value, Mapping):
        return {_as_json(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return [*map(_as_json, value)]
    if is_pandas(value) and not (_is_column(value) and _is_names(value.tolist())):
        return value
    return value.name if isinstance(value, Site) else value.tolist() if hasattr(value, "tolist") else value


def _read_document(document: Any, path: Path, track: Track | None) -> HandedIn:
    if isinstance(document, dict) and document.get("partial") is True:
        raise TruepatchError(f"{path}: is the partial result of an interrupted run. Run it to its end.")
    if has_no_oracle(document):
        run = as_record_without_oracle(document, path)
        document = {"model": run["model"], **next(iter(run["claims"]), {})}
        document.pop("heads_only", None)  # reading fills it in, and a notice would call it ignored
    if looks_like_record(document):
        return record_claim(as_record(document, path))
    with _naming(path):
        return (
            graph_file.read_graph(document, track)
            if graph_file.looks_like_graph(document)
            else _read_plain(document)
        )


def _read_plain(document: Any) -> HandedIn:
    """Read scores, a circuit, or an object that has them beside other fields."""
    if graph_file.is_edge_list(document):
        return graph_file.read_edge_list(document)
    fields = (
        {key.strip().lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
    )
    if not fields.keys() & {*_SCORE_KEYS, "circuit"}:
        fields = {"circuit" if _is_names(document) else "scores": document}
    # A single number called "score" is a result that was noted beside the claim.
    key = next((key for key in _SCORE_KEYS if key in fields and not _is_number(fields[key])), "scores")
    given, circuit = fields.pop(key, None), fields.pop("circuit", None)
    if circuit is not None and not (isinstance(circuit, list) and all(isinstance(s, str) for s in circuit)):
        raise TruepatchError('"circuit" is not a list of names. Write it as ["a9.h9", "m0"].')
    scores = _label_scores(given, fields)
    if not isinstance(scores, dict | list | np.ndarray | None):
        raise TruepatchError(f"these are not scores. {_EXPECTED}")
    if isinstance(scores, dict) and (bad := [key for key, value in scores.items() if not _is_number(value)]):
        raise TruepatchError(f"the score of {name_some([*map(str, bad)])} is not a number. {_EXPECTED}")
    # `run --no-oracle` writes "measured", and `patch --json` much beside its effects.
    ignored = [name for name in fields if not is_model_field(name) and name not in ("sites", "measured")]
    if ignored and key != "effects":
        log.warning("The scores' other fields are ignored: %s.", name_some(ignored))
    return HandedIn(scores, circuit, models=find_models(fields) | _find_in_table(given))


def _label_scores(scores: Any, fields: dict[str, Any]) -> Any:
    """Apply the scores' own labels, or else the list of names among `fields`, which is taken out of them."""
    if isinstance(scores, dict) and (
        key := next((k for k in _NAME_KEYS if _has_rows_of(scores, fields.get(k))), None)
    ):
        return name_scores([*map(fields.pop(key).get, scores)], scores.values())
    if not _is_column(scores) and (not isinstance(scores, list) or is_rows(scores)):
        return use_labels(scores)
    if (key := _find_names(fields, len(scores))) is None:
        _refuse_other_labels(fields, scores)
        return use_labels(scores)
    names = fields.pop(key)
    if not isinstance(names, list) or len(names) != len(scores):
        raise TruepatchError(f'"{key}" and "scores" do not match. Give one distinct name for each score.')
    return name_scores(names, _as_json(list(scores)))


def _has_rows_of(column: Mapping[Any, Any], other: Any) -> bool:
    """Tell two columns of one table, as pandas' `to_dict` and `to_json` write them, each by row number."""
    return (
        isinstance(other, dict)
        and other.keys() == column.keys()
        and all(str(row).isdecimal() for row in column)
    )


def _find_names(fields: Mapping[str, Any], count: int) -> str | None:
    """Return the key of the list that names each score's site, whatever it is called."""
    if fields.get("sites") is not None:
        return "sites"
    lists = {key: value for key, value in fields.items() if isinstance(value, list) and value}
    texts = [key for key, value in lists.items() if len(value) == count and _is_names(value)]
    keys = (
        [key for key in texts if any(map(is_site_name, lists[key]))]
        or [key for key in lists if key in _NAME_KEYS and lists[key] != [*range(count)]]
        or [key for key in texts if len(set(lists[key])) == count]
    )
    if any(lists[key] != lists[keys[0]] for key in keys):
        raise TruepatchError(f'{name_some(keys)} may each name the sites. Call the right one "sites".')
    return keys[0] if keys else None


def _refuse_other_labels(fields: Mapping[str, Any], scores: Any) -> None:
    """Refuse to read `scores` by position if any field, at any depth, may give them another order."""
    lengths = {len(scores), *(len(row) for row in scores[:1] if isinstance(row, list))}
    for key, value in _walk(fields):
        if _may_reorder(key, value.tolist() if is_pandas(value) and value.ndim == 1 else value, lengths):
            raise TruepatchError(
                f"{quote(key)} labels the scores in a way that is not read. Give their names as "
                '"sites", such as "a9.h9", or leave it out and give layers × heads in order.'
            )


def _walk(fields: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        yield from _walk(value) if isinstance(value, Mapping) else [(str(key).strip().lower(), value)]


def _may_reorder(key: str, labels: Any, lengths: set[int]) -> bool:
    """`lengths` are those of the scores' axes."""
    if isinstance(labels, str):
        return _TRANSPOSED.get(key, "") == axis_named(labels)
    if not isinstance(labels, list) or labels == [*range(len(labels))]:
        return False
    if axis_named(key) or (len(labels) == 2 and [*map(axis_named, labels)] == ["head", "layer"]):
        return True
    if _is_names(labels):  # a few may be the top sites
        return sum(map(is_site_name, labels)) > max(lengths) / 2 and len(lengths) == 1
    if len(labels) not in lengths:
        return False
    is_of_places = all(isinstance(one, list) and [*map(type, one)] == [int, int] for one in labels)
    return is_of_places or ({*map(type, labels)} == {int} and sorted(labels) == [*range(len(labels))])


def _find_in_table(scores: Any) -> frozenset[StatedModel]:
    """Collect the models that rows or a DataFrame name."""
    if is_pandas(scores) and scores.ndim == 2:
        return find_models_in_rows(scores.columns, scores.itertuples(index=False, name=None))
    return frozenset[StatedModel]().union(*map(find_models, scores if is_rows(scores) else ()))


def _is_column(value: Any) -> bool:
    """Tell a Series whose index only numbers the rows of the table that it was taken from."""
    return is_pandas(value) and value.ndim == 1 and value.index.dtype.kind in "iu"


def _is_names(items: Any) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(item, str) for item in items)


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_NUMBER.fullmatch(value.strip())) and "," not in value
    return isinstance(value, int | float) and not isinstance(value, bool)


def _read_table(text: str) -> HandedIn:
    for delimiter in "\t;,|":
        rows = _split_rows(text, delimiter)
        if layout := _find_layout(rows):
            break
    else:
        raise TruepatchError(f"found no columns of sites and scores. {_EXPECTED}")
    start, site_column, score_column, width = layout
    cells: dict[str, tuple[int, str]] = {}
    for line, row in rows[start:]:
        if any(row[width:]):
            raise TruepatchError(
                f"line {line}: more cells than the table's {width} columns. If a comma is the "
                "decimal mark, separate the columns with semicolons."
            )
        site, score = ((row[column:] or [""])[0] for column in (site_column, score_column))
        if site in cells:
            raise TruepatchError(
                f"line {line}: {shorten(site)} was already scored on line {cells[site][0]}. Keep one."
            )
        # Some spreadsheets write a real minus sign, or keep the apostrophe that marks a cell as text.
        cells[site] = line, score.replace("−", "-").removeprefix("'")
    header = rows[start - 1][1] if start else []
    models = find_models_in_rows(header, (row for _, row in rows[start:]))
    return HandedIn(_parse_numbers(cells), models=models)


def _split_rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(text.split("\n"), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise TruepatchError(f"line {reader.line_num}: {error}. {_EXPECTED}") from error
    return [(line, row) for line, row in rows if any(row) and not row[0].startswith("#")]


def _find_layout(rows: list[Row]) -> tuple[int, int, int, int] | None:
    """Return (first row of data, site column, score column, width), passing over any titles."""
    for index, (_, row) in enumerate(rows):
        site, score = find_columns(row)
        if site is not None and score is not None:
            return index + 1, site, score, max(i for i, cell in enumerate(row) if cell) + 1
        if len(row) >= 2 and is_site_name(row[0]):
            return (index, 0, 1, 2) if not any(row[2:]) else None
    return None


def _parse_numbers(cells: dict[str, tuple[int, str]]) -> dict[str, float]:
    """Return the scores by site. A comma is the decimal mark only if the whole column leaves no doubt."""
    for site, (line, text) in cells.items():
        if not _NUMBER.fullmatch(text):
            raise TruepatchError(
                f"line {line}: the score of {quote(site)} is {quote(text)}, not a number. "
                "Write it like -0.25 or 1e-3, or remove a row that is not a site's."
            )
    with_comma = [(line, text) for line, text in cells.values() if "," in text]
    has_point = any("." in text for _, text in cells.values())
    if with_comma and (has_point or all(_COULD_BE_THOUSANDS.fullmatch(text) for _, text in with_comma)):
        raise TruepatchError(
            f"line {with_comma[0][0]}: the comma in {with_comma[0][1]!r} may mark decimals or "
            "thousands. Use a decimal point throughout, and no thousands separator."
        )
    return {site: float(text.replace(",", ".")) for site, (_, text) in cells.items()}
