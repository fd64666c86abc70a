"""Progress, always on standard error."""

import sys
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


def progress_bar(description: str, total: int | None, unit: str = "passes") -> Any:
    """A bar with a time estimate, or with no `total` a count.

    Short jobs show none, and a log file gets an update every 15 s.
    """
    from tqdm.auto import tqdm

    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        delay=1,
        mininterval=interval,
        maxinterval=2 * interval,
        smoothing=0,
        file=sys.stderr,
    )


def with_progress(items: Collection[Item], description: str, unit: str) -> Iterator[Item]:
    """Yield the items under a bar, which goes when they are done."""
    with progress_bar(description, len(items), unit) as bar:
        bar.leave = False
        for item in items:
            yield item
            bar.update()
