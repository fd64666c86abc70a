"""Text and JSON as people really save them. Every reader of a user's file starts here."""

import json
import os
import re
from collections import Counter
from math import inf
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, name_some

PathOrName = str | os.PathLike[str]

MAX_FILE_BYTES = 64 * 2**20

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_OTHER_ENCODINGS = ["utf_32", "utf_16", "cp1252"]


def user_path(text: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded. Path.expanduser would raise for an unknown user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def is_unicode(text: str) -> bool:
    """Return False if JSON's escapes left half of a surrogate pair, which no tokenizer accepts."""
    return text.isascii() or not _SURROGATE.search(text)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        raise TruepatchError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if len(content) > limit:
        raise TruepatchError(f"{path}: over the limit of {limit >> 20} MiB. Use a smaller file.")
    return content


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Return the text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with every line ending as \\n."""
    content = read_bytes(path, limit)
    try:
        text: str | None = content.decode()
    except UnicodeDecodeError:
        # It is not asked first, since it takes short UTF-8 with a few symbols for Windows-1252.
        from charset_normalizer import from_bytes

        best = from_bytes(
            content, cp_isolation=_OTHER_ENCODINGS, threshold=inf, preemptive_behaviour=False
        ).best()
        text = None if best is None else str(best)
    if text is None or "\0" in text:
        raise TruepatchError(f"{path}: not a text file in a known encoding. Save it as UTF-8 text.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class _RepeatedKeys(Exception):
    """Its arguments are the keys."""


def _refuse_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(items)) < len(items):
        raise _RepeatedKeys(*(key for key, count in Counter(key for key, _ in items).items() if count > 1))
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_refuse_repeats)


def parse_json(text: str, path: Path, line: int | None = None) -> Any:
    """Parse all of `path`, or its one `line`. A repeated key is refused: JSON would keep the last."""
    where = f"{path}, line {line}" if line else str(path)
    try:
        return _DECODER.decode(text)
    except _RepeatedKeys as error:
        raise TruepatchError(f"{where}: {name_some(error.args)} given twice. Keep one of each.") from None
    except json.JSONDecodeError as error:
        raise TruepatchError(
            f"{path}, line {line or error.lineno}: not valid JSON ({error.msg}, column {error.colno}). "
            "Look for a missing bracket, a stray comma or a quote that is not a plain double one."
        ) from error
    except (RecursionError, ValueError) as error:
        raise TruepatchError(
            f"{where}: nested too deeply, or holds too long a number. Check that this is the right file."
        ) from error


def read_json(path: Path, limit: int = MAX_FILE_BYTES) -> Any:
    return parse_json(read_text(path, limit), path)
