"""The command line. Importing a module of reports makes its commands."""

import io
import logging
import sys
from collections.abc import Sequence

from truepatch.base.errors import TruepatchError, printable_lines
from truepatch.cli import leaderboard, reports, repro
from truepatch.cli.command import app
from truepatch.cli.quiet import quiet_libraries

__all__ = ["app", "leaderboard", "main", "reports", "repro", "run_as_script"]


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # a caller in Python keeps its own settings
        quiet_libraries()
    logger, handler = logging.getLogger("truepatch"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Printable())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # TransformerLens configures the root logger, which would repeat each line
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="truepatch")
    except (TruepatchError, OSError) as error:
        print(printable_lines(f"error: {error}"), file=sys.stderr)
        sys.exit(1)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def run_as_script(file: str) -> None:
    """Make `python file ARGUMENTS` mean `truepatch run file ARGUMENTS`.

    Args:
        file: The method's file.

    Example:
        if __name__ == "__main__":
            truepatch.run_as_script(__file__)
    """
    quiet_libraries()
    main(["run", file, *sys.argv[1:]])
