"""Putting a TransformerLens bridge on a model's weights, describing it, and checking what it does."""

import copy
from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any, Literal
from unittest.mock import patch

import torch
from torch import Tensor

from truepatch.base.errors import UnsupportedModelError, summarise_error
from truepatch.oracle.engine.fast.weights import Weights
from truepatch.oracle.engine.hooks.edges import HookedEdges, own_norms, receiver_hook, separate_inputs
from truepatch.oracle.engine.hooks.runs import (
    INPUT_HOOK,
    block_hook,
    head_hook,
    hooked_logits,
    layer_hooks,
    mixer_hook,
    mlp_hook,
    neuron_hook,
    node_hooks,
    recording,
)
from truepatch.oracle.engine.hooks.taps import is_one_group
from truepatch.oracle.engine.probe import Probe, are_close
from truepatch.oracle.engine.shared.architecture import (
    Architecture,
    Block,
    Norm,
    Outlet,
    Shape,
    Unembedding,
)
from truepatch.oracle.engine.shared.cost import PassCounter
from truepatch.oracle.engine.shared.linear import Linear
from truepatch.oracle.engine.shared.precision import float32_arithmetic
from truepatch.records.tracks.nodes import Mixer
from truepatch.records.tracks.track import Site
from truepatch.tasks.pair import TokenizedPair

Property = Literal["logits", "nodes", "description", "sum", "readout", "edges", "neurons"]

_ACTIVATIONS = ("gelu", "gelu_new", "relu", "relu2", "silu", "quick_gelu")
_SUM_TOLERANCE = 1e-3


class CheckedBridge:
    """TransformerLens rebuilds the model that it is given, so it gets new modules around the same weights."""

    def __init__(
        self,
        network: Any,
        tokenizer: Any,
        name: str,
        probe: Probe,
        weights: Weights | None,
        passes: PassCounter,
    ) -> None:
        self._probe, self._weights, self._config = probe, weights, network.config.get_text_config()
        self.problems: dict[Property, str | None] = {}
        """What is wrong, if anything, with each property that has been checked."""
        self.bridge: Any = None
        try:
            self.bridge = _boot_on(network, tokenizer, name, weights, passes)
        except Exception as error:  # TransformerLens has no one error for a model that it does not know
            cause = summarise_error(error)
            self.problems["logits"] = f"TransformerLens cannot load it ({cause}). Choose another model."

    @property
    def shape(self) -> Shape:
        return shape_of(self.bridge)

    def read_nodes(self) -> tuple[list[tuple[int, ...]], tuple[Site, ...]]:
        """Return the shape of a token's value at each node hook, and the nodes. Layers may differ in both."""
        seen, sites = self._record(names := node_hooks(self.bridge)), list[Site]()
        shapes = {name: tuple(seen[name].shape[2:]) if name in seen else () for name in names}
        for layer in range(self.shape.n_layers):
            if head_hook(layer) in shapes:
                sites += [Site(layer, head) for head in range(prod(shapes[head_hook(layer)][:-1]))]
            sites += [Mixer(layer), Site(layer)] if mixer_hook(self.bridge, layer) else [Site(layer)]
        return [*shapes.values()], tuple(sites)

    @cached_property
    def architecture(self) -> Architecture:
        if self._weights:
            return self._weights
        unembedding = Unembedding.of(self.bridge.unembed.original_component, self._config)
        like = unembedding.linear.weight.new_zeros(self.shape.d_model)
        final = getattr(self.bridge, "ln_final", None)
        blocks = tuple(self._block(layer, like) for layer in range(self.shape.n_layers))
        return Architecture(self.shape, blocks, _norm("ln_final", final, like), unembedding)

    def check(self, checked: Property) -> str | None:
        """Return what is wrong, if anything: with this property, or with the one that it rests on."""
        if checked not in self.problems:
            test, premise = _CHECKS[checked]
            try:
                problem = (premise and self.check(premise)) or test(self)
            except UnsupportedModelError as error:
                problem = f"{error}. Patch its nodes or its residual sites."
            except Exception as error:  # an architecture can break TransformerLens in any way
                cause = summarise_error(error)
                remedy = "Use --track nodes" if checked == "edges" else "Choose another model"
                problem = f"TransformerLens fails in the check of its {checked} ({cause}). {remedy}."
            self.problems[checked] = problem
        return self.problems[checked]

    def _check_logits(self) -> str | None:
        if missing := [name for name in node_hooks(self.bridge) if name not in self.bridge.hook_dict]:
            return f"it has no {missing[0]}. Choose a decoder whose every block ends in one MLP."
        if self._probe.agrees(lambda ids: hooked_logits(self.bridge, [ids], [])[0]):
            return None
        remedy = "Use a method that does not need the bridge." if self._weights else "Choose another model."
        return f"TransformerLens's logits differ from the model's own. {remedy}"

    def _check_nodes(self) -> str | None:
        """Some MLPs add the stream themselves, and their output is then no site."""
        layers = range(self.shape.n_layers)
        lasts = [f"blocks.{layer}.mlp.out.hook_out" for layer in layers]
        patterns = [f"blocks.{layer}.attn.hook_pattern" for layer in layers]
        seen = self._record([*node_hooks(self.bridge), *lasts, *patterns])
        for layer in (layer for layer in layers if head_hook(layer) in seen):
            z, pattern = seen[head_hook(layer)], seen.get(patterns[layer])
            if z.ndim != 4 or (pattern is not None and pattern.ndim == 4 and pattern.shape[1] != z.shape[2]):
                return f"TransformerLens does not split block {layer} into its heads. Use --track residual."
        if all(name in seen for name in node_hooks(self.bridge)) and (
            self.check("sum") is None
            or all(
                last not in seen
                or "experts" in self.bridge.blocks[layer].submodules
                or _are_parallel(seen[last].flatten(), seen[mlp_hook(self.bridge, layer)].flatten())
                for layer, last in enumerate(lasts)
            )
        ):
            return None
        return "its heads' and MLPs' own outputs cannot be told from the stream. Use --track residual."

    def _check_description(self) -> None:
        _ = self.architecture

    def _check_sum(self) -> str | None:
        streams = [INPUT_HOOK, *map(block_hook, range(self.shape.n_layers))]
        seen = self._record([*streams, *node_hooks(self.bridge)])
        for layer, block in enumerate(self.architecture.blocks):
            z, *beside, mlp = (seen[name] for name in layer_hooks(self.bridge, layer))
            with float32_arithmetic(self._probe.dtype):
                added = block.attention_outlet(block.output(z.flatten(2))) + block.mlp_outlet(mlp)
            before, after = (seen[name] for name in streams[layer : layer + 2])
            misses = (before + added - after).norm(dim=-1)
            if beside or not (misses <= _SUM_TOLERANCE * after.norm(dim=-1)).all():
                return (
                    f"its heads and MLP do not add up to block {layer}'s change in the stream, which "
                    "edges and sites' outputs rest on. Patch its nodes or its residual sites."
                )
        return None

    def _check_readout(self) -> str | None:
        name = block_hook(self.shape.n_layers - 1)
        last = self._record([name])[name][0, -1]
        fits = self.architecture.unembedding.linear.weight.shape[1] == len(last)
        if fits and self._probe.agrees(lambda _: self.architecture.read_out(last)):
            return None
        return "its logits are not its last block's output, normed and unembedded. Use another method."

    def _check_edges(self) -> str | None:
        """Patching all that leaves the input, or all that enters the logits, must give the other run."""
        graph, ids = self.shape.graph, tuple(self._probe.ids)
        pair = TokenizedPair.of_ids(ids, (ids[0], *ids[:0:-1]))
        gates = torch.zeros(2, 1, graph.n_edges, device=self._probe.device)
        for stage in graph.stages:
            gates[0, 0, stage.start : stage.span.stop : stage.n_senders] = 1
        gates[1, 0, graph.stages[-1].span] = 1
        with float32_arithmetic(self._probe.dtype):
            runs = HookedEdges(self.bridge, self.architecture, [pair], "corrupt", graph).run(gates)
        if not all(are_close(logits, self._probe.logits) for logits in runs.logits()[:, 0]):
            return "TransformerLens mixes its receivers' inputs, so it has no edges. Use --track nodes."
        if not all(map(self._reaches_own_heads_only, "qkv")):
            return "one head's input changes its other heads too, so it has no edges. Use --track nodes."
        return None

    def _reaches_own_heads_only(self, port: str) -> bool:
        def spoil_first(inputs: Tensor, hook: Any) -> Tensor:
            return torch.cat([inputs[:, :, :1] * torch.nan, inputs[:, :, 1:]], 2)

        seen: dict[str, Tensor] = {}
        hooks = [
            (receiver_hook(0, port), spoil_first),
            *own_norms(self.bridge, self.architecture),
            (head_hook(0), lambda z, hook: seen.setdefault("z", z).nan_to_num()),
        ]
        with separate_inputs(self.bridge):
            hooked_logits(self.bridge, [self._probe.ids], hooks)
        n_groups = self.shape.n_heads if port == "q" else self.shape.n_groups
        return is_one_group(seen["z"].isnan().any(dim=(0, 1, 3)), n_groups)

    def _check_neurons(self) -> str | None:
        """Each MLP has one layer of them, and a hook can change it."""
        names = [*map(neuron_hook, range(self.shape.n_layers))]
        seen, shape = self._record(names), (1, len(self._probe.ids), self.shape.d_mlp)
        if all(name in seen and seen[name].shape == shape for name in names):
            spoiled = hooked_logits(
                self.bridge, [self._probe.ids], [(names[0], lambda x, hook: x * torch.nan)]
            )
            if not spoiled.isfinite().any():
                return None
        return "TransformerLens gives no one layer of neurons in its MLPs. Use --track nodes."

    def _record(self, names: list[str]) -> dict[str, Tensor]:
        seen: dict[str, Tensor] = {}
        hooks = recording([name for name in dict.fromkeys(names) if name in self.bridge.hook_dict], seen)
        with float32_arithmetic(self._probe.dtype):
            hooked_logits(self.bridge, [self._probe.ids], hooks)
        return seen

    def _block(self, layer: int, like: Tensor) -> Block:
        block = self.bridge.blocks[layer]
        attention = block.attn if "attn" in block.submodules else None

        def norm(name: str) -> Norm | None:
            owner = attention if name.startswith("attn.") else block
            component = None if owner is None else owner.submodules.get(name.removeprefix("attn."))
            return _norm(f"blocks.{layer}.{name}", component, like)

        scale = getattr(self._config, "residual_multiplier", 1.0)
        first, parts = norm("ln1"), block.mlp.submodules
        return Block(
            attention_norm=first,
            query_norm=norm("attn.q_norm"),
            key_norm=norm("attn.k_norm"),
            output=self._identity if attention is None else Linear.of(attention.o.original_component),
            attention_outlet=Outlet(norm("ln1_post"), scale),
            mlp_norm=norm("ln2") or (first if self.shape.parallel else None),
            activation=self._activation(layer) if "in" in parts else None,
            is_gated="in" in parts and "gate" in parts,
            mlp_outlet=Outlet(norm("ln2_post"), scale),
        )

    @cached_property
    def _identity(self) -> Linear:
        return Linear(torch.eye(self.shape.d_model, dtype=self._probe.dtype, device=self._probe.device), None)

    def _activation(self, layer: int) -> str | None:
        """Find the function that gives the MLP's neurons. For some families the bridge names a wrong one."""
        from transformers.activations import ACT2FN

        names = [f"blocks.{layer}.mlp.hook_{name}" for name in ("pre", "pre_linear", "post")]
        before, gate, after = map(self._neurons.get, names)
        if before is None or after is None or before.shape != after.shape:
            return None
        errors = {
            name: (ACT2FN[name](before) * (1 if gate is None else gate) - after).norm()
            for name in _ACTIVATIONS
        }
        best = min(errors, key=lambda name: float(errors[name]))
        return best if errors[best] <= _SUM_TOLERANCE * after.norm() else None

    @cached_property
    def _neurons(self) -> dict[str, Tensor]:
        layers = range(self.shape.n_layers)
        return self._record(
            [f"blocks.{layer}.mlp.hook_{name}" for layer in layers for name in ("pre", "pre_linear", "post")]
        )


_CHECKS: dict[Property, tuple[Callable[[CheckedBridge], str | None], Property | None]] = {
    "logits": (CheckedBridge._check_logits, None),
    "nodes": (CheckedBridge._check_nodes, "logits"),
    "description": (CheckedBridge._check_description, "logits"),
    "sum": (CheckedBridge._check_sum, "description"),
    "readout": (CheckedBridge._check_readout, "description"),
    "neurons": (CheckedBridge._check_neurons, "logits"),
    "edges": (CheckedBridge._check_edges, "sum"),
}
"""Each property's test, and then what it rests on."""


def shape_of(bridge: Any) -> Shape:
    config = bridge.cfg
    return Shape(
        n_layers=config.n_layers,
        n_heads=config.n_heads,
        n_groups=config.n_key_value_heads or config.n_heads,
        d_model=config.d_model,
        d_head=config.d_head,
        d_mlp=config.d_mlp,
        d_vocab=config.d_vocab,
        context=config.n_ctx,
        parallel=bool(config.parallel_attn_mlp),
    )


def boot_bridge(name: str, **options: Any) -> Any:
    """Boot a bridge with no processor for images, for which TransformerLens would run `pip install`."""
    from transformer_lens.model_bridge import TransformerBridge

    with patch("transformer_lens.model_bridge.sources.transformers.source.load_modality_processor"):
        return TransformerBridge.boot_transformers(name, **options)


def _boot_on(network: Any, tokenizer: Any, name: str, weights: Weights | None, passes: PassCounter) -> Any:
    from transformer_lens.conversion_utils.conversion_steps import RearrangeTensorConversion

    modules = copy.deepcopy(network, {id(parameter): parameter for parameter in network.parameters()})
    modules.config.architectures = [type(network).__name__]
    tokenizer = copy.deepcopy(tokenizer)
    # With a name it would be loaded again, at any revision.
    tokenizer.name_or_path = tokenizer.init_kwargs["name_or_path"] = ""
    bridge = boot_bridge(name, hf_model=modules, tokenizer=tokenizer)
    bridge.eval().requires_grad_(False)
    for attention in (block.attn for block in bridge.blocks if "attn" in block.submodules):
        # It splits latent attention's z by the width of a query's rotary part, which is not a value's.
        if width := getattr(attention.original_component, "v_head_dim", None):
            attention.o.hook_in.enable_reshape(RearrangeTensorConversion("b t (h d) -> b t h d", d=width))
    for block, own in zip(bridge.blocks, weights.blocks if weights else (), strict=False):
        # It has copied fused projections. Sharing ours saves that memory, and lets both paths see an edit.
        for port, linear in zip("qkv", (own.query, own.key, own.value), strict=True):
            copied = getattr(block.attn, port).original_component
            copied.weight.data = linear.weight.data
            if linear.bias is not None:
                copied.bias.data = linear.bias.data

    # A torch hook outlives TransformerLens's reset_hooks, so direct use of the bridge is counted too.
    def count(_module: Any, _inputs: Any, logits: Tensor) -> None:
        passes.count(logits, prompts=len(logits))

    bridge.unembed.original_component.register_forward_hook(count)
    return bridge


def _norm(name: str, component: Any, like: Tensor) -> Norm | None:
    module = getattr(component, "original_component", None)
    return None if module is None or isinstance(module, torch.nn.Identity) else Norm.of(name, module, like)


def _are_parallel(first: Tensor, second: Tensor) -> bool:
    return bool(first @ second >= (1 - _SUM_TOLERANCE) * first.norm() * second.norm())
