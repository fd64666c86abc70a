"""A loaded model, and the path that will run it. Each path is checked against the model's own logits."""

import gc
import logging
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from truepatch.base.errors import TruepatchError, UnsupportedModelError, shorten
from truepatch.base.provenance import processor
from truepatch.oracle.core.models import ModelRef
from truepatch.oracle.engine.bridge import CheckedBridge, Property
from truepatch.oracle.engine.fast.runs import last_logits
from truepatch.oracle.engine.fast.weights import FAMILIES, Weights, read_weights
from truepatch.oracle.engine.probe import Probe
from truepatch.oracle.engine.shared.architecture import Architecture, Shape
from truepatch.oracle.engine.shared.cost import PassCounter
from truepatch.records.tracks.edges import Graph
from truepatch.records.tracks.nodes import node_sites
from truepatch.records.tracks.track import Site
from truepatch.records.types import ModelInfo
from truepatch.tasks.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Importing transformers makes no garbage, and a million objects that each collection would go over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Model:
    def __init__(
        self, network: Any, tokenizer: Any, ref: ModelRef, commit: str, *, is_rounded: bool = False
    ) -> None:
        """`network` and `tokenizer` are Hugging Face's, and `commit` is what `ref.revision` resolved to.

        `is_rounded` says that the checkpoint's weights lost precision in loading.
        """
        self.network, self.ref, self.commit, self.is_rounded = network, ref, commit, is_rounded
        self.device: torch.device = network.device
        self.dtype: torch.dtype = network.dtype
        self.passes, self.is_altered = PassCounter(), False
        self.halvings = 0
        """How often a batch has not fitted on the device."""
        self.setup_seconds = 0.0
        self._backend = tokenizer
        self._is_lent = False
        self._saved: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._probe = Probe(network.eval().requires_grad_(False), tokenizer, ref.name)
        self.weights: Weights | None = self._checked_weights()
        """None on the hooks path."""
        self._keep_packed(True)
        self.require("logits")
        self.shape: Shape = self.weights.shape if self.weights else self._bridge.shape
        self.node_shapes, self.sites = self._read_nodes()
        """A token's value at each layer's heads or mixer, and at its MLP; and the node track's sites."""
        self.tokenizer = Tokenizer(tokenizer, self.shape.context)

    @property
    def bridge(self) -> Any:
        """TransformerLens's, on the same weights. It takes seconds to import, so it waits to be needed."""
        return self.hooked()

    def handed_out_bridge(self) -> Any:
        """Return the bridge for a method. A loaded model's weights are saved, in case it edits them."""
        if self._is_lent and self.ref.loaded and not self._saved:
            self._saved = [(p.data, p.data.to("cpu", copy=True)) for p in self.network.parameters()]
        return self.bridge

    @property
    def architecture(self) -> Architecture:
        self.require("description")
        return self.weights or self._bridge.architecture

    def require(self, *properties: Property) -> None:
        """Refuse what rests on a check that the model fails. The fast path's logits prove all of them."""
        if self.weights is None:
            self.hooked(*properties)

    def hooked(self, *properties: Property) -> Any:
        """Return the bridge, for work that rests on its logits and on these other checks of it."""
        for checked in ("logits", *properties):
            if checked not in self._bridge.problems:
                with self._unmetered():
                    self._bridge.check(checked)
            if problem := self._bridge.problems[checked]:
                raise UnsupportedModelError(f"{shorten(self.ref.name)}: {problem}")
        return self._bridge.bridge

    @property
    def has_grid(self) -> bool:
        """Whether every block has equally many heads, and no mixer."""
        return self.sites == node_sites(self.shape.n_layers, self.shape.n_heads)

    @cached_property
    def graph(self) -> Graph:
        if not self.has_grid:
            raise UnsupportedModelError(
                f"{shorten(self.ref.name)}: edges need equally many attention heads in every block, and no "
                "linear attention, convolution or state-space layer. Use --track nodes."
            )
        return self.shape.graph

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
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def hardware(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else processor()

    def reset_hooks(self) -> None:
        if "_bridge" in vars(self) and self._bridge.bridge is not None:
            self._bridge.bridge.reset_hooks()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Lend the model to a user's code, with its own bridge. A change of weights sets `is_altered`."""
        vars(self).pop("_bridge", None)
        _ = self._bridge  # now, since a user's folder may shadow what TransformerLens imports
        before, self._is_lent = self._checksum(), True
        self._keep_packed(False)  # an edit through `.data` would leave a copy stale, and no trace
        try:
            yield
        finally:
            self.is_altered |= self._checksum() != before
            saved, self._saved, self._is_lent = self._saved, [], False
            for tensor, values in saved if self.is_altered else ():
                tensor.copy_(values)
            self.network.requires_grad_(False).zero_grad()
            self._keep_packed(True)
            vars(self).pop("_bridge", None)
        if self.is_altered and self.ref.loaded and not saved:
            raise TruepatchError(
                "The method changed the loaded model's weights, so its oracle no longer holds. Edit them "
                "through subject.bridge, where that is undone."
            )

    @cached_property
    def _bridge(self) -> CheckedBridge:
        with self._unmetered(), pause_garbage_collection():
            return CheckedBridge(
                self.network, self._backend, self.ref.source, self._probe, self.weights, self.passes
            )

    @contextmanager
    def _unmetered(self) -> Iterator[None]:
        """Checks may come in the middle of a method, whose cost and random numbers they must not touch."""
        started, passes = time.perf_counter(), vars(self.passes).copy()
        with (
            _disable_current_modes(),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.random.fork_rng([]),
        ):
            yield
        vars(self.passes).update(passes)
        self.setup_seconds += time.perf_counter() - started

    def _read_nodes(self) -> tuple[list[tuple[int, ...]], tuple[Site, ...]]:
        if self.weights is None:
            with self._unmetered():
                return self._bridge.read_nodes()
        shape = self.shape
        of_layer: list[tuple[int, ...]] = [(shape.n_heads, shape.d_head), (shape.d_model,)]
        return of_layer * shape.n_layers, node_sites(shape.n_layers, shape.n_heads)

    def _checked_weights(self) -> Weights | None:
        if self.network.config.get_text_config().model_type not in FAMILIES:
            return None
        try:
            weights = read_weights(self.network)
            if self._probe.agrees(lambda ids: last_logits(weights, ids)):
                return weights
            cause = "its logits differ from the model's own"
        except UnsupportedModelError as error:
            cause = str(error)
        log.warning(
            "The fast path cannot run %s (%s), so the slower hooks path is used.", self.ref.name, cause
        )
        return None

    def _keep_packed(self, is_allowed: bool) -> None:
        if self.weights:
            self.weights.keep_packed(is_allowed)

    def _checksum(self) -> int:
        checksum = 0
        for tensor in (
            *self.network.parameters(),
            *(self.weights.projection_tensors() if self.weights else ()),
        ):
            checksum = zlib.crc32(tensor.detach().flatten().cpu().view(torch.uint8).numpy().data, checksum)
        return checksum
