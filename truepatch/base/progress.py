"""Progress, always on standard error."""

import sys
from typing import Any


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
