"""CausalGym's tasks, from the built-in word lists, the official ones, or a user's.

The official file has no licence, so it cannot ship here. causalgym_like.json has the same 29
constructions with model-written word lists.
"""

import urllib.request
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from http.client import HTTPException
from pathlib import Path

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import cache_folder, file_name, json_hash, sha256, write_atomically
from truepatch.base.user_files import MAX_FILE_BYTES, PathOrName, read_bytes, user_path
from truepatch.tasks.builtin.construction import Construction, read_constructions
from truepatch.tasks.task import Task

OFFICIAL_URL = (
    "https://raw.githubusercontent.com/aryamanarora/causalgym/"
    "0f3129ff3b6c5c8264892f30a25be25150ae9179/data/templates/syntaxgym.json"
)
OFFICIAL_SHA256 = "49d557b5970b7c6bad69d63d14399d19827751c993f1318c2633df2dd3e494a4"

_FAMILY_PREFIXES = {
    "agreement": ("agr_gender", "agr_sv_"),
    "licensing": ("agr_refl_", "npi_"),
    "garden-path": ("garden_",),
    "gross-syntactic-state": ("gss_",),
    "long-distance": ("cleft", "filler_gap_"),
}


def groups(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """`causalgym` has all of `names`, and each of the paper's five families has its own."""
    every = tuple(names)
    families = {family: tuple(n for n in every if _family(n) == family) for family in _FAMILY_PREFIXES}
    return {group: members for group, members in {"causalgym": every, **families}.items() if members}


@cache
def built_in_tasks() -> dict[str, Task]:
    constructions = read_constructions(Path(__file__).with_name("causalgym_like.json"))
    return {
        name: Task(name, name, "causalgym-like", c.template, c.draw, family=_family(name))
        for name, c in constructions.items()
    }


def template_tasks(templates: PathOrName) -> dict[str, Task]:
    """Each key holds a hash of its construction, so that no two sets of word lists share an oracle."""
    path = _official_file() if templates == "official" else user_path(templates)
    kind = "causalgym" if sha256(read_bytes(path)) == OFFICIAL_SHA256 else "templates"
    return {
        name: Task(
            name,
            f"{file_name(name)}-{_digest(name, kind, c)}",
            kind,
            c.template,
            c.draw,
            family=_family(name),
        )
        for name, c in read_constructions(path).items()
    }


def _family(name: str) -> str | None:
    return next((family for family, starts in _FAMILY_PREFIXES.items() if name.startswith(starts)), None)


def _digest(name: str, kind: str, construction: Construction) -> str:
    return json_hash([name, kind, asdict(construction) | {"origin": ""}])[:8]


def _official_file() -> Path:
    cached = cache_folder() / "syntaxgym.json"
    if cached.is_file() and sha256(read_bytes(cached)) == OFFICIAL_SHA256:
        return cached
    remedy = f"Fetch {OFFICIAL_URL} another way, and give its path as --templates."
    try:
        with urllib.request.urlopen(OFFICIAL_URL, timeout=30) as response:
            content = response.read(MAX_FILE_BYTES)
    except (OSError, HTTPException) as error:
        raise TruepatchError(f"Cannot download the official templates ({error}). {remedy}") from error
    if sha256(content) != OFFICIAL_SHA256:
        raise TruepatchError(f"The downloaded templates do not have the pinned SHA-256. {remedy}")
    write_atomically(cached, content)
    return cached
