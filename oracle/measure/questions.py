"""A reviewer's five questions about a named circuit C, each beside random circuits of its shape.

With m(X) the mean metric of the clean run when all but X is ablated, M the whole model, and K some members:

    f(X) = (m(X) − m(∅)) / (m(M) − m(∅))

    sufficient   f(C)                                    necessary   1 − f(M ∖ C)
    faithful     the worst case, as in circuit F         complete    1 − max over K of |f(C ∖ K) − f(M ∖ K)|
    minimal      the share of members v with |f(C ∖ K) − f(C ∖ K ∖ v)| ≥ 0.01 for some K

The last two are those of Wang et al. 2022 (arXiv 2211.00593), with a shorter search.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepatch.base.progress import progress_bar
from truepatch.base.storage import Json
from truepatch.oracle.core.effects import Flags, Floats, checked_gap
from truepatch.oracle.engine.shared.metrics import NoGradientError
from truepatch.oracle.measure.named_circuit import Gates, Member, WiredRunner
from truepatch.oracle.measure.verification import SHARES, as_estimate, harmonic_mean
from truepatch.oracle.scoring.estimates import draw_weights, resamples
from truepatch.records.scores import UNBOUNDED, VERIFIED_SCORES

log = logging.getLogger(__name__)

NEEDED = 0.01
_STEPS, _CANDIDATES = 8, 5
_MOST_TESTED, _MOST_TAKING_OVER = 64, 5
_BOUNDS = {score.name: score.bounds for score in VERIFIED_SCORES} | {"minimality": (0.0, 1.0)}

Members = Sequence[Member]


@dataclass(frozen=True)
class Effort:
    controls: int
    """How many random circuits are tested."""
    searches: int
    """How often the greedy search starts again."""
    seed: int


class _Shares:
    """A runner's f, as [1 + resample, row]."""

    def __init__(self, runner: WiredRunner) -> None:
        self.runner, self.keep, self.remove = runner, runner.wiring.keep, runner.wiring.remove
        weights = resamples(runner.pairs, 1)
        self.weights = weights / weights.sum(1, keepdims=True)
        self._full, self._empty = runner([self.remove([]), self.keep([])])
        self.full, self.empty = (self.weights @ values[:, None] for values in (self._full, self._empty))

    def __call__(self, rows: Sequence[Gates]) -> Floats:
        return np.asarray((self.weights @ self.runner(rows).T - self.empty) / (self.full - self.empty))

    def recovery(self, rows: Sequence[Gates]) -> Floats:
        """Unlike f, this does not let one pair's error cancel another's."""
        errors = self.weights @ np.abs(self.runner([self.keep([]), *rows]) - self._full).T
        return np.asarray(1 - errors[:, 1:] / errors[:, :1])

    def gaps(self, members: Members, knockouts: Sequence[Members]) -> Floats:
        """Return f(M ∖ K) − f(C ∖ K) for each K."""
        kept = [self.keep(_without(members, knocked)) for knocked in knockouts]
        return self([*map(self.remove, knockouts)]) - self(kept)

    def drops(self, members: Members, tested: Members, contexts: Sequence[Members]) -> Floats:
        """Return f(C ∖ K) − f(C ∖ K ∖ v) for each tested v, in a context K of its own."""
        rests = [
            _without(members, _without(context, [v])) for v, context in zip(tested, contexts, strict=True)
        ]
        fewer = [_without(rest, [v]) for v, rest in zip(tested, rests, strict=True)]
        both = self([*map(self.keep, [*rests, *fewer])])
        return both[:, : len(tested)] - both[:, len(tested) :]


def ask_questions(
    heldout: WiredRunner,
    explain: WiredRunner,
    helpers: Flags | None,
    groups: Mapping[str, Members],
    effort: Effort,
) -> Json:
    """Test the wiring's members on `heldout`. Searches run on `explain`, for any missing `helpers` too."""
    wiring, rng = heldout.wiring, np.random.default_rng(effort.seed)
    # A resample's gap can be zero.
    with progress_bar("Verifying", None) as bar, np.errstate(divide="ignore", invalid="ignore"):
        bar.leave, heldout.advance, explain.advance = False, bar.update, bar.update
        f, trial = _Shares(heldout), _Shares(explain)
        checked_gap(f.full[0, 0], f.empty[0, 0])
        helpers = _find_helpers(explain) if helpers is None else helpers
        own, knocked = _measure(wiring.members, f, trial, helpers, effort, rng)
        tested = _sample(wiring.members, rng)
        needs = _needs(wiring.members, tested, f, knocked, [*groups.values()])
        own["minimality"] = (needs >= NEEDED).mean(1)
        controls = []
        for members in [wiring.shuffled(rng) for _ in range(effort.controls)]:
            control, its_knocked = _measure(members, f, trial, helpers, effort, rng)
            its_needs = _needs(members, _sample(members, rng), trial, its_knocked, [])
            controls.append(control | {"minimality": (its_needs >= NEEDED).mean(1)})
        drops = f.drops(wiring.members, tested, [[]] * len(tested))
        left = f([f.remove(knocked), f.keep(_without(wiring.members, knocked))])
        taking_over = dict(_taking_over(knocked, f, explain)) if helpers is not None else {}
        of_clean = {
            "sufficiency": (f.empty + own["sufficiency"][:, None] * (f.full - f.empty)) / f.full,
            "comprehensiveness": own["comprehensiveness"][:, None] * (f.full - f.empty) / f.full,
        }

    results: dict[str, Any] = dict.fromkeys([*(score.name for score in VERIFIED_SCORES), "worst"])
    for key, values in own.items():
        bounds, drawn = _BOUNDS.get(key, UNBOUNDED), np.array([control[key] for control in controls]).T
        random = as_estimate((drawn * draw_weights(len(controls))).sum(1), bounds) if controls else None
        results[key] = as_estimate(values, bounds) | {"random": random}
    return {
        "named": len(wiring.members),
        "sites": [member.name for member in wiring.members],
        "metric": {"full": float(f.full[0, 0]), "empty": float(f.empty[0, 0])},
        "results": results,
        "of_clean": {key: as_estimate(values[:, 0]) for key, values in of_clean.items()},
        "drops": {v.name: as_estimate(drop) for v, drop in zip(tested, drops.T, strict=True)},
        "knockout": {
            "sites": [member.name for member in knocked],
            "model": as_estimate(left[:, 0]),
            "circuit": as_estimate(left[:, 1]),
            "taking_over": taking_over,
        },
        "not_needed": [v.name for v, need in zip(tested, needs[0], strict=True) if need < NEEDED],
        "curves": {"shares": list(SHARES)},
        "replicates": {
            key: np.nan_to_num(values[1:], posinf=0, neginf=0).round(4).tolist()
            for key, values in own.items()
        },
    }


def _find_helpers(explain: WiredRunner) -> Flags | None:
    try:
        return explain.attribute()[:, 0] > 0
    except NoGradientError as error:
        log.warning("It has no worst case, and the sites that take over are not sought. %s", error)
        return None


def _measure(
    members: Members,
    f: _Shares,
    trial: _Shares,
    helpers: Flags | None,
    effort: Effort,
    rng: np.random.Generator,
) -> tuple[dict[str, Floats], Members]:
    """Return a circuit's results but for its minimality, and the knockout that shows it least complete."""
    alone, removed = f([f.keep(members), f.remove(members)]).T
    results = {
        "sufficiency": alone,
        "comprehensiveness": 1 - removed,
        "f1": harmonic_mean(alone, 1 - removed),
    }
    if helpers is not None:
        results["worst"] = f.recovery([f.keep(members, sites) for sites in (None, helpers, ~helpers)]).min(1)
    tried = [knocked for _ in range(effort.searches) for knocked in _greedy_knockouts(members, trial, rng)]
    knocked = tried[int(np.abs(trial.gaps(members, tried)[0]).argmax())]
    return results | {"completeness": 1 - np.abs(f.gaps(members, [[], knocked])).max(1)}, knocked


def _greedy_knockouts(members: Members, f: _Shares, rng: np.random.Generator) -> Iterator[Members]:
    """Yield a growing K. Of a few random members, each step adds the one that changes f(C ∖ K) most."""
    knocked: list[Member] = []
    while (rest := _without(members, knocked)) and len(knocked) < _STEPS:
        candidates = [rest[index] for index in rng.permutation(len(rest))[:_CANDIDATES]]
        changes = f.drops(members, candidates, [knocked] * len(candidates))[0]
        yield (knocked := [*knocked, candidates[int(np.abs(changes).argmax())]])


def _needs(
    members: Members, tested: Members, f: _Shares, knocked: Members, groups: Sequence[Members]
) -> Floats:
    """Return each tested member's largest |drop|, as [1 + resample, member].

    The contexts are the whole circuit, the circuit without the knockout, and the circuit without the member's
    own group. A member that is needed in one is not tried in the next.
    """
    needs = np.zeros((len(f.weights), len(tested)))
    own_groups = [next((group for group in groups if v in group), []) for v in tested]
    choices: list[Sequence[Members]] = [[[]] * len(tested), [knocked] * len(tested), own_groups]
    for contexts in choices:
        open_ = np.flatnonzero(needs[0] < NEEDED).tolist()
        drops = f.drops(members, [tested[i] for i in open_], [contexts[i] for i in open_])
        needs[:, open_] = np.maximum(needs[:, open_], np.abs(drops))
    return needs


def _taking_over(knocked: Members, f: _Shares, explain: WiredRunner) -> Iterator[tuple[str, Json]]:
    """Yield the left-out sites whose removal costs the model more once the knockout is gone.

    Gradients choose a few, and those are measured.
    """
    wiring = explain.wiring
    before, after = explain.slopes([f.remove([]), f.remove(knocked)])[..., 0]
    growth = (after - before) * np.sign(f.empty[0, 0] - f.full[0, 0]) * ~f.remove(wiring.members).any(1)
    sites = [Member(wiring.sites[i].name) for i in np.argsort(-growth)[:_MOST_TAKING_OVER] if growth[i] > 0]
    for site in sites:
        found = f([f.remove([*base, *more]) for base in ([], knocked) for more in ([], [site])])
        usual, now = (found[:, ::2] - found[:, 1::2]).T
        if now[0] - usual[0] >= NEEDED:
            yield site.name, {"before": as_estimate(usual), "after": as_estimate(now)}


def _sample(members: Members, rng: np.random.Generator) -> Members:
    return [members[index] for index in np.sort(rng.permutation(len(members))[:_MOST_TESTED])]


def _without(members: Members, others: Members) -> list[Member]:
    return [member for member in members if member not in others]
