"""What a method says about a model."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError, name_some
from truepatch.oracle.claims.labels import name_scores, use_labels
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.records.tracks import Track, canonical_name, track_naming
from truepatch.records.tracks.track import Site


@dataclass(frozen=True)
class Claim:
    """What a method returns: a score for every site, the sites that form a circuit, or both.

    Args:
        scores: A tensor, array or list in the order of the sites, or a mapping from their names. On nodes, a
            layers × heads array is scored on the heads alone. A Series or a DataFrame is read by its labels.
        circuit: Sites, or their names.
        diagnostics: The method's own checks, each a number or text. They are copied to its record.
        directions: On the residual track: [site, d_model], [site, rank, d_model], or "full" for the whole
            vector. Unless `scores` are given, a site's score is the effect of swapping its direction on
            `explain`.
        site_diagnostics: Checks with a number for every site, each given as `scores` are. NaN marks a site
            that has none.

    Example:
        truepatch.Claim(circuit=["a9.h9", "a8.h6", "m0"])
    """

    scores: Any = None
    circuit: Collection[str | Site] | None = None
    diagnostics: Mapping[str, float | str] = field(default_factory=dict)
    directions: Any = None
    site_diagnostics: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CheckedClaim:
    """A claim in the order of an oracle's sites."""

    scores: Floats | None
    circuit: Flags | None
    heads_only: bool = False
    """The scores were a layers × heads array, and the MLPs' zeros say nothing."""


def check_claim(claim: Claim, sites: Sequence[str], track: Track) -> CheckedClaim:
    """Put a claim in the order of `sites`, which are all of the track's on one model."""
    if claim.scores is None and claim.circuit is None:
        raise TruepatchError("the claim has neither scores nor a circuit. Give one or both.")
    circuit = None
    if claim.circuit is not None:
        is_table = hasattr(claim.circuit, "columns")
        if is_table or isinstance(claim.circuit, str | Mapping):
            raise TruepatchError(
                f"the circuit is a {type(claim.circuit).__name__}. Give a list of site names."
            )
        members = set(known_names(list(claim.circuit), sites))
        circuit = np.array([site in members for site in sites])
    if claim.scores is None:
        return CheckedClaim(None, circuit)
    scores, heads_only = _read_numbers(claim.scores, sites, track.head_grid(sites))
    if bad := [*compress(sites, ~np.isfinite(scores))]:
        raise TruepatchError(f"the score of {name_some(bad)} is NaN or infinite. Use 0 for no effect.")
    return CheckedClaim(scores, circuit, heads_only)


def implied_track(claim: Claim) -> Track:
    """Return the track of the sites that the claim names; with no names, that is nodes."""
    parts = (
        claim.scores if isinstance(claim.scores, Mapping) else (),
        claim.circuit if isinstance(claim.circuit, Collection) else (),
    )
    return track_naming(site.name if isinstance(site, Site) else str(site) for part in parts for site in part)


def check_site_diagnostics(claim: Claim, sites: Sequence[str]) -> dict[str, list[float | None]]:
    """Return each check's numbers in the order of the sites, with None where it has NaN."""
    checked = {}
    for key, given in claim.site_diagnostics.items():
        try:
            values, _ = _read_numbers(given, sites, None)
        except TruepatchError as error:
            raise TruepatchError(f"in the site diagnostic {key!r}, {error}") from error
        checked[str(key)] = [round(value, 6) if np.isfinite(value) else None for value in values.tolist()]
    return checked


def _read_numbers(given: Any, sites: Sequence[str], grid: tuple[int, int] | None) -> tuple[Floats, bool]:
    """Return a number for each site, and whether they were an array of the heads' `grid`."""
    if isinstance(given := use_labels(given), Mapping):
        given = _in_site_order(given, sites, grid)
    if hasattr(given, "detach"):  # a tensor; torch itself must not be imported here
        given = given.detach().cpu().double()
    try:
        scores = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise TruepatchError(f"the scores are not numbers. Give one for each of {_span(sites)}.") from error
    if scores.shape == grid:
        return np.pad(scores, ((0, 0), (0, 1))).ravel(), True
    if scores.shape != (len(sites),):
        raise TruepatchError(
            f"the scores have shape {scores.shape}. Give one number for each of {_span(sites)}, "
            "and check that --model is the model they are for."
        )
    return scores, False


def _in_site_order(given: Mapping[Any, Any], sites: Sequence[str], grid: tuple[int, int] | None) -> list[Any]:
    by_name = name_scores(known_names(given, sites), given.values())
    if missing := [site for site in sites if site not in by_name]:
        if grid and missing == [Site(layer).name for layer in range(grid[0])]:
            raise TruepatchError(
                f"only the heads have scores. Add the MLPs' ({missing[0]} … {missing[-1]}), or give a "
                f"{grid[0]} × {grid[1]} array of layers × heads, which is scored on the heads alone."
            )
        raise TruepatchError(
            f"there is no score for {len(missing)} of {_span(sites)}: {name_some(missing)}. Use 0 for sites "
            "that the method leaves out, and check that --model is the model the scores are for."
        )
    return [by_name[site].item() if hasattr(by_name[site], "item") else by_name[site] for site in sites]


def known_names(given: Collection[Any], sites: Sequence[str]) -> list[str]:
    """Return each of the given sites as it is spelled among `sites`, or refuse it."""
    if numbers := [str(site) for site in given if not isinstance(site, str | Site)]:
        raise TruepatchError(f'{name_some(numbers)}: a site must be named in text, such as "a9.h9".')
    known = set(sites)
    names = [s.name if isinstance(s, Site) else s if s in known else canonical_name(s) for s in given]
    # A region's case may be changed, as long as that leaves one site.
    by_case = Counter(site.lower() for site in sites)
    unique = {site.lower(): site for site in sites if by_case[site.lower()] == 1}
    names = [unique.get(name.lower(), name) for name in names]
    if unknown := [name for name in names if name not in known]:
        advice = (
            "Layers, heads and neurons are counted from 0, so subtract 1 if these count from 1. Or check"
            if _may_count_from_one(names, known)
            else "Check the spelling, and"
        )
        raise TruepatchError(
            f"{name_some(unknown)}: not among {_span(sites)}. {advice} that --model and --track are those "
            "meant."
        )
    return names


def _may_count_from_one(names: Sequence[str], known: Collection[str]) -> bool:
    """Tell whether all are known once 1 is taken from their layers, their heads and neurons, or both."""
    return any(
        all(
            re.sub(rf"(?<=[{before}])\d{{1,6}}", lambda n: str(int(n[0]) - 1), name) in known
            for name in names
        )
        for before in ("amrx", "hn", "amrxhn")
    )


def _span(sites: Sequence[str]) -> str:
    return f"the model's {len(sites)} sites ({sites[0]} … {', '.join(sites[-2:])})"
