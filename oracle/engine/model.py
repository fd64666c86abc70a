"""Loading a model, and choosing the path that will run it."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.base.provenance import processor
from truepatch.oracle.core.graph import Graph
from truepatch.oracle.core.models import PINNED, ModelRef
from truepatch.oracle.core.sites import Site, node_sites
from truepatch.oracle.engine.fast.runs import last_logits
from truepatch.oracle.engine.fast.weights import Weights, read_weights
from truepatch.oracle.engine.hooks.runs import node_hooks
from truepatch.oracle.engine.shared.cost import PassCounter
from truepatch.records.types import ModelInfo
from truepatch.tasks.tokenizer import Tokenizer

log = logging.getLogger(__name__)

# Of the logits' standard deviation. float32 rounding reaches 1e-3 of it on pythia-14m.
_LOGIT_TOLERANCE = 1e-2
_PROBE = "When Mary and John went to the store, John gave a drink to"


@dataclass(frozen=True)
class Model:
    ref: ModelRef
    commit: str
    """What `ref.revision` resolved to."""
    bridge: Any
    weights: Weights | None
    """None on the hooks path."""
    tokenizer: Tokenizer
    passes: PassCounter = field(default_factory=PassCounter)

    def __post_init__(self) -> None:
        # A torch hook outlives TransformerLens's reset_hooks, so direct use of the bridge is counted too.
        def count(_module: Any, _inputs: Any, logits: torch.Tensor) -> None:
            self.passes.count(logits, prompts=len(logits))

        self.bridge.unembed.original_component.register_forward_hook(count)

    @property
    def sites(self) -> tuple[Site, ...]:
        """Its heads and MLPs. The residual track's sites depend on the task."""
        return node_sites(self.bridge.cfg.n_layers, self.bridge.cfg.n_heads)

    @cached_property
    def graph(self) -> Graph:
        return _graph_of(self.bridge.cfg)

    @property
    def identity(self) -> ModelInfo:
        """How oracles and records name it. A folder's path means nothing to anyone else."""
        return {
            "name": self.ref.name,
            "id": None if self.ref.is_local else self.ref.source,
            "revision": self.commit,
        }

    @property
    def path(self) -> str:
        """As records name it: the fast path is "tuned"."""
        return "hooks" if self.weights is None else "tuned"

    @property
    def device(self) -> torch.device:
        return torch.device(self.bridge.cfg.device)

    @property
    def hardware(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else processor()


def load_model(ref: ModelRef, device: str = "cpu") -> Model:
    """Load in float32, whatever the checkpoint's own precision."""
    _require_device(device)
    bridge, commit = _boot(ref, device=device)
    return wrap_bridge(bridge, ref, commit)


def load_shape(ref: ModelRef) -> tuple[Graph, int]:
    """The model's graph and d_model, without its weights."""
    config = _boot(ref, device="cpu", load_weights=False)[0].cfg
    return _graph_of(config), config.d_model


def _graph_of(config: Any) -> Graph:
    n_groups = config.n_key_value_heads or config.n_heads
    return Graph(config.n_layers, config.n_heads, n_groups, bool(config.parallel_attn_mlp))


def _boot(ref: ModelRef, **options: Any) -> tuple[Any, str]:
    log.info("Loading %s", ref.name)
    # Importing TransformerLens takes seconds, so it waits until the arguments are known to be good.
    from transformer_lens.model_bridge import TransformerBridge

    try:
        commit = _resolve_commit(ref)
        bridge = TransformerBridge.boot_transformers(
            ref.source, revision=None if ref.is_local else commit, dtype=torch.float32, **options
        )
    except Exception as error:  # the hub, transformers and TransformerLens share no base error
        cause = shorten(str(error).strip().partition("\n")[0], 200)
        raise TruepatchError(
            f"Cannot load the model {shorten(ref.source)}: {cause.rstrip('.')}. Give a name from `truepatch "
            "list models`, a hub id or a folder. A first download needs the network, and a gated model "
            "needs `hf auth login`."
        ) from error
    return bridge, commit


def wrap_bridge(bridge: Any, ref: ModelRef, commit: str) -> Model:
    bridge.eval().requires_grad_(False)
    hooks = bridge.hook_dict
    for name in node_hooks(bridge.cfg.n_layers):
        if name not in hooks:
            raise TruepatchError(
                f"{ref.name} has no {name}. Choose a decoder with attention and an MLP in every block."
            )
    tokenizer = Tokenizer(bridge.tokenizer, bridge.cfg.n_ctx)
    weights = read_weights(bridge)
    if weights is not None and not _agrees(weights, bridge):
        log.warning(
            "The fast path's logits differ from %s's own, so the slower hooks path is used.", ref.name
        )
        weights = None
    return Model(ref, commit, bridge, weights, tokenizer)


def _agrees(weights: Weights, bridge: Any) -> bool:
    ids = bridge.tokenizer.encode(_PROBE)[: bridge.cfg.n_ctx]
    expected = bridge(torch.tensor([ids], device=bridge.cfg.device))[0, -1]
    return bool((last_logits(weights, ids) - expected).abs().max() <= _LOGIT_TOLERANCE * expected.std())


def _resolve_commit(ref: ModelRef) -> str:
    if ref.is_local or PINNED.get(ref.name) == (ref.source, ref.revision):
        return ref.revision
    from huggingface_hub import hf_hub_download

    # The hub's cache keeps each file under snapshots/<commit>/, so this works offline too.
    return Path(hf_hub_download(ref.source, "config.json", revision=ref.revision)).parent.name


def _require_device(device: str) -> None:
    kind, _, index = device.partition(":")
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if kind not in counts or not (index or "0").isdecimal():
        raise TruepatchError(f"There is no device {quote(device)}. Choose cpu, cuda or mps.")
    if int(index or 0) >= counts[kind]:
        raise TruepatchError(f"torch finds no {device} device on this machine. Use --device cpu.")
