"""The names of TransformerLens's hooks, and runs under them: recorded, gated, or with the stream edited."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from truepatch.oracle.engine.shared.interventions import Ablation, Cells, Edit, Trace
from truepatch.oracle.engine.shared.prediction import Prediction, logit_difference
from truepatch.tasks.pair import Run, TokenizedPair, other_run

Hook = tuple[str, Callable[..., Tensor | None]]

INPUT_HOOK, LOGITS_HOOK = "blocks.0.hook_in", "ln_final.hook_in"

_MIXERS = ("linear_attn", "conv", "mixer", "mamba")
"""TransformerLens's names for what a hybrid's block has in place of attention, or beside it."""


def head_hook(layer: int) -> str:
    return f"blocks.{layer}.attn.hook_z"


def mixer_hook(bridge: Any, layer: int) -> str | None:
    names = (name for name in _MIXERS if name in bridge.blocks[layer].submodules)
    return next((f"blocks.{layer}.{name}.hook_out" for name in names), None)


def mlp_hook(bridge: Any, layer: int) -> str:
    """Name the hook of all that a block's MLP writes, and nothing more."""
    parts = bridge.blocks[layer].submodules
    if "experts" in parts:  # Gemma 4 adds their output to a dense MLP's
        return f"blocks.{layer}.ln2_post.hook_in"
    if "shared_mlp" in parts and "moe" not in parts:  # Granite 4's, where it has no experts beside it
        return f"blocks.{layer}.shared_mlp.hook_out"
    # Bloom's and MPT's MLPs add the stream themselves, so their last projection is taken.
    is_inside = bridge.blocks[layer].hook_aliases.get("hook_mlp_out") == "mlp.out.hook_out"
    return f"blocks.{layer}.mlp.out.hook_out" if is_inside else f"blocks.{layer}.mlp.hook_out"


def neuron_hook(layer: int) -> str:
    return f"blocks.{layer}.mlp.hook_post"


def block_hook(layer: int) -> str:
    return f"blocks.{layer}.hook_out"


def layer_hooks(bridge: Any, layer: int) -> list[str]:
    """Name the hooks of a block's nodes: its heads' or its mixer's, or both, and then its MLP's."""
    mixer = mixer_hook(bridge, layer)
    heads = head_hook(layer) if mixer is None or "attn" in bridge.blocks[layer].submodules else None
    return [*filter(None, (heads, mixer)), mlp_hook(bridge, layer)]


def node_hooks(bridge: Any) -> list[str]:
    return [name for layer in range(bridge.cfg.n_layers) for name in layer_hooks(bridge, layer)]


def has_spanning_norm(attention: Any, port: str) -> bool:
    """Whether one norm takes that port of all of a layer's heads together, as in OLMo 2."""
    norm = getattr(attention.submodules.get(f"{port}_norm"), "original_component", None)
    weight: Tensor | None = getattr(norm, "weight", None)
    return weight is not None and bool(weight.shape[-1] > attention.original_component.head_dim)


def hooked_logits(
    bridge: Any, prompts: Sequence[Sequence[int]], hooks: Sequence[Hook]
) -> Float[Tensor, "prompt vocab"]:
    """At the last token. Prompts are padded on the right, where no real token can see the padding."""
    length = max(map(len, prompts))
    padded = [[*ids, *[ids[0]] * (length - len(ids))] for ids in prompts]
    rows, last = list(range(len(prompts))), [len(ids) - 1 for ids in prompts]
    last_only: Hook = ("unembed.hook_in", lambda normed, hook: normed[rows, last][:, None])
    tokens = torch.tensor(padded, device=bridge.cfg.device)
    logits: Tensor = bridge.run_with_hooks(tokens, fwd_hooks=[*hooks, last_only])[:, 0]
    return logits


def hooked_metric(
    bridge: Any, pairs: Sequence[TokenizedPair], run: Run, hooks: Sequence[Hook]
) -> Float[Tensor, "pair"]:
    return logit_difference(
        Prediction(hooked_logits(bridge, [pair.ids(run) for pair in pairs], hooks), None), pairs
    )


def recording(names: Sequence[str], into: dict[str, Tensor]) -> list[Hook]:
    def recorder(name: str) -> Callable[..., None]:
        return lambda value, hook: into.update({name: value})

    return [(name, recorder(name)) for name in names]


class HookedRuns:
    """Two unpatched runs of some pairs. The other run's values at `names` are aligned to the base run."""

    def __init__(
        self,
        bridge: Any,
        pairs: Sequence[TokenizedPair],
        base: Run,
        names: Sequence[str],
        ablation: Ablation | None = None,
    ) -> None:
        """An `ablation` has a value for each of the names, which takes the other run's place."""
        self._bridge, self._prompts = bridge, [pair.ids(base) for pair in pairs]
        other: dict[str, Tensor] = {}
        other_prompts = [pair.ids(other_run(base)) for pair in pairs]
        self.base = Prediction(hooked_logits(bridge, self._prompts, []), None)
        self.other = Prediction(
            hooked_logits(bridge, other_prompts, recording(() if ablation else names, other)), None
        )

        partners = torch.full((len(pairs), max(map(len, self._prompts))), -1)
        for row, pair in enumerate(pairs):
            for position, partner in pair.partners(base).items():
                partners[row, position] = partner
        partners = partners.to(self.base.features.device)
        rows = torch.arange(len(pairs), device=partners.device)[:, None]
        self._has_partner = partners >= 0
        self._other = {name: value[rows, partners] for name, value in other.items()}
        if ablation:
            last = torch.tensor([[len(ids) - 1] for ids in self._prompts], device=partners.device)
            positions = torch.arange(partners.shape[1], device=partners.device)
            self._has_partner = ablation.covers(pairs, positions[:, None]).T
            self._other = dict(zip(names, ablation.at(positions.minimum(last), last), strict=True))

    def _predict(self, count: int, hooks: Iterable[Hook]) -> Prediction:
        logits = hooked_logits(self._bridge, self._prompts * count, list(hooks))
        return Prediction(logits.unflatten(0, (count, -1)), None)

    def _gate(self, name: str, gates: Float[Tensor, "intervention pair position site"]) -> Hook:
        other, gate = self._other[name], gates * self._has_partner[..., None]
        gate = gate[..., None] if other.ndim == 4 else gate  # only heads have an axis of their own

        def apply(live: Tensor, hook: Any) -> Tensor:
            return torch.lerp(live.unflatten(0, gate.shape[:2]), other, gate).flatten(0, 1)

        return name, apply


class HookedNodes(HookedRuns):
    def __init__(
        self, bridge: Any, pairs: Sequence[TokenizedPair], base: Run, ablation: Ablation | None = None
    ) -> None:
        self._names = node_hooks(bridge)
        super().__init__(bridge, pairs, base, self._names, ablation)

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        return self.run_by_token(flat[:, :, None])

    def run_by_token(self, flat: Float[Tensor, "intervention pair position site"]) -> Prediction:
        counts = [self._other[name].shape[2:-1].numel() for name in self._names]
        return self._predict(len(flat), map(self._gate, self._names, flat.split_with_sizes(counts, -1)))


class HookedNeurons(HookedRuns):
    def __init__(self, bridge: Any, pairs: Sequence[TokenizedPair], base: Run) -> None:
        self._names = [*map(neuron_hook, range(bridge.cfg.n_layers))]
        super().__init__(bridge, pairs, base, self._names)

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        return self._predict(
            len(flat), map(self._gate, self._names, flat[:, :, None].chunk(len(self._names), -1))
        )


def trace_hooked(bridge: Any, prompts: Sequence[Sequence[int]]) -> list[Trace]:
    """`by_prompt` is the last token's logits."""
    names, seen = [block_hook(layer) for layer in range(bridge.cfg.n_layers)], dict[str, Tensor]()
    logits = hooked_logits(bridge, prompts, recording(names, seen))
    streams = (
        torch.stack([seen[name][row, : len(ids)] for name in names], 1) for row, ids in enumerate(prompts)
    )
    return [
        Trace(stream, torch.empty(0), last_logits.clone())
        for stream, last_logits in zip(streams, logits, strict=True)
    ]


class HookedResidual:
    def __init__(
        self,
        bridge: Any,
        prompts: Sequence[Sequence[int]],
        traces: Sequence[Trace],
        tokens: Int[Tensor, "pair region"],
    ) -> None:
        self._bridge, self._prompts, self._tokens = bridge, list(prompts), tokens
        self.prediction = Prediction(torch.stack([trace.by_prompt for trace in traces]), None)

    def edited(self, cells: Cells, edit: Edit) -> Prediction:
        count, n_pairs, n_layers, n_regions = cells.shape

        def editing(layer: int) -> Hook:
            def apply(stream: Tensor, hook: Any) -> Tensor:
                for region in cells[:, :, layer].any(dim=(0, 1)).nonzero()[:, 0].tolist():
                    intervention, pair = cells[:, :, layer, region].nonzero().T
                    at = (intervention * n_pairs + pair, self._tokens[pair, region])
                    change = edit(layer * n_regions + region, intervention, pair, stream[at])
                    stream = stream.index_put(at, change, accumulate=True)
                return stream

            return block_hook(layer), apply

        logits = hooked_logits(self._bridge, self._prompts * count, [*map(editing, range(n_layers))])
        return Prediction(logits.view(count, n_pairs, -1), None)
