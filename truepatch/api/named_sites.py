"""The sites that a user means: a list, groups of them, or those of a verification or a run with no oracle."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from truepatch.api.arguments import names_in
from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.user_files import user_path
from truepatch.oracle.scoring.site_scores import named_sites, ranking
from truepatch.records.documents import read_document
from truepatch.records.tracks import is_site_name
from truepatch.records.tracks.placed import Groups, spell_placed
from truepatch.records.validation import has_no_oracle

GROUPS = (
    "A name for some of the sites, as 'name movers=9.6,9.9'; once for each group. In Python, a dict of lists."
)
GivenGroups = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class NamedSites:
    scores: Mapping[str, float | None]
    """By name, with the largest first if they are a ranking's."""
    title: str = "circuit"
    meaning: str = ""
    """What the scores are."""
    groups: Groups = field(default_factory=dict)
    places: Sequence[str] = ()
    source: Mapping[str, str] = field(default_factory=dict)
    """The `model` and the `task` that they came from."""


def read_groups(given: GivenGroups | None) -> dict[str, list[str]]:
    groups = {str(name).strip(): _read_list(sites) for name, sites in (given or {}).items()}
    if "" in groups:
        raise TruepatchError("A group has no name. Write it as 'name movers=9.6,9.9'.")
    return groups


def find_named_sites(given: Any) -> NamedSites | None:
    """Return the sites, or None for a record. A file comes before sites of its name."""
    is_file = isinstance(given, PathLike) or (isinstance(given, str) and os.path.isfile(given))  # noqa: PTH113
    if is_file or isinstance(given, Mapping):
        document = read_document(user_path(given)) if is_file else dict(given)
        try:
            return _read_document(document)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise TruepatchError(
                f"{given if is_file else 'The dict'}: is not as `verify` or `run` gave it. Make it again."
            ) from error
    names = _read_list(given)
    is_path = isinstance(given, str) and not is_site_name(names[0].partition("@")[0].partition("<")[0])
    return None if is_path else NamedSites(dict.fromkeys(names))


def _read_list(given: Any) -> list[str]:
    if isinstance(given, str):
        given = re.sub(r"\s*@\s*", "@", given)
    names = [
        getattr(site, "name", site)
        for site in names_in(given if isinstance(given, str) else [*given], "sites", "a9.h9,m0")
    ]
    if others := [str(name) for name in names if not isinstance(name, str)]:
        raise TruepatchError(f'{name_some(others)}: a site must be named in text, such as "a9.h9".')
    return [*dict.fromkeys(map(spell_placed, names))]


def _read_document(document: Any) -> NamedSites | None:
    if isinstance(document, list) and document:
        return NamedSites(dict.fromkeys(_read_list(document)))
    if not isinstance(document, dict) or not document:
        return None
    if has_no_oracle(document):
        return _of_run(document)
    if {"record", "results", "drops"} <= document.keys():
        about, drops = document["record"], document["drops"]
        if len(names := _read_list(document.get("sites", [*drops]))) < document["named"]:
            raise TruepatchError("This verification lists only some of its record's sites. Give the record.")
        return NamedSites(
            {name: float(drops[name]["value"]) if name in drops else None for name in names},
            f"{about['model']} / {about['task']}",
            "A site's number is the fall in sufficiency when it is left out.",
            read_groups(document.get("groups")),
            [*map(str, document.get("places", ()))],
            {key: str(about[key]) for key in ("model", "task")},
        )
    if all(isinstance(sites, str | list | tuple) for sites in document.values()):
        groups = read_groups(document)
        return NamedSites(dict.fromkeys(name for its in groups.values() for name in its), groups=groups)
    return None


def _of_run(run: Mapping[str, Any]) -> NamedSites:
    """Take its circuit, or else the top sites that hold 90% of its scores."""
    if not run["claims"]:
        raise TruepatchError(f"This run of {quote(str(run['method']['name']))} has no claim. Give another.")
    claim, source = run["claims"][0], {key: str(run[key]["name"]) for key in ("model", "task")}
    scores = {str(name): float(score) for name, score in (claim["scores"] or {}).items()}
    values = np.array([*scores.values()])
    sites = [*scores]
    names = [sites[index] for index in ranking(values)[: named_sites(values, values).sum()]] if scores else []
    if claim["circuit"] is not None:
        names = sorted(map(str, claim["circuit"]), key=lambda name: -abs(scores.get(name, 0)))
    title = f"{run['method']['name']}: {source['model']} / {source['task']}"
    meaning = "A site's number is the method's score." if scores else ""
    return NamedSites({name: scores.get(name) for name in names}, title, meaning, source=source)
