import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from truepatch import TruepatchError
from truepatch.tasks.alignment import align
from truepatch.tasks.pair import Pair, Region
from truepatch.tasks.tokenizer import Tokenizer

PLAIN = {"clean": "ban cet", "corrupt": "ban dip", "answer": " fox", "distractor": " gum"}


def tokenize(backend=None, **changes):
    tokenizer = Tokenizer(backend or tiny.word_tokenizer(), context_length=8)
    return tokenizer.tokenize_all([Pair(**PLAIN | changes, origin="f, line 3")])[0]


def ids(pair):
    return pair.clean_ids, pair.corrupt_ids, pair.answer_id, pair.distractor_id


def test_without_regions_the_rest_is_matched_from_the_right():
    assert align([0, 1, 7, 8, 2], [0, 1, 9, 2], []) == ((0, 0), (1, 1), (3, 2), (4, 3))


def test_each_region_is_matched_on_its_own():
    regions = [Region("long", (1, 3), (1, 2)), Region("empty", (4, 4), (3, 5))]
    assert align([0, 7, 8, 1, 2], [0, 9, 1, 5, 6, 2], regions) == ((0, 0), (2, 1), (3, 2), (4, 5))


@given(*[st.lists(st.integers(1, 3), min_size=1, max_size=6).map(lambda tokens: [0, *tokens])] * 2)
def test_alignment_keeps_order_is_symmetric_and_joins_the_ends(clean, corrupt):
    matches = align(clean, corrupt, [])
    assert len(matches) == min(len(clean), len(corrupt))
    assert (matches[0], matches[-1]) == ((0, 0), (len(clean) - 1, len(corrupt) - 1))
    assert all(list(side) == sorted(set(side)) for side in zip(*matches, strict=True))
    assert align(corrupt, clean, []) == tuple((b, a) for a, b in matches)


@pytest.mark.parametrize("prefix", ["", "<s>", "<s><s>"])
def test_bos_comes_exactly_once(prefix):
    assert tokenize(clean=prefix + "ban cet").clean_tokens == ("<s>", "ban", " cet")


def test_eos_stands_in_for_a_missing_bos():
    assert tokenize(tiny.word_tokenizer(bos=None)).clean_tokens == ("</s>", "ban", " cet")


@pytest.mark.parametrize("prompts", [{}, {"clean": "ban cet ", "corrupt": "ban dip "}])
def test_a_missing_leading_space_is_restored_and_reported(caplog, prompts):
    assert ids(tokenize(answer="fox", distractor="gum", **prompts)) == ids(tokenize())
    assert "f, line 3: the space between prompt and answer" in caplog.text


@pytest.mark.parametrize(
    ("clean", "notice"),
    [
        ("ban\xa0cet", "U+00A0"),
        ("ban cet\0", "U+0000"),
        ("ban ce\u0308t", "not NFC"),
        (" ban cet", "begins with a space"),
    ],
)
def test_what_cannot_be_seen_is_kept_and_reported(caplog, clean, notice):
    tokenize()
    assert not caplog.text
    assert tokenize(clean=clean).clean == clean
    assert notice in caplog.text


def test_a_number_after_a_word_gets_its_space():
    pair = tokenize(tiny.word_tokenizer([*tiny.WORDS, "45", "12"]), answer="45", distractor="12")
    assert (pair.answer, pair.distractor) == (" 45", " 12")


def test_digits_that_go_on_get_no_space():
    pair = tokenize(
        tiny.word_tokenizer([*tiny.WORDS, "17", "45", "12"]), clean="ban 17", answer="45", distractor="12"
    )
    assert (pair.answer, pair.clean_tokens) == ("45", ("<s>", "ban", " 17"))


def test_long_answers_are_compared_where_they_first_differ(caplog):
    expected = tokenize(clean="ban cet can", corrupt="ban dip can")
    assert ids(tokenize(answer=" can fox bet", distractor=" can gum")) == ids(expected)
    assert "first token where they differ" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"corrupt": "ban cet"}, "same tokens"),
        ({"distractor": " fox"}, "no token tells"),
        ({"distractor": " fox gum"}, "no token tells"),
        ({"clean": "ban" + " cet" * 7}, "9 tokens, and the limit on this model is 8"),
    ],
)
def test_pairs_that_cannot_be_measured_are_refused(changes, message):
    with pytest.raises(TruepatchError, match=f"f, line 3: .*{message}"):
        tokenize(**changes)
