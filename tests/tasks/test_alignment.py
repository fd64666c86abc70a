"""Words between two differences are paired with themselves, and stored pairs are checked for that."""

import gzip
import json
import re
from dataclasses import replace

import pytest
import tiny
from hypothesis import assume, given
from hypothesis import strategies as st

from truepatch import TruepatchError
from truepatch.oracle.store import COMMITTED
from truepatch.tasks.alignment import align, align_words
from truepatch.tasks.pair import Pair, Region, TokenizedPair
from truepatch.tasks.splits import SPLITS, Splits
from truepatch.tasks.tokenizer import Tokenizer


def aligned(clean, corrupt, regions=()):
    """Each token is a word."""
    return align_words(clean, corrupt, regions, ([" w"] * len(clean), [" w"] * len(corrupt)))


@pytest.mark.parametrize(
    ("clean", "corrupt", "partners"),
    [
        ("red cat sat on hill and", "blue cat sat near a pond and", "blue cat sat a pond and"),
        ("New York and Rome are", "Oslo and Los Angeles are", "- Oslo and Angeles are"),
        ("Mary and the old king left", "A very young queen and Bob left", "queen and - - Bob left"),
        ("key|s to the box", "key to the cab|in|et", "key - to the et"),
        ("cat|s sat near Bob and", "cat sat near An|a and", "cat - sat near a and"),
        # Two names change places.
        ("An|ast|asia and Bob are", "Bob and An|ast|asia are", "- - Bob and asia are"),
        ("the old king met Bob and", "Bob met the old king and", "- - Bob met king and"),
        # Places count, in sequences and in numbers.
        ("1 2 3 4", "2 3 4 5", "2 3 4 5"),
        ("a, b, c, d, e,", "b, c, d, e, a,", "b , c , d , e , a ,"),
        ("1|2|3|4 plus 7 is", "2|3|4|5|6 plus 7 is", "3 4 5 6 plus 7 is"),
        ("a b c", "x a b c d", "a b d"),
    ],
)
def test_each_clean_token_gets_its_partner(clean, corrupt, partners):
    texts = [["<s>", *re.findall(r" ?\w+|,", f" {prompt}")] for prompt in (clean, corrupt)]
    ids = [[sorted(texts[0] + texts[1]).index(text) for text in prompt] for prompt in texts]
    found = dict(align_words(*ids, [], texts))
    shown = [texts[1][found[at]].strip() if at in found else "-" for at in range(1, len(texts[0]))]
    assert " ".join(shown) == partners


SIZES = st.integers(0, 5)


@given(st.lists(st.tuples(SIZES, SIZES, st.integers(1, 4)), min_size=2, max_size=2), SIZES, st.booleans())
def test_words_between_differences_of_any_lengths_are_paired_with_themselves(parts, prefix, has_end):
    fresh = iter(range(1000))
    clean = [next(fresh) for _ in range(1 + prefix)]
    corrupt = [*clean]
    for ours, theirs, between in parts:
        shared = [next(fresh) for _ in range(between)]
        clean += [next(fresh) for _ in range(ours)] + shared
        corrupt += [next(fresh) for _ in range(theirs)] + shared
    assume(len(clean) != len(corrupt) or all(min(part) for part in parts))
    if len(clean) == len(corrupt):  # one word alike is no reason to move many
        assume(abs(parts[0][0] - parts[0][1]) <= parts[0][2])
    end = Region("end", (len(clean) - 1, len(clean)), (len(corrupt) - 1, len(corrupt)))
    matches = aligned(clean, corrupt, [end] if has_end else [])
    assert {(clean.index(token), corrupt.index(token)) for token in {*clean} & {*corrupt}} <= {*matches}


@given(*[st.lists(st.integers(1, 4), min_size=1, max_size=9).map(lambda tokens: [0, *tokens])] * 2)
def test_it_keeps_order_is_symmetric_joins_the_ends_and_changes_only_for_the_better(clean, corrupt):
    matches, plain = aligned(clean, corrupt), align(clean, corrupt, [])
    assert (matches[0], matches[-1]) == ((0, 0), (len(clean) - 1, len(corrupt) - 1))
    assert all(list(side) == sorted(set(side)) for side in zip(*matches, strict=True))
    assert aligned(corrupt, clean) == tuple((b, a) for a, b in matches)
    alike = [sum(clean[a] == corrupt[b] for a, b in one) for one in (matches, plain)]
    assert matches == plain or alike[0] > alike[1]


def test_stored_pairs_with_a_wrong_alignment_or_a_leak_are_refused():
    words = {"answer": " fox", "distractor": " gum"}
    right, other = Tokenizer(tiny.word_tokenizer(), 64).tokenize_all(
        [
            Pair(clean="ban can dan fan gan", corrupt="bet can dan det dip gan", **words),
            Pair(clean="ban can", corrupt="bet can", **words),
        ]
    )
    Splits((right,), (other,)).require_sound("mine")
    wrong = replace(right, alignment=align(right.clean_ids, right.corrupt_ids, []))
    twin = replace(other, clean=other.corrupt, corrupt=other.clean)
    for splits, message in [
        (Splits((other,), (wrong,)), "with their neighbours"),
        (Splits((right,), (other,), (twin,)), "in another split too"),
    ]:
        with pytest.raises(TruepatchError, match=f"{message}.*oracle --force"):
            splits.require_sound("mine")


@pytest.mark.slow
def test_every_committed_pair_aligns_as_it_is_stored():
    paths = sorted(COMMITTED.rglob("pairs.json.gz"))
    assert paths
    for path in paths:
        stored = json.loads(gzip.decompress(path.read_bytes()))
        assert Splits(*(tuple(map(TokenizedPair.from_json, stored[name])) for name in SPLITS)).flaw is None
