"""What `--task` can name."""

import difflib
from os import PathLike

from truepatch.errors import TruepatchError, name_some, quote
from truepatch.tasks import capital, causalgym, ioi
from truepatch.tasks.pairs_file import task_from_file
from truepatch.tasks.task import Task
from truepatch.userfiles import user_path

CORE = {
    name: Task(name, name, "built-in", description, draw)
    for name, description, draw in (
        ("ioi", "indirect object identification; the corrupt prompt flips S2", ioi.draw_flipped),
        ("ioi-abc", "indirect object identification; the corrupt prompt has three fresh names", ioi.draw_abc),
        ("capital", "country → capital; the corrupt prompt has another country", capital.draw),
    )
}


class Catalog:
    """The built-in tasks and their groups; or, given `templates`, only that file's."""

    def __init__(self, templates: str | PathLike[str] | None = None) -> None:
        self._templates = templates
        if templates is None:
            constructions = causalgym.built_in_tasks()
            self.tasks = CORE | constructions
            self.groups = {"core": tuple(CORE)} | causalgym.groups(constructions)
        else:
            self.tasks = causalgym.template_tasks(templates)
            self.groups = causalgym.groups(self.tasks)

    def is_group(self, task: str | PathLike[str]) -> bool:
        return task in self.groups and task not in self.tasks

    def find(self, task: str | PathLike[str]) -> list[Task]:
        """One task, the members of a group, or a file of pairs. Write `./ioi` for a file of that name."""
        if task in self.tasks:
            return [self.tasks[str(task)]]
        if task in self.groups:
            return [self.tasks[name] for name in self.groups[str(task)]]
        if self._templates is not None:
            raise TruepatchError(
                f"{self._templates}: has no task {quote(str(task))}. Choose from "
                f"{name_some([*self.groups, *self.tasks])}, or leave out --templates."
            )
        path = user_path(task)
        if path.suffix or str(task) != path.name or path.exists():
            return [task_from_file(path)]
        close = difflib.get_close_matches(str(task).lower(), [*self.tasks, *self.groups], n=1)
        raise TruepatchError(
            f"There is no task or file {quote(str(task))}. "
            + (f"Did you mean {close[0]}?" if close else "See `truepatch list tasks`.")
        )
