"""Running a model as the tree that a hypothesis makes of it, with each branch on a prompt of its own.

That prompt is drawn from an equivalence class: those with the same tokens in some regions.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.methods.parts.hypothesis_file import Hypothesis, Node, ports_of
from truepatch.oracle.engine.hooks.edges import own_norms, receiver_hook, separate_inputs
from truepatch.oracle.engine.hooks.runs import (
    INPUT_HOOK,
    LOGITS_HOOK,
    Hook,
    head_hook,
    hooked_logits,
    mlp_hook,
    recording,
)
from truepatch.oracle.engine.model import Model
from truepatch.records.tracks.edges import INPUT
from truepatch.records.tracks.track import Site
from truepatch.tasks.pair import TokenizedPair

_TRIES = 100

Spans = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class LaidOutPrompt:
    ids: tuple[int, ...]
    spans: Spans

    @classmethod
    def clean(cls, pair: TokenizedPair) -> "LaidOutPrompt":
        return cls(pair.clean_ids, {region.name: region.clean for region in pair.token_regions})

    @property
    def layout(self) -> tuple[object, ...]:
        """Prompts of one layout can lend each other activations, token for token."""
        return len(self.ids), *sorted(self.spans.values())

    def tokens(self, region: str) -> tuple[int, ...]:
        return self.ids[slice(*self.spans[region])]

    @property
    def repeats(self) -> set[tuple[str, str]]:
        """Which regions hold the same tokens as which."""
        return {(a, b) for a in self.spans for b in self.spans if self.tokens(a) == self.tokens(b)}


class Resampler:
    """Few prompts of a task share their names, so a class is sampled by writing them into other prompts."""

    def __init__(self, pairs: Sequence[TokenizedPair], rng: np.random.Generator) -> None:
        self._rng, self._by_layout = rng, defaultdict(list)
        for prompt in map(LaidOutPrompt.clean, pairs):
            self._by_layout[prompt.layout].append(prompt)

    def draw(self, prompt: LaidOutPrompt, same: Sequence[str] = ()) -> LaidOutPrompt:
        """A prompt of the same layout, with the same tokens at the same places in the regions `same`."""
        donors = [
            donor
            for donor in self._by_layout[prompt.layout]
            if all(donor.spans[region] == prompt.spans[region] for region in same)
        ]
        for _ in range(_TRIES):
            donor = donors[self._rng.integers(len(donors))]
            ids = list(donor.ids)
            for region, twin in donor.repeats:  # a name that the donor repeats stays repeated
                if region in same and (twin == region or twin not in same):
                    ids[slice(*donor.spans[twin])] = prompt.tokens(region)
            drawn = LaidOutPrompt(tuple(ids), donor.spans)
            if drawn.repeats == donor.repeats:
                return drawn
        return prompt


Stream = Float[Tensor, "prompt position d_model"]
Written = dict[Site | None, Stream]
"""Some sites' outputs, before any norm that follows them. None is the embedding."""


class Scrubber:
    def __init__(self, model: Model, hypothesis: Hypothesis, resampler: Resampler) -> None:
        self._bridge, self._architecture = model.hooked("edges"), model.architecture
        self._hypothesis, self._resampler = hypothesis, resampler
        self._unrelated: dict[str, Tensor] = {}

    @torch.no_grad()
    def logits(
        self, prompts: Sequence[LaidOutPrompt]
    ) -> tuple[Float[Tensor, "prompt vocab"], Float[Tensor, "prompt vocab"]]:
        """Scrubbed, and with nothing kept. The prompts have one length."""
        unrelated = [self._resampler.draw(prompt) for prompt in prompts]
        names = [
            INPUT_HOOK,
            *{self._output_hook(site) for node in self._hypothesis.nodes.values() for site in node.sites},
        ]
        hooks = recording([*names, *self._stream_hooks(), LOGITS_HOOK], self._unrelated)
        with separate_inputs(self._bridge):
            baseline = hooked_logits(self._bridge, [prompt.ids for prompt in unrelated], hooks)
            change = self._in_stream(self._changes(self._hypothesis.output, prompts))
        scrubbed = self._bridge.ln_final(self._unrelated[LOGITS_HOOK] + change)[:, -1:]
        return self._architecture.unembedding.finished(self._bridge.unembed(scrubbed))[:, 0], baseline

    def _changes(self, parents: Sequence[str], prompts: Sequence[LaidOutPrompt]) -> Written:
        """What each parent writes on a prompt from its class, less what it writes on the unrelated one."""
        changes: Written = {}
        for name in parents:
            if name == INPUT:
                changes[None] = self._run(prompts, [], [INPUT_HOOK])[INPUT_HOOK] - self._unrelated[INPUT_HOOK]
                continue
            node = self._hypothesis.nodes[name]
            outputs = self._outputs(node, [self._resampler.draw(prompt, node.same) for prompt in prompts])
            changes |= {site: value - self._written(site, self._unrelated) for site, value in outputs.items()}
        return changes

    def _outputs(self, node: Node, prompts: Sequence[LaidOutPrompt]) -> dict[Site, Stream]:
        """A scrubbed port reads the unrelated prompt's stream, but for its parents. Others read `prompts`."""
        changes = {port: self._changes(parents, prompts) for port, parents in node.inputs.items()}
        # Without this, a scrubbed site would reach the node's later sites through their other ports.
        plain = self._run(prompts, [], [receiver_hook(*key) for key in _receivers(node)]) if changes else {}
        hooks: list[Hook] = []
        for layer, port in _receivers(node) if changes else ():
            name = receiver_hook(layer, port)
            value = plain[name]
            if port in changes:
                change = self._in_stream(
                    {site: own for site, own in changes[port].items() if self._precedes(site, layer, port)}
                )
                value = self._unrelated[name] + (change if port == "mlp" else change[:, :, None])
            hooks.append((name, lambda _, hook, value=value: value))
        seen = self._run(prompts, hooks, list({self._output_hook(site) for site in node.sites}))
        return {site: self._written(site, seen) for site in node.sites}

    def _in_stream(self, changes: Written) -> Stream:
        """Their sum. A layer's heads pass the norm after them together."""
        total = changes.get(None, torch.zeros_like(self._unrelated[INPUT_HOOK]))
        for hook, site in {self._output_hook(site): site for site in changes if site}.items():
            shift = torch.stack(
                [own for other, own in changes.items() if other and self._output_hook(other) == hook]
            ).sum(0)
            block, output = self._architecture.blocks[site.layer], self._unrelated[hook]
            if site.head is None:
                total = total + block.mlp_outlet.change(output, shift)
            else:
                outlet = block.attention_outlet
                total = total + outlet.change(
                    block.output(output.flatten(-2)) if outlet.norm else shift, shift
                )
        return total

    def _run(
        self, prompts: Sequence[LaidOutPrompt], hooks: Sequence[Hook], names: Sequence[str]
    ) -> dict[str, Tensor]:
        """As far as the last of the hooks `names`."""
        seen: dict[str, Tensor] = {}
        tokens = torch.tensor([prompt.ids for prompt in prompts], device=self._bridge.cfg.device)
        depth = 1 + max((int(name.split(".")[1]) for name in names), default=0)
        hooks = [*hooks, *own_norms(self._bridge, self._architecture), *recording(names, seen)]
        self._bridge.run_with_hooks(tokens, fwd_hooks=hooks, stop_at_layer=depth)
        return seen

    def _written(self, site: Site, seen: dict[str, Tensor]) -> Stream:
        value = seen[self._output_hook(site)]
        if site.head is None:
            return value
        return value[:, :, site.head] @ self._architecture.w_o(site.layer)[site.head]

    def _precedes(self, site: Site | None, layer: int, port: str) -> bool:
        if site is None or site.layer != layer:
            return site is None or site.layer < layer
        return port == "mlp" and site.head is not None and not self._architecture.shape.parallel

    def _stream_hooks(self) -> set[str]:
        nodes = self._hypothesis.nodes.values()
        return {receiver_hook(*key) for node in nodes for key in _receivers(node) if key[1] in node.inputs}

    def _output_hook(self, site: Site) -> str:
        return mlp_hook(self._bridge, site.layer) if site.head is None else head_hook(site.layer)


def _receivers(node: Node) -> set[tuple[int, str]]:
    return {(site.layer, port) for site in node.sites for port in ports_of(site)}
