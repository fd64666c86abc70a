"""What `--task` can name."""

import difflib
from os import PathLike

from truepatch.errors import TruepatchError, shorten
from truepatch.tasks import capital, ioi
from truepatch.tasks.pairs_file import task_from_file
from truepatch.tasks.task import Task
from truepatch.userfiles import user_path

BUILT_IN = {
    name: Task(name, name, "built-in", description, draw)
    for name, description, draw in (
        ("ioi", "indirect object identification; the corrupt prompt flips S2", ioi.draw_flipped),
        ("ioi-abc", "indirect object identification; the corrupt prompt has three fresh names", ioi.draw_abc),
        ("capital", "country → capital; the corrupt prompt has another country", capital.draw),
    )
}
GROUPS = {"core": ("ioi", "ioi-abc", "capital")}


def is_group(task: str | PathLike[str]) -> bool:
    return task in GROUPS


def find_tasks(task: str | PathLike[str]) -> list[Task]:
    """A built-in task, the members of a group, or a file. Write `./ioi` for a file of that name."""
    if isinstance(task, str) and (task in GROUPS or task in BUILT_IN):
        return [BUILT_IN[name] for name in GROUPS.get(task, (task,))]
    path = user_path(task)
    if path.suffix or str(task) != path.name or path.exists():
        return [task_from_file(path)]
    close = difflib.get_close_matches(str(task).lower(), [*BUILT_IN, *GROUPS], n=1)
    raise TruepatchError(
        f"There is no task or file {shorten(str(task))!r}. "
        + (f"Did you mean {close[0]}?" if close else "See `truepatch list tasks`.")
    )
