import re
import zlib
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import combinations

import pytest
import tiny

from truepatch import TruepatchError
from truepatch.tasks.builtin import capital, ioi
from truepatch.tasks.builtin.sampling import PREFERS_ANSWER, Stratum, select
from truepatch.tasks.catalog import GENERATED
from truepatch.tasks.tokenizer import Tokenizer

TEXT = [*ioi.TEMPLATES, *ioi.NAMES, *ioi.PLACES, *ioi.THINGS, *capital.PHRASINGS, *capital.CAPITALS]
TOKENIZER = Tokenizer(
    tiny.word_tokenizer(re.findall(r"\w+|[^\w\s]", " ".join([*TEXT, *capital.CAPITALS.values()]))), 64
)


def fails(pair, percent):
    return zlib.crc32(pair.clean.encode()) % 100 < percent


@cache
def draw(name, failing_percent=0, corrupt=-1.0):
    def metrics(pairs):
        return [-1.0 if fails(pair, failing_percent) else 1.0 for pair in pairs], [corrupt] * len(pairs)

    return GENERATED[name].draw(TOKENIZER, metrics)


def region_text(pair, name, run):
    start, end = next(getattr(region, run) for region in pair.token_regions if region.name == name)
    return "".join(getattr(pair, f"{run}_tokens")[start:end])


@pytest.mark.parametrize("name", [name for name in GENERATED if name != "planted"])  # which has no filter
def test_splits_are_seeded_full_filtered_and_share_no_prompt(name):
    splits = draw(name, failing_percent=15)
    assert splits.sha256 == draw.__wrapped__(name, failing_percent=15).sha256 != draw(name).sha256
    parts = (splits.explain, splits.heldout, splits.train)
    assert [len(set(part)) for part in parts] == [64, 64, 256]
    assert not any(fails(pair, 15) for part in parts for pair in part)
    assert draw(name).dropped == 0 < splits.dropped
    prompts = [{prompt for pair in part for prompt in (pair.clean, pair.corrupt)} for part in parts]
    assert not any(first & second for first, second in combinations(prompts, 2))


@pytest.mark.parametrize("name", [name for name in GENERATED if name != "planted"])  # which has no filter
def test_a_model_at_chance_is_told_that_it_cannot_do_the_task(name):
    with pytest.raises(TruepatchError, match=f"cannot do {name}"):
        draw(name, failing_percent=55)


def test_only_ioi_abc_ignores_the_corrupt_prompt():
    assert draw("ioi-abc", corrupt=1.0).dropped == 0
    with pytest.raises(TruepatchError, match="cannot do ioi"):
        draw("ioi", corrupt=1.0)


def test_ioi_flips_s2_alone_and_stays_balanced_under_the_filter():
    splits = draw("ioi", failing_percent=15)
    for part in (splits.explain, splits.heldout):
        assert Counter(pair.labels for pair in part) == {("ABBA", "BABA"): 32, ("BABA", "ABBA"): 32}
        for pair in part:
            assert region_text(pair, "IO", "clean") == region_text(pair, "S2", "corrupt") == pair.answer
            assert region_text(pair, "S1", "clean") == region_text(pair, "S2", "clean") == pair.distractor
            assert region_text(pair, "end", "clean") == " to"
            assert sum(a != b for a, b in zip(pair.clean_ids, pair.corrupt_ids, strict=True)) == 1
            assert (pair.labels[0] == "ABBA") == (pair.token_regions[0].name == "IO")


def test_ioi_abc_has_three_fresh_names():
    for pair in draw("ioi-abc").explain:
        fresh = {region_text(pair, name, "corrupt") for name in ("IO", "S1", "S2")}
        assert len(fresh - {pair.answer, pair.distractor}) == 3


def test_capital_holds_out_whole_countries_and_resamples_by_country():
    splits = draw("capital")

    def groups_by_country(pairs):
        return {
            (region_text(pair, "country", run), pair.group) for pair in pairs for run in ("clean", "corrupt")
        }

    seen, heldout = (
        dict(groups_by_country(part)) for part in (splits.explain + splits.train, splits.heldout)
    )
    assert not seen.keys() & heldout.keys()
    assert len(groups_by_country(splits.heldout)) == len(heldout)
    assert any(len(pair.clean_ids) != len(pair.corrupt_ids) for pair in splits.explain)
    for pair in splits.explain:
        assert pair.answer == " " + capital.CAPITALS[region_text(pair, "country", "clean").strip()]


def test_pairs_that_are_given_no_group_do_not_all_share_one():
    """Or every resample would be the same, and every interval would have no width."""
    couples = [("France", "Italy"), ("Italy", "France"), ("Spain", "Poland")]
    given = [replace(capital._pair(capital.PHRASINGS[0], *two), group="") for two in couples]
    splits = select(
        "new",
        [Stratum("explain", 3, given)],
        PREFERS_ANSWER,
        TOKENIZER,
        lambda pairs: ([1.0] * len(pairs), [-1.0] * len(pairs)),
    )
    one, twin, other = (pair.group for pair in splits.explain)
    assert one == twin != other
