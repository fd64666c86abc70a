"""Atomic writes, safe file names and content hashes."""

import hashlib
import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from truepatch.base.errors import TruepatchError

log = logging.getLogger(__name__)

LOCK = ".lock"
LOCK_NOTICE_SECONDS, LOCK_SECONDS = 2, 600

Json = dict[str, Any]
"""A document as it is stored, printed or returned to users."""


_SCRATCH = ".truepatch-*.tmp"
_ABANDONED_SECONDS = 3600
"""A write takes seconds, so scratch of this age is a killed process's."""
_SHORT_EXPONENT = re.compile(rb"e-(?=\d[,\]}])")
_NO_EXPONENT = re.compile(rb"0\.0000(?<!\d0\.0000)([1-9])(\d*)")


def scratch_path(folder: Path) -> Path:
    """Name a hidden file or folder for unfinished work. `require_writable` removes it if a kill leaves it."""
    return folder / _SCRATCH.replace("*", uuid.uuid4().hex)


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash, `path` holds all of `content` or whatever it held before."""
    scratch = scratch_path(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from error


def require_free(path: Path, force: bool) -> None:
    """For use before the work whose result is to go there."""
    require_writable(path.parent)
    if path.is_dir():
        raise TruepatchError(f"{path}: is a folder. Give the name of a file.")
    if path.exists() and not force:
        raise TruepatchError(f"{path}: exists. Move it, or replace it with --force.")


def write_unless_different(path: Path, content: bytes, force: bool) -> None:
    """A file with other content may be the user's own work, so only `force` replaces it."""
    require_free(path, force=True)
    if path.is_file() and path.read_bytes() != content and not force:
        raise TruepatchError(f"{path}: exists, with other content. Move it, or replace it with --force.")
    write_atomically(path, content)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One process at a time changes files in `folder` that belong together. A process that dies lets go."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK)
    try:
        with suppress(Timeout):
            lock.acquire(timeout=LOCK_NOTICE_SECONDS)
        if not lock.is_locked:
            log.warning("Waiting for another process, which holds %s.", lock.lock_file)
            lock.acquire(timeout=LOCK_SECONDS)
    except Timeout as error:
        raise TruepatchError(
            f"{lock.lock_file}: another process has held it for {LOCK_SECONDS / 60:g} minutes. End that "
            "process, or choose another --out, and run the same command."
        ) from error
    except OSError as error:
        raise _unwritable(folder, error) from error
    try:
        yield
    finally:
        lock.release()


def require_writable(folder: Path) -> None:
    """Fail before a long computation rather than after it, and clear what killed processes left there."""
    probe = scratch_path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        now = probe.stat().st_mtime  # a file server has a clock of its own
        probe.unlink()
    except OSError as error:
        raise _unwritable(folder, error) from error
    for path in folder.glob(_SCRATCH):
        with suppress(OSError):  # it may be another user's, or just finished
            if now - path.stat().st_ctime > _ABANDONED_SECONDS:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)


def _unwritable(path: Path, error: OSError) -> TruepatchError:
    """The remedy names no flag, since the path may come from --out, --output, --csv or another."""
    cause = error.strerror
    if isinstance(error, FileExistsError | NotADirectoryError):
        cause = "a file stands where a folder is needed"
    return TruepatchError(f"{path}: cannot write here ({cause}). Give a path that you can write to.")


def cache_folder() -> Path:
    """For what is slow to get and can be got again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "truepatch"


def file_name(text: str) -> str:
    """A user's text as one harmless path component. Callers add a hash where it must be unique."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text)[:64].strip(".-") or "unnamed"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def json_hash(value: Any) -> str:
    """SHA-256 of `value` as canonical JSON, so that indentation and key order do not matter."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def fingerprint(document: Mapping[str, Any]) -> str:
    """The hash of everything in `document` but its own fingerprint."""
    return json_hash(_signed_part(document))


def sign(document: Mapping[str, Any]) -> Json:
    """Return the document with its fingerprint at its end."""
    return {**_signed_part(document), "fingerprint": fingerprint(document)}


def is_intact(document: Mapping[str, Any]) -> bool:
    """Say whether it has its own fingerprint. Raise ValueError if it has not, and holds NaN or an infinity.

    Writing the floats out is most of the time of reading a record. msgspec does it six times as fast as json,
    and spells only small ones otherwise. json decides whenever that gives another hash.
    """
    signed = _signed_part(document)
    with suppress(ValueError, TypeError):
        text = _SHORT_EXPONENT.sub(b"e-0", msgspec.json.encode(signed, order="sorted"))
        text = _NO_EXPONENT.sub(lambda number: (number[1] + b"." + number[2]).rstrip(b".") + b"e-05", text)
        if sha256(text) == document.get("fingerprint"):
            return True
    json.dumps(signed, allow_nan=False)
    return json_hash(signed) == document.get("fingerprint")


def _signed_part(document: Mapping[str, Any]) -> Json:
    return {key: value for key, value in document.items() if key != "fingerprint"}


def json_bytes(value: Any) -> bytes:
    """JSON to be read by people too: objects are indented, and a list of scalars takes one line."""
    return (_layout(value, "") + "\n").encode()


def _layout(value: Any, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)
