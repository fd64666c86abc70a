"""`verify`: what the model does with a record's circuit, or with any list of sites."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, cast

from truepatch.api.arguments import OF_A_RECORD, require_count, verb
from truepatch.api.display import VerifyResult
from truepatch.api.named_sites import GROUPS, GivenGroups, NamedSites, find_named_sites, read_groups
from truepatch.api.record_file import RecordOrPath, open_record, workspace_of
from truepatch.api.request import find_tasks
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json
from truepatch.base.user_files import PathOrName
from truepatch.oracle.claims.recorded import read_recorded, require_claim
from truepatch.oracle.core.models import ModelOrName
from truepatch.pipeline.verification import VERIFIED_PAIRS, verify_record
from truepatch.pipeline.workspace import Workspace
from truepatch.tasks.experiment import FUNCTION, Experiment
from truepatch.tasks.task import Columns, Reading

_CONTROLS, _SEARCHES, _MOST = 3, 2, 100


@verb(OF_A_RECORD, {"groups": GROUPS}, shows=VerifyResult)
def verify(
    record: RecordOrPath | Sequence[str],
    *,
    pairs: int = VERIFIED_PAIRS,
    task: Any = None,
    metric: str | Callable[..., Any] | None = None,
    ablation: str | None = None,
    groups: GivenGroups | None = None,
    controls: int = _CONTROLS,
    searches: int = _SEARCHES,
    seed: int = 0,
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName | None = None,
    revision: str | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
    force: bool = False,
) -> Json:
    """Test whether a circuit is sufficient, necessary, faithful, complete and minimal.

    That is for sites on a task, which need no oracle, and nothing is written. A record with no task gets its
    circuit's sufficiency and its ranking's areas instead, and any circuit scores that it lacks. Those are
    added to the record if that is under `out`, and otherwise to a copy of it there.

    Args:
        record: Nodes and edges such as a9.h9@end,m0,8.6->9.9q; or a record's JSON file. In Python, also a
            list of sites, a dict of groups of them, or what `run` or `score` returned.
        task: A built-in task or a file of pairs. With it, a record stands for its named sites. In Python, a
            DataFrame too.
        metric: logit-difference, the default, probability, log-probability, whole-answer or kl. In Python,
            also a function, as for `patch`.
        ablation: zero, mean or resample for what lies outside, in place of the corrupt prompt.
        controls: How many random circuits of the same size and layers to test beside it.
        searches: How often the greedy search for incompleteness starts again.
        seed: Draws the random circuits, the search's candidates, and the donors of a resample ablation.
        model: For sites, any model; by default gpt2. For a record, the model's folder if it was a local one.
        pairs: About how many of the held-out pairs to run. Circuit scores always take them all.

    Example:
        verification = truepatch.verify(truepatch.run("attribution-patching", "ioi"))
        print(verification["results"]["sufficiency"])
    """
    require_count(pairs, "--pairs")
    if not (0 <= controls <= _MOST and 1 <= searches <= _MOST):
        raise TruepatchError(f"Give --controls from 0 to {_MOST}, and --searches from 1 to {_MOST}.")
    reading, named = Reading.checked(columns, answers, verbatim, no_bos), find_named_sites(record)
    function = metric if callable(metric) else None
    experiment = Experiment.checked(metric=None if function else metric, ablation=ablation, seed=seed)
    experiment = replace(experiment, metric=FUNCTION) if function else experiment
    workspace = None
    if named is None:
        is_asked = (controls, searches, seed) != (_CONTROLS, _SEARCHES, 0) or groups or experiment.options
        if task is None and (templates or revision or reading.options or is_asked):
            raise TruepatchError("Those options are for sites on a task. Add --task, or leave them out.")
        opened = open_record(cast(RecordOrPath, record), out)
        workspace = (
            Workspace(model, revision, out, device)
            if revision and model is not None
            else workspace_of(opened, model, out, device)
        )
        if task is None:
            return verify_record(opened, workspace, pairs, force)
        require_claim(opened)
        values = read_recorded(opened)
        named = NamedSites(dict.fromkeys(compress(values.sites, values.named[0])))
    if task is None or (tasks := find_tasks(task, templates, reading, experiment)).is_group:
        raise TruepatchError("A list of sites is verified on one task. Name it with --task.")
    if not named.scores:
        raise TruepatchError("The circuit is empty. Name some sites, as in a9.h9,m0.")
    workspace = workspace or Workspace(
        named.source.get("model", "gpt2") if model is None else model, revision, out, device
    )

    from truepatch.oracle.measure.questions import Effort
    from truepatch.pipeline.named_circuit import verify_sites

    effort, every_group = Effort(controls, searches, seed), {**named.groups, **read_groups(groups)}
    return verify_sites(
        [*named.scores], every_group, workspace, tasks.members[0], pairs, experiment, function, effort
    )
