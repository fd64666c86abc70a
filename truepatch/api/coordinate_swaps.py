"""The Jacobian lens's benchmark: from a lens to trials, their success rates, and their record."""

import logging
from typing import Any, cast

from truepatch.api.arguments import verb
from truepatch.base import provenance
from truepatch.base.storage import require_writable
from truepatch.base.user_files import PathOrName
from truepatch.oracle.core.models import ModelOrName
from truepatch.pipeline.workspace import Workspace
from truepatch.records.documents import TRIALS, trials_name
from truepatch.records.types import LensInfo, TrialsFields, TrialsSetting
from truepatch.tasks.builtin import countries
from truepatch.tasks.experiment import require_seed

log = logging.getLogger(__name__)


@verb()
def coordinate_swaps(
    *,
    lens: PathOrName | None = None,
    seed: int = 0,
    model: ModelOrName = "gpt2",
    revision: str | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
    force: bool = False,
) -> dict[str, Any]:
    """Test whether swapping a Jacobian-lens coordinate changes the model's answer.

    Returns the record of the trials.

    Args:
        lens: A lens file; by default the published lens, or one fitted here.
        seed: Seeds the control tokens.

    Example:
        overall = truepatch.coordinate_swaps(model="gpt2")["rates"][-1]
    """
    require_seed(seed)
    workspace, seed = Workspace(model, revision, out, device), int(seed)

    from truepatch.methods.parts import coordinate_trials as benchmark
    from truepatch.methods.parts.jacobian_lens import obtain_lens
    from truepatch.records.rates import clamped_rates, success_rates

    folder = workspace.out / "records" / workspace.ref.key / "countries"
    require_writable(folder)
    loaded, facts = workspace.model, list(countries.facts())
    jacobian, description = obtain_lens(loaded.bridge, str(lens or ""))
    prompts, layers = benchmark.screen(loaded, facts), benchmark.clamped_layers(jacobian)
    band = {"first_clamped": layers[0], "last_clamped": layers[-1]}
    setting: TrialsSetting = {
        "model": loaded.identity,
        "lens": cast(LensInfo, description),
        "settings": {**benchmark.SETTINGS, "seed": seed, **band},
        "prompts": prompts,
    }
    path = folder / trials_name(setting)
    if path.exists() and not force:
        log.info("This has been done before, so %s is reused. --force makes it again.", path)
        return dict(TRIALS.read(path))

    kept = [fact for fact, prompt in zip(facts, prompts, strict=True) if prompt["excluded"] is None]
    trials = benchmark.run_trials(loaded, jacobian, kept, seed)
    clamped = benchmark.run_clamped(loaded, jacobian, kept, seed)
    fields: TrialsFields = {
        **setting,
        "rates": success_rates(trials),
        "trials": trials,
        "clamped": {"rates": clamped_rates(clamped), "trials": clamped},
        **provenance.stamp(),
    }
    record = TRIALS.write(fields, path)
    log.info("Wrote %s", path)
    return dict(record)
