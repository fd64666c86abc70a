"""A task: a named way of drawing disjoint splits of pairs for a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import json_hash
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import Pair
from truepatch.tasks.reading import Reading
from truepatch.tasks.splits import Metrics, Splits
from truepatch.tasks.tokenizer import Tokenizer

NO_BOS = "-no-bos"


@dataclass(frozen=True)
class Task:
    name: str
    key: str
    """The folder name under which its oracles and records are kept."""
    kind: str
    description: str
    draw: Callable[[Tokenizer, Metrics], Splits]
    pairs: tuple[Pair, ...] = ()
    """All pairs of a user's file."""
    family: str | None = None
    """Which of CausalGym's five families it is in."""
    plain_key: str | None = None
    """`key` without the experiment, if there is one."""
    source: tuple[str, str | None] = ("", None)
    """The --task and --templates that find it again, from any folder."""
    experiment: Experiment = field(default_factory=Experiment)
    reading: Reading = field(default_factory=Reading)
    split_problem: str | None = None
    """Why a file's `split` or `group` cannot be honoured. Its pairs can still be patched all together."""

    def require_splittable(self) -> None:
        if self.split_problem:
            raise TruepatchError(self.split_problem)

    def tokenizer(self, of_model: Tokenizer) -> Tokenizer:
        return of_model.with_bos(not self.reading.no_bos)

    def read_with(self, reading: Reading) -> "Task":
        """Without BOS it is another task."""
        if not reading.no_bos:
            return replace(self, reading=reading)
        name, key = f"{self.name} (no BOS)", f"{self.key}{NO_BOS}"
        return replace(self, name=name, key=key, family=None, reading=reading)

    def under(self, experiment: Experiment) -> "Task":
        """Patched another way it is another task, with oracles and tables of its own."""
        if not experiment.options:
            return self
        key = f"{self.key}-{json_hash(experiment.options)[:8]}"
        return replace(
            self,
            name=f"{self.name} ({experiment.label})",
            key=key,
            plain_key=self.key,
            family=None,
            experiment=experiment,
        )
