"""The values that a verb makes of its arguments: its tasks, and one experiment or its spec."""

import os
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError
from truepatch.base.user_files import PathOrName, user_path
from truepatch.oracle.core.models import ModelOrName, resolve_model
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import NODES, Track, find_track
from truepatch.tasks.catalog import Catalog, is_frame
from truepatch.tasks.experiment import FUNCTION, Experiment
from truepatch.tasks.readers.spec_file import Spec, data_hash, read_spec
from truepatch.tasks.task import Reading, Task


@dataclass(frozen=True)
class Tasks:
    """What `--task` names: one task, or the members of a list or of a group such as "core"."""

    members: Sequence[Task]
    is_group: bool

    def map(self, action: Callable[[Task], object]) -> Any:
        """Return the action's result on the one task, or a list of its results for a group."""
        results = [action(task) for task in self.members]
        return results if self.is_group else results[0]


def find_tasks(
    task: Any, templates: PathOrName | None, reading: Reading, only_for: Experiment | None = None
) -> Tasks:
    """Read the task. Pairs that are `only_for` one experiment may lack what its metric does not read."""
    catalog = Catalog(templates, reading)
    names = split_tasks(task, catalog.tasks)
    members = {one.key: one for name in names for one in catalog.find(name, only_for)}
    return Tasks([*members.values()], names[0] is not task or catalog.is_group(task))


def split_tasks(given: Any, known: Container[str]) -> list[Any]:
    """Return the tasks in a list, or in text that is split at commas unless it names one task or file."""
    has_commas = isinstance(given, str) and "," in given
    if has_commas and given not in known and not os.path.isfile(user_path(given)):  # noqa: PTH113
        given = [name.strip() for name in given.split(",") if name.strip()] or [given]
    is_list = isinstance(given, list | tuple) and all(isinstance(one, str | PathLike) for one in given)
    return [*dict.fromkeys(given)] if is_list and given else [given]


@dataclass(frozen=True)
class Request:
    """All that decides an experiment's result, and so all that a spec holds."""

    task: Any = None
    templates: PathOrName | None = None
    reading: Reading = field(default_factory=Reading)
    model: ModelOrName = "gpt2"
    revision: str | None = None
    track: Track = NODES
    sites: Sequence[str] | None = None
    experiment: Experiment = Experiment()  # noqa: RUF009 - it is frozen

    def resolve(self, spec: PathOrName | None) -> "Request":
        """Return the request that a spec stands for, or with no spec this one."""
        if spec is None:
            if self.task is None:
                raise TruepatchError("There is nothing to patch. Give --task or --spec.")
            return self
        if self.task is not None or self != Request():
            raise TruepatchError(f"{spec} fixes the task, model and options. Leave them out, or edit it.")
        saved = read_spec(user_path(spec))
        is_folder = Path(saved.model).is_absolute()
        folder = resolve_model(saved.model) if is_folder else None
        if folder and saved.revision not in (folder.revision, folder.chat_revision):
            raise TruepatchError(
                f"{spec}: the model in {saved.model} is missing, or has changed. Restore it."
            )
        revision, track = None if is_folder else saved.revision, find_track(saved.track)
        return Request(spec, model=saved.model, revision=revision, track=track, sites=saved.sites)

    def find_tasks(self, only_to_patch: bool = False) -> Tasks:
        found = find_tasks(
            self.task, self.templates, self.reading, self.experiment if only_to_patch else None
        )
        if self.experiment.options and found.members[0].experiment.options:
            raise TruepatchError(f"{self.task} has options of its own. Leave them out here, or edit it.")
        return Tasks([task.under(self.experiment) for task in found.members], found.is_group)

    def make_spec(self, task: Task, workspace: Workspace, commit: str) -> Spec:
        if is_frame(self.task):
            raise TruepatchError("A spec names a file of pairs. Save the DataFrame as one, and give that.")
        if task.experiment.metric == FUNCTION:
            raise TruepatchError("A spec cannot hold a function. Name a metric, or leave out save_spec.")
        if workspace.ref.loaded:
            raise TruepatchError("A spec names a model's folder. Save the model to one, and give that.")
        source, templates = task.source
        sites = None if self.sites is None else list(self.sites)
        return Spec(
            workspace.ref.name if workspace.ref.is_planted else workspace.ref.source,
            workspace.ref.chat_revision if workspace.rests_on_templates(task) else commit,
            source,
            templates,
            data_hash(task),
            self.track.name,
            sites,
            task.experiment,
            task.reading,
        )
