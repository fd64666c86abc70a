"""The neuron track's patcher. Heads are not its sites, so they stay live."""

from collections.abc import Sequence

from truepatch.base.errors import TruepatchError
from truepatch.oracle.engine.bridge import Property
from truepatch.oracle.engine.fast.neurons import FastNeurons
from truepatch.oracle.engine.hooks.runs import HookedNeurons
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.shared.interventions import Batch
from truepatch.records.tracks.edges import MAX_EDGES
from truepatch.records.tracks.neurons import neuron_sites
from truepatch.records.tracks.track import Site
from truepatch.tasks.pair import TokenizedPair


class NeuronPatcher(Patcher):
    _rests_on: Property = "neurons"

    @classmethod
    def list_sites(cls, model: Model, explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
        model.require("neurons")
        if (count := model.shape.n_layers * model.shape.d_mlp) > MAX_EDGES:
            raise TruepatchError(
                f"{model.ref.name} has {count:,} neurons, and the limit is {MAX_EDGES:,}. Name some with "
                "`truepatch patch --sites m3.n120`."
            )
        return neuron_sites(model.shape.n_layers, model.shape.d_mlp)

    @classmethod
    def describe_sites(cls, model: Model) -> None:
        """Say nothing, since a neuron is always the dense MLP's."""

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> Batch:
        model = self._model
        if model.weights is None:
            return HookedNeurons(model.hooked("neurons"), pairs, self._base)
        return FastNeurons(model.weights, pairs, self._base, model.passes)
