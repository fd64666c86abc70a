"""Writing files: what a kill leaves is cleared, and an unwritable place gets the right advice."""

from pathlib import Path

import pytest

from truepatch import TruepatchError
from truepatch.base import storage


def test_scratch_is_cleared_once_it_is_old_and_no_other_file_is(monkeypatch):
    file, folder = storage.scratch_path(Path()), storage.scratch_path(Path())
    theirs = {Path(".notes.tmp"), Path(f".{'0' * 32}.tmp"), Path("truepatch-a.tmp")}
    folder.mkdir()
    for path in (file, folder / "half.npz", *theirs):
        path.touch()
    storage.require_writable(Path())
    assert set(Path().iterdir()) == {file, folder, *theirs}
    monkeypatch.setattr(storage, "_ABANDONED_SECONDS", -1)
    storage.require_writable(Path())
    assert set(Path().iterdir()) == theirs


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("file/a.json", "a file stands where a folder is needed.*Give a path that you can write to"),
        ("file/deeper/a.json", "a file stands where a folder is needed"),
        ("folder", "is a folder. Give the name of a file"),
        (".", "is a folder"),
    ],
)
def test_an_unwritable_output_is_named_with_its_cause(path, message, force):
    Path("file").touch()
    Path("folder").mkdir()
    with pytest.raises(TruepatchError, match=message):
        storage.write_unless_different(Path(path), b"{}", force)
    assert set(Path().rglob("*")) == {Path("file"), Path("folder")}
