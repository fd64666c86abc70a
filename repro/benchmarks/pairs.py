"""The pairs that the benchmarks patch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from truepatch.base.errors import TruepatchError
from truepatch.base.user_files import PathOrName
from truepatch.oracle.engine.model import Model
from truepatch.tasks.builtin import ioi
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import TokenizedPair

_PAIRS = 32
_PEER_BATCH = 8


def equal_length_pairs(model: Model, task: PathOrName | None) -> list[TokenizedPair]:
    given = ioi.sample(model.tokenizer, _PAIRS) if task is None else Catalog().find(task)[0].pairs
    pairs = model.tokenizer.tokenize_all(given)
    if not pairs or any(len(pair.clean_ids) != len(pair.corrupt_ids) for pair in pairs):
        raise TruepatchError(
            f"{task}: TransformerLens needs clean and corrupt prompts of equal length. Give a file of such "
            "pairs, or leave out --task."
        )
    return pairs


def peer_batches(pairs: Sequence[TokenizedPair]) -> Iterator[Sequence[TokenizedPair]]:
    by_length = defaultdict(list)
    for pair in pairs:
        by_length[len(pair.clean_ids)].append(pair)
    for group in by_length.values():
        for start in range(0, len(group), _PEER_BATCH):
            yield group[start : start + _PEER_BATCH]
