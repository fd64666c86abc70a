"""A user's scores or circuit, in a file or in Python, as a claim."""

import csv
import logging
import re
from collections.abc import Mapping, Set
from itertools import compress
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, quote, shorten
from truepatch.base.user_files import parse_json, read_text
from truepatch.oracle.claims.array_file import array_claim, is_array_file
from truepatch.oracle.claims.circuit_files import dot_claim, edge_list_claim, is_dot, is_edge_list
from truepatch.oracle.claims.claim import Claim, head_grid
from truepatch.oracle.claims.graph_file import graph_claim, looks_like_graph, stated_model
from truepatch.oracle.claims.recorded import read_recorded, require_claim
from truepatch.oracle.core.models import pinned_name
from truepatch.oracle.core.sites import Site, is_site_name
from truepatch.records.store import as_record
from truepatch.records.tracks import Track
from truepatch.records.types import Record
from truepatch.records.validation import looks_like_record

log = logging.getLogger(__name__)

_SITE_COLUMNS, _SCORE_COLUMNS = ("site", "node", "name"), ("score", "effect", "value")
_DOCUMENT_KEYS = {"scores", "circuit", "effects", "cfg", "nodes", "edges"}
_EXPECTED = 'Give JSON such as {"a9.h9": 0.4, …}, or CSV with the columns site,score.'
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]
"""A line number and its cells."""


def read_claim(path: Path, model: str, track: Track | None = None) -> Claim:
    """`model` is the name of the model that the scores are meant for. A graph can hold two tracks' scores."""
    if is_array_file(path):
        return array_claim(path)
    text = read_text(path)
    if path.suffix.lower() == ".json" or text.lstrip().startswith(("{", "[")):
        return _from_document(parse_json(text, path), path, model, track)
    return dot_claim(text, path) if is_dot(text) else Claim(scores=_from_table(text, path))


def as_claim(given: Any, model: str, track: Track | None) -> Claim:
    """What a file may hold, as a Python value; or anything that Claim takes as scores."""
    source = Path("scores")
    if isinstance(given, Claim):
        return given
    if hasattr(given, "itertuples") and not all(dtype.kind in "biuf" for dtype in given.dtypes):
        return Claim(scores=_from_table(given.to_csv(index=False), source))
    names = [*given.index] if hasattr(given, "to_numpy") and given.size == len(given) else []
    if names and all(isinstance(name, str) and is_site_name(name) for name in names):  # a Series, or a column
        return _from_json({"sites": names, "scores": given.to_numpy().ravel().tolist()}, source, model)
    if isinstance(given, Mapping):
        if not {str(key).strip().lower() for key in given} & _DOCUMENT_KEYS:
            return Claim(scores=given)
        return _from_document({str(key): _plain(value) for key, value in given.items()}, source, model, track)
    if is_edge_list(items := _plain(given)) or (_is_circuit(items) and not _is_number(items[0])):
        return _from_json(items, source, model)
    return Claim(scores=given)


def _plain(value: Any) -> Any:
    """As JSON would hold it."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return [*map(_plain, value)]
    return value.name if isinstance(value, Site) else value.tolist() if hasattr(value, "tolist") else value


def _from_document(document: Any, path: Path, model: str, track: Track | None) -> Claim:
    if isinstance(document, dict) and document.get("partial") is True:
        raise TruepatchError(f"{path}: is the partial result of an interrupted run. Run it to its end.")
    if looks_like_record(document):
        return record_claim(as_record(document, path), model)
    if looks_like_graph(document):
        _require_model(stated_model(document), model, path)
        return graph_claim(document, path, track)
    return _from_json(document, path, model)


def _is_circuit(document: Any) -> bool:
    return isinstance(document, list) and bool(document) and all(isinstance(item, str) for item in document)


def record_claim(record: Record, model: str) -> Claim:
    """Its claim, to be scored against another oracle. Of several draws, the first."""
    _require_model(record["model"], model, record["path"])
    require_claim(record)
    values = read_recorded(record)
    scores, circuit = values.claims[0].scores, values.claims[0].circuit
    if values.claims[0].heads_only:
        assert scores is not None
        return Claim(scores=scores.reshape(head_grid(values.sites)[0], -1)[:, :-1])
    return Claim(
        scores=None if scores is None else dict(zip(values.sites, scores.tolist(), strict=True)),
        circuit=None if circuit is None else list(compress(values.sites, circuit)),
    )


def _from_json(document: Any, path: Path, model: str) -> Claim:
    if is_edge_list(document):
        return edge_list_claim(document, path)
    parts = (
        {key.strip().lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
    )
    if "effects" in parts and "scores" not in parts:  # what `truepatch patch --json` prints
        parts = {"scores": parts["effects"], "model": parts.get("model")}
    if "scores" not in parts and "circuit" not in parts:
        parts = {"circuit" if _is_circuit(document) else "scores": document}
    scores, circuit, sites, stated = (parts.pop(key, None) for key in ("scores", "circuit", "sites", "model"))
    parts.pop("measured", None)  # of `run --no-oracle`
    if parts:
        log.warning("%s: ignored %s.", path, name_some(list(parts)))
    _require_model(stated, model, path)
    if sites is not None and isinstance(scores, list):
        if not isinstance(sites, list) or not len(set(map(str, sites))) == len(sites) == len(scores):
            raise TruepatchError(
                f'{path}: "sites" and "scores" do not match. Give one distinct name for each score.'
            )
        scores = dict(zip(map(str, sites), scores, strict=True))
    if not isinstance(scores, dict | list | None):
        raise TruepatchError(f"{path}: these are not scores. {_EXPECTED}")
    if circuit is not None and not (isinstance(circuit, list) and all(isinstance(s, str) for s in circuit)):
        raise TruepatchError(f'{path}: "circuit" is not a list of names. Write it as ["a9.h9", "m0"].')
    if isinstance(scores, dict) and (bad := [key for key, value in scores.items() if not _is_number(value)]):
        raise TruepatchError(f"{path}: the score of {name_some(bad)} is not a number. {_EXPECTED}")
    return Claim(scores=scores, circuit=circuit)


def _require_model(stated: Any, model: str, path: Path) -> None:
    """Models of one shape have the same site names, so only the file's own word can tell them apart."""
    name = stated.get("name") if isinstance(stated, dict) else stated
    if isinstance(name, str) and pinned_name(name) not in (None, pinned_name(model)):
        raise TruepatchError(f"{path}: these scores are for {name}, not {model}. Give --model {name}.")


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_NUMBER.fullmatch(value.strip())) and "," not in value
    return isinstance(value, int | float) and not isinstance(value, bool)


def _from_table(text: str, path: Path) -> dict[str, float]:
    for delimiter in "\t;,|":
        rows = _rows(text, delimiter, path)
        if layout := _find_layout(rows):
            break
    else:
        raise TruepatchError(f"{path}: found no columns of sites and scores. {_EXPECTED}")
    start, site_column, score_column, width = layout
    cells: dict[str, tuple[int, str]] = {}
    for line, row in rows[start:]:
        if any(row[width:]):
            raise TruepatchError(
                f"{path}, line {line}: more cells than the table's {width} columns. If a comma is the "
                "decimal mark, separate the columns with semicolons."
            )
        site, score = ((row[column:] or [""])[0] for column in (site_column, score_column))
        if site in cells:
            raise TruepatchError(
                f"{path}, line {line}: {shorten(site)} was already scored on line {cells[site][0]}. Keep one."
            )
        # Some spreadsheets write a real minus sign, or keep the apostrophe that marks a cell as text.
        cells[site] = line, score.replace("−", "-").removeprefix("'")
    return _numbers(cells, path)


def _rows(text: str, delimiter: str, path: Path) -> list[Row]:
    reader = csv.reader(text.split("\n"), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise TruepatchError(f"{path}, line {reader.line_num}: {error}. {_EXPECTED}") from error
    return [(line, row) for line, row in rows if any(row) and not row[0].startswith("#")]


def _find_layout(rows: list[Row]) -> tuple[int, int, int, int] | None:
    """(first row of data, site column, score column, width). Titles above the header are passed over."""
    for index, (_, row) in enumerate(rows):
        header = [cell.lower() for cell in row]
        site, score = _column(header, _SITE_COLUMNS), _column(header, _SCORE_COLUMNS)
        site = _column(header, ("edge",)) if site is None else site
        if site is not None and score is not None:
            return index + 1, site, score, max(i for i, cell in enumerate(row) if cell) + 1
        if len(row) >= 2 and is_site_name(row[0]):
            return (index, 0, 1, 2) if not any(row[2:]) else None
    return None


def _column(header: list[str], names: tuple[str, ...]) -> int | None:
    """The column with the first of `names`, or else the only one with any of them."""
    for accepted in (names[:1], names):
        if len(found := [index for index, name in enumerate(header) if name in accepted]) == 1:
            return found[0]
    return None


def _numbers(cells: dict[str, tuple[int, str]], path: Path) -> dict[str, float]:
    """A comma is the decimal mark only if the column as a whole leaves no doubt."""
    for site, (line, text) in cells.items():
        if not _NUMBER.fullmatch(text):
            raise TruepatchError(
                f"{path}, line {line}: the score of {quote(site)} is {quote(text)}, not a number. "
                "Write it like -0.25 or 1e-3, or remove a row that is not a site's."
            )
    with_comma = [(line, text) for line, text in cells.values() if "," in text]
    has_point = any("." in text for _, text in cells.values())
    if with_comma and (has_point or all(_COULD_BE_THOUSANDS.fullmatch(text) for _, text in with_comma)):
        raise TruepatchError(
            f"{path}, line {with_comma[0][0]}: the comma in {with_comma[0][1]!r} may mark decimals or "
            "thousands. Use a decimal point throughout, and no thousands separator."
        )
    return {site: float(text.replace(",", ".")) for site, (_, text) in cells.items()}
