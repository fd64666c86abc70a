"""The neuron track's patcher. Heads are not its sites, so they stay live."""

from collections.abc import Iterator, Sequence

from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.bridge import Property
from truepatch.oracle.engine.fast.neurons import FastNeurons, run_neurons_alone, screen_neurons
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.fast.screen import Read, Screened
from truepatch.oracle.engine.hooks.neurons import HookedNeurons
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.shared.interventions import Batch
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import TokenizedPair


class NeuronPatcher(Patcher):
    _rests_on: Property = "neurons"

    @property
    def _n_sites(self) -> int:
        return self._model.shape.n_layers * self._model.shape.d_mlp

    def _screen(self, runs: PairedRuns, read: Read) -> Screened:
        assert isinstance(runs, FastNeurons)
        return screen_neurons(runs, read)

    def _run_alone(self, runs: PairedRuns, wanted: Flags, batch_size: int) -> Iterator[Prediction]:
        assert isinstance(runs, FastNeurons)
        return run_neurons_alone(runs, wanted, batch_size)

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> Batch:
        model = self._model
        if model.weights is None:
            return HookedNeurons(model.hooked("neurons"), pairs, self._base)
        return FastNeurons(model.weights, pairs, self._base, model.passes)
