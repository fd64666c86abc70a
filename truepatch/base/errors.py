"""The error that users are meant to see, and putting their text into a message."""

from collections.abc import Sequence


class TruepatchError(Exception):
    """A problem that the user can fix. The message says where, why and what to do."""


class NewerFormatError(TruepatchError):
    """A later release wrote the file, so it is not to be taken for damaged."""


class ModelUnavailableError(TruepatchError):
    """The model cannot be found or downloaded. The message holds no path, so a record may keep it."""


class UnsupportedModelError(TruepatchError):
    """What was asked for rests on something that is not true of this model. A method is then skipped."""


def name_some(names: Sequence[str], most: int = 8) -> str:
    """A list for a message: the first few names, and how many were left out."""
    shown = ", ".join(shorten(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def quote(text: str, most: int = 60) -> str:
    """A user's text for a message: in quotes, on one line, and cut after `most` characters."""
    return repr(text if len(text) <= most else text[:most] + "…")


def shorten(text: str, most: int = 60) -> str:
    """Like `quote`, but with no quotes around text that is plain and short."""
    if not text.isprintable():
        return quote(text, most)
    return text if len(text) <= most else text[:most] + "…"


def summarise_error(error: BaseException) -> str:
    """Return a library's or a user's exception for a message: its type and the start of its first line."""
    return shorten(f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0].rstrip("."), 140)


def printable(text: str) -> str:
    """A record is anybody's file, and must not send control characters to a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
