"""The work of `analyze`: from one prompt to its minimum faithful circuit."""

from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.compare.page.content import claim_content, explorer_content, render
from truepatch.methods.harness.definition import Skip
from truepatch.methods.harness.subject import Subject
from truepatch.methods.parts.faithful_circuit import find_circuit
from truepatch.oracle.engine.model import Model
from truepatch.oracle.measure.verification import harmonic_mean
from truepatch.records.tracks import NODES
from truepatch.records.tracks.track import Grid
from truepatch.tasks.pair import TokenizedPair

_SUFFICIENCY, _COMPREHENSIVENESS = 0.85, 0.15


class Analysis:
    def __init__(self, model: Model, pair: TokenizedPair) -> None:
        self._model = model.ref.name
        self._subject = Subject(model, [pair], (), np.random.default_rng(0))
        try:
            self._found = find_circuit(self._subject, _SUFFICIENCY, _COMPREHENSIVENESS)
        except Skip as reason:
            raise TruepatchError(
                f"There is no circuit to find: {reason}. Check --correct and --incorrect, or try a larger "
                "model."
            ) from None

    def summary(self) -> dict[str, Any]:
        subject, found = self._subject, self._found
        exact, tokenized = subject.effects_alone(found.heads, base="clean").tolist(), subject.pairs[0]
        return {
            "model": self._model,
            "prompt": tokenized.clean,
            "corrupt": tokenized.corrupt,
            "correct": tokenized.answer,
            "incorrect": tokenized.distractor,
            "logit_difference": {
                run: subject.metric(subject.gates(), run).item() for run in ("clean", "corrupt")
            },
            "circuit": [subject.sites[index].name for index in found.heads],
            "shape": found.shape,
            "sufficiency": found.sufficiency,
            "comprehensiveness": found.comprehensiveness,
            "f1": float(harmonic_mean(found.sufficiency, found.comprehensiveness)),
            "heads": [
                {
                    "name": subject.sites[index].name,
                    "estimate": found.estimates[index].item(),
                    "exact": effect,
                }
                for index, effect in zip(found.heads, exact, strict=True)
            ],
        }

    def page(self) -> str:
        """Return the circuit explorer, for which it patches every node and not only the circuit's."""
        names, pair = [site.name for site in self._subject.sites], self._subject.pairs[0]
        content = explorer_content(
            f"{self._model}: {pair.clean}",
            f"An effect is the share of the gap in logit({pair.answer!r}) − logit({pair.distractor!r}) that "
            f"is lost when one site takes its value from {pair.corrupt!r}. The claim is its gradient.",
            Grid.of({name: NODES.cell(name) for name in names}, NODES.axes),
            self._subject.effects_alone(base="clean").tolist(),
            [claim_content("attribution patching", self._found.estimates.tolist(), self._found.heads)],
        )
        return render({"studies": [content]})
