from collections import Counter

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import Pair
from truepatch.tasks.splits import subsample


@given(groups=st.lists(st.integers(0, 40), min_size=1, max_size=80), at_least=st.integers(1, 40))
def test_it_keeps_enough_pairs_in_whole_groups(groups, at_least):
    pairs = [
        Pair(clean=str(i), corrupt="", answer="", distractor="", group=str(g)) for i, g in enumerate(groups)
    ]
    kept = subsample(pairs, at_least)
    assert len(set(kept)) == len(kept) >= min(at_least, len(pairs))
    assert set(kept) == {pair for pair in pairs if pair.group in {own.group for own in kept}}


def test_ioi_keeps_every_template_and_both_patterns_equally(ioi_oracle):
    pairs = ioi_oracle.splits.explain
    kept = subsample(pairs, 16)
    assert [pairs.index(pair) // 4 for pair in kept] == list(range(16))
    assert list(Counter(pair.labels for pair in kept).values()) == [8, 8]


def test_a_frames_named_index_counts_as_its_columns():
    rows = [{"clean": f"a {n}", "corrupt": f"b {n}", "answer": " x", "distractor": " y"} for n in range(20)]
    frame = pd.DataFrame(rows).assign(split=["train", "test"] * 10)
    parts = {name: part.drop(columns="split") for name, part in frame.groupby("split")}
    expected = {(pair.clean, pair.split) for pair in Catalog().find(frame)[0].pairs}
    assert len({split for _, split in expected}) == 2
    for indexed in (frame.set_index("split"), pd.concat(parts, names=["split", None])):
        assert {(pair.clean, pair.split) for pair in Catalog().find(indexed)[0].pairs} == expected
