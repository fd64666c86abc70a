"""Text comes back as it was typed, whatever it was saved as."""

import hashlib
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st

from truepatch import TruepatchError
from truepatch.base.storage import is_intact
from truepatch.base.user_files import parse_json, read_text

in_any_folder = settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")) | st.text(
    "abc ,.\n“”’−α→é\xa0\u200b"
)


def read(content):
    Path("file").write_bytes(content)
    return read_text(Path("file"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@in_any_folder
@given(TEXT)
@example("clean,corrupt\nbα,\nbca−c, \u200bñ")  # it looks more like text as cp1252
@example("# coding: cp1252\ncafé")
def test_unicode(encoding, text):
    assert read(text.encode(encoding)) == text


@in_any_folder
@given(st.text("abc ,\néüñ€£“”’"))
def test_windows_1252(text):
    assert read(f"{text} é.".encode("cp1252")) == f"{text} é."


@pytest.mark.parametrize(("encoding", "last"), [("utf-8", "é"), ("cp1252", "é"), ("utf-16-be", "漢")])
def test_the_only_accent_may_come_at_the_end_of_a_long_file(encoding, last):
    text = "plain words\n" * 1_000_000 + last
    assert read(("\ufeff" * (encoding == "utf-16-be") + text).encode(encoding)) == text


@pytest.mark.parametrize(
    "content",
    [b"\x89PNG\r\n\x1a\n\0\0", "ab".encode("utf-16-le"), b"\x81\x8d", b"a" * 11_000_000 + b"\x81"],
    ids=len,
)
def test_what_is_not_text_is_refused(content):
    with pytest.raises(TruepatchError, match="not a text file"):
        read(content)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


@given(VALUES)
@example([5e-324, 0.1 + 0.2, -0.0, 10**40, "\ud800"])
def test_json_is_read_to_the_last_digit_as_the_standard_library_reads_it(value):
    text = json.dumps(value)
    assert repr(parse_json(text, Path("x"))) == repr(json.loads(text))


@given(VALUES, VALUES)
@example([1e-5, 1e-7, 1e-10, 1e16, "é/\x7f", "1e-5,"], 0)
def test_a_document_is_intact_only_with_the_fingerprint_that_json_gives_it(value, other):
    texts = [json.dumps({"value": one}, sort_keys=True, separators=(",", ":")) for one in (value, other)]
    assume(not any(word in text for text in texts for word in ("NaN", "Infinity")))
    document = json.loads(texts[0]) | {"fingerprint": hashlib.sha256(texts[0].encode()).hexdigest()}
    assert is_intact(document)
    assert is_intact(document | json.loads(texts[1])) == (texts[0] == texts[1])
