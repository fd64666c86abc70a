"""The formula that a planted model follows. It needs no torch.

Each node carries a number. With x = 1 after a cue and 0 after a blank:

    direct       d = x                            adds its strength times d to the output
    chain        a = x,  b = a·x,  c = b·x        adds c. Restoring an early link alone does nothing
    backup       p = x,  q = (1 − p)·x            adds p + q. q is silent until p is lost
    negative     n = x                            takes n away
    saturated    s = x,  r = step(s)              adds r. The step is flat at 0 and at 1
    cancelling   u = x,  v = u                    adds u − v. Patching u alone does nothing

A gate mixes a node's number with the one that it has in the other run, as it does the node's output. The
*decoys* carry x too, and add nothing. The last MLP adds 0.02·x, which turns over as soon as any of six
*faint* heads is patched a little. So those have real slopes and effects, and a mere trace does not stand out.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from truepatch.records.tracks.nodes import node_sites
from truepatch.records.tracks.track import Site

N_NODES = {"direct": 1, "chain": 3, "backup": 2, "negative": 1, "saturated": 2, "cancelling": 2}
"""Of each mechanism. They lie in the order of computation."""
N_DECOYS = 4

_STRENGTHS = 0.2, 0.4
_N_FAINT, _FAINT_EFFECT, _FAINT_REACH = 6, 0.02, 0.25
_STEP = 0.3, 0.7

Numbers = Any
"""An array or a tensor, with one for each run."""


@dataclass(frozen=True)
class Formula:
    layers: int
    heads: int
    sites: Mapping[str, Sequence[str]]
    """Each mechanism's nodes, in the order of the equations."""
    strengths: Mapping[str, float]
    """As shares of the gap."""
    decoys: Sequence[str]
    faint: Sequence[str]

    @classmethod
    def draw(cls, seed: int, layers: int, heads: int) -> "Formula":
        rng = random.Random(seed)
        free = [rng.sample(range(heads), heads) for _ in range(layers)]

        def take(count: int) -> list[str]:
            """Take a head from each of `count` layers. The emptier a layer, the less often it is chosen."""
            order = sorted(range(layers), key=lambda layer: -len(free[layer]) * rng.uniform(0.3, 1))
            return [Site(layer, free[layer].pop()).name for layer in sorted(order[:count])]

        layer = rng.randrange(layers - 1)  # the step is an MLP's, and the last one is taken
        gate = [Site(layer, free[layer].pop()).name, Site(rng.randrange(layer, layers - 1), None).name]
        sites = {name: gate if name == "saturated" else take(count) for name, count in N_NODES.items()}
        idle = [name for _ in range(N_DECOYS + _N_FAINT) for name in take(1)]
        drawn = {name: rng.uniform(*_STRENGTHS) for name in N_NODES}
        gap = drawn["direct"] + drawn["chain"] + drawn["backup"] + drawn["saturated"] - drawn["negative"]
        return cls(
            layers,
            heads,
            sites,
            {name: round((1 - _FAINT_EFFECT) * strength / gap, 4) for name, strength in drawn.items()},
            sorted(idle[:N_DECOYS]),
            sorted(idle[N_DECOYS:]),
        )

    @property
    def nodes(self) -> list[str]:
        return [site.name for site in node_sites(self.layers, self.heads)]

    def output(self, x: Numbers, gates: Mapping[str, Numbers]) -> Numbers:
        """Return the output after a cue (x = 1) or a blank (0), as a share of the gap, under these gates."""

        def node(name: str, live: Numbers, is_silent: bool = False) -> Numbers:
            return live + gates[name] * ((0 if is_silent else 1 - x) - live)

        (direct,), chain, backup, (negative,), saturated, cancelling = map(self.sites.__getitem__, N_NODES)
        first, erased = node(backup[0], x), node(cancelling[0], x)
        step = (node(saturated[0], x) - _STEP[0]) / (_STEP[1] - _STEP[0])
        parts = {
            "direct": node(direct, x),
            "chain": node(chain[2], x * node(chain[1], x * node(chain[0], x))),
            "backup": first + node(backup[1], (1 - first) * x, is_silent=True),
            "negative": -node(negative, x),
            "saturated": node(saturated[1], step.clip(0, 1)),
            "cancelling": erased - node(cancelling[1], erased),
        }
        total_of_faint: Numbers = sum(gates[name] for name in self.faint)
        turned = (total_of_faint / _FAINT_REACH).clip(0, 1)
        total = sum(self.strengths[name] * part for name, part in parts.items())
        return total + _FAINT_EFFECT * node(self.nodes[-1], x + (1 - 2 * x) * turned)
