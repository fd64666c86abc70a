"""The manual's tables of committed results, in a module for each page.

To add one, mark a function that gives its rows with `@table`, and type its header in a page, under the line
`<!-- table: function_name -->`.
"""

from truepatch.repro.maintenance.result_tables import (
    benchmark,
    directions,
    elsewhere,
    planted,
    published_circuit,
    scores,
    tasks,
)
from truepatch.repro.maintenance.result_tables.rows import TABLES, Generator

__all__ = [
    "TABLES",
    "Generator",
    "benchmark",
    "directions",
    "elsewhere",
    "planted",
    "published_circuit",
    "scores",
    "tasks",
]
