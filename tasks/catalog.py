"""What `--task` can name."""

import difflib
from dataclasses import replace
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.user_files import PathOrName, read_text, user_path
from truepatch.tasks.builtin import capital, causalgym, ioi, planted
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.readers.pairs_file import task_from_file, task_from_frame
from truepatch.tasks.readers.spec_file import data_hash, is_spec, read_spec
from truepatch.tasks.task import Reading, Task

GENERATED = {
    name: Task(name, name, "built-in", description, draw)
    for name, description, draw in (
        ("ioi", "indirect object identification; the corrupt prompt flips S2", ioi.draw_flipped),
        ("ioi-abc", "indirect object identification; the corrupt prompt has three fresh names", ioi.draw_abc),
        ("capital", "country → capital; the corrupt prompt has another country", capital.draw),
        ("planted", "the planted models' task; the corrupt prompt has a blank for the cue", planted.draw),
    )
}
CORE = ("ioi", "ioi-abc", "capital")
"""Fixed, since stored submissions cover these, and published means are over them."""


class Catalog:
    """The built-in tasks and their groups; or, given `templates`, only that file's."""

    def __init__(self, templates: PathOrName | None = None, reading: Reading | None = None) -> None:
        self._templates, self._reading = templates, reading or Reading()
        is_file = templates is not None and templates != "official"
        self._found_at = (
            None if templates is None else str(user_path(templates).resolve() if is_file else templates)
        )
        if templates is None:
            constructions = causalgym.built_in_tasks()
            self.tasks = GENERATED | constructions
            self.groups = {"core": CORE} | causalgym.groups(constructions)
        else:
            self.tasks = causalgym.template_tasks(templates)
            self.groups = causalgym.groups(self.tasks)

    def name_of(self, task: Any) -> str | None:
        """Return the task or group that `task` names, in any letter case unless a file has that spelling."""
        if not isinstance(task, str):
            return None
        if task in self.tasks or task in self.groups:
            return task
        found = [name for name in self.tasks | self.groups if name.casefold() == task.strip().casefold()]
        return found[0] if len(found) == 1 and not user_path(task).is_file() else None

    def is_group(self, task: Any) -> bool:
        return (name := self.name_of(task)) is not None and name not in self.tasks

    def find(self, task: Any, only_for: Experiment | None = None) -> list[Task]:
        """Read a task, a group, a file of pairs, a spec or a DataFrame. `./ioi` is a file of that name.

        Pairs that are `only_for` one experiment, or for their spec's, may lack what its metric does not read.
        """
        optional = only_for.unread_columns if only_for else ()
        if is_frame(task):
            return [task_from_frame(task, self._reading, optional)]
        if found := self.name_of(task):
            if self._reading.options.keys() - {"no_bos"}:
                raise TruepatchError(
                    f"--columns, --answers and --verbatim are for files, not for {found}. Leave them out."
                )
            names = [found] if found in self.tasks else self.groups[found]
            return [
                replace(self.tasks[name], source=(name, self._found_at)).read_with(self._reading)
                for name in names
            ]
        if self._templates is not None:
            raise TruepatchError(
                f"{self._templates}: has no task {quote(str(task))}. Choose from "
                f"{name_some([*self.groups, *self.tasks])}, or leave out --templates."
            )
        path = user_path(task)
        if path.suffix or str(task) != path.name or path.exists():
            if not is_spec(text := read_text(path)):
                return [task_from_file(text, path, self._reading, optional)]
            if self._reading.options:
                raise TruepatchError(
                    f"{path} says how its pairs are read. Leave those options out, or edit it."
                )
            return [_from_spec(path, only_for is not None)]
        close = difflib.get_close_matches(str(task).lower(), [*self.tasks, *self.groups], n=1)
        raise TruepatchError(
            f"There is no task or file {quote(str(task))}. "
            + (f"Did you mean {close[0]}?" if close else "See `truepatch list tasks`.")
        )


def is_frame(task: Any) -> bool:
    """Say whether it is a table in memory: a DataFrame, a list of rows, or a dict of rows or columns."""
    return isinstance(task, list | dict) or hasattr(task, "itertuples")


def _from_spec(path: Path, is_for_itself: bool) -> Task:
    spec = read_spec(path)
    catalog = Catalog(spec.templates, spec.reading)
    if spec.task in catalog.tasks:
        task = catalog.find(spec.task)[0]
    else:
        file, optional = Path(spec.task), spec.experiment.unread_columns if is_for_itself else ()
        task = task_from_file(read_text(file), file, spec.reading, optional)
    if data_hash(task) != spec.data_sha256:
        raise TruepatchError(
            f"{path}: the pairs of {spec.task} are not those that it was saved with. Restore them, or save a "
            "new spec."
        )
    return task.under(spec.experiment)
