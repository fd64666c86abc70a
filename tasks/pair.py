"""A pair of prompts, as text and as tokens."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

import msgspec

Run = Literal["clean", "corrupt"]

Spelling = Literal["spaced", "verbatim", "alone", "one-token"]
"""How answers become tokens: after a space where one belongs; as written; each encoded with no prompt before
it, as MIB does; or after a space, keeping only the words that are one token."""

_NEVER_STORED = ("origin", "split", "given_ids", "spelling", "chats", "later_answer_ids", "answered")
_REGIONS = ("regions", "token_regions")


@dataclass(frozen=True)
class Region:
    """A named stretch of both prompts, as half-open spans. Either span may be empty."""

    name: str
    clean: tuple[int, int]
    corrupt: tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Pair:
    """The model should prefer `answer` after `clean`; `corrupt` takes that preference away."""

    clean: str
    corrupt: str
    answer: str
    distractor: str
    """Either is empty if the file leaves it out, which only some metrics allow."""
    regions: tuple[Region, ...] = ()
    """In characters, from left to right."""
    labels: tuple[str, str] | None = None
    """The classes of the clean and the corrupt prompt."""
    group: str = ""
    """Pairs that share an item share a group, and are resampled together."""
    more_answers: tuple[str, ...] = ()
    """Others that are as right as `answer`. The metric takes the mean logit of each list."""
    more_distractors: tuple[str, ...] = ()
    origin: str = field(default="", compare=False)
    """File and line, for messages. This and what follows are never stored."""
    split: str = ""
    """The one that a user's file puts it in."""
    given_ids: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """The answers' and the distractors', where a file has tokens. The words are then the file's, or `#id`."""
    spelling: Spelling = "spaced"
    chats: tuple[str, str] | None = None
    """Both prompts' messages as JSON, where a file has those in place of text."""

    @property
    def answers(self) -> tuple[str, ...]:
        return (self.answer, *self.more_answers) if self.answer else ()

    @property
    def distractors(self) -> tuple[str, ...]:
        return (self.distractor, *self.more_distractors) if self.distractor else ()

    def to_json(self) -> dict[str, Any]:
        """Empty lists are left out, so that a pair's hash is the same whether or not it could have them."""
        stored = {key: value for key, value in vars(self).items() if key not in _NEVER_STORED}
        stored |= {
            key: tuple(dict(vars(region)) for region in stored[key]) for key in _REGIONS if key in stored
        }
        return {key: value for key, value in stored.items() if value or not key.startswith("more_")}


@dataclass(frozen=True, kw_only=True)
class TokenizedPair(Pair):
    """A pair for one model. Position 0 of both prompts is the BOS token, unless the task has none."""

    clean_tokens: tuple[str, ...]
    corrupt_tokens: tuple[str, ...]
    clean_ids: tuple[int, ...]
    corrupt_ids: tuple[int, ...]
    answer_id: int
    distractor_id: int
    token_regions: tuple[Region, ...]
    alignment: tuple[tuple[int, int], ...]
    """(clean position, corrupt position) of partners. Other tokens are never patched."""
    more_answer_ids: tuple[int, ...] = ()
    more_distractor_ids: tuple[int, ...] = ()
    later_answer_ids: tuple[int, ...] = ()
    """The tokens after `answer_id`, if the whole answer is read. This and what follows are never stored."""
    answered: int = 0
    """How many of the answer's tokens have been put after both prompts."""

    @classmethod
    def of_ids(cls, clean: tuple[int, ...], corrupt: tuple[int, ...]) -> Self:
        """Two prompts of one length, with no text and no answer."""
        return cls(
            clean="",
            corrupt="",
            answer="",
            distractor="",
            clean_tokens=(),
            corrupt_tokens=(),
            clean_ids=clean,
            corrupt_ids=corrupt,
            answer_id=0,
            distractor_id=0,
            token_regions=(),
            alignment=tuple((position, position) for position in range(len(clean))),
        )

    @property
    def answer_ids(self) -> list[int]:
        return [self.answer_id, *self.more_answer_ids]

    @property
    def distractor_ids(self) -> list[int]:
        return [self.distractor_id, *self.more_distractor_ids]

    @property
    def tokens(self) -> tuple[tuple[int, ...], ...]:
        """Equal for two pairs that the model cannot tell apart."""
        return self.clean_ids, self.corrupt_ids, tuple(self.answer_ids), tuple(self.distractor_ids)

    def contrast(self, by_token: Any) -> Any:
        """The answers' mean row of a [vocab, …] array less the distractors': of logits, the metric."""
        return by_token[self.answer_ids].mean(0) - by_token[self.distractor_ids].mean(0)

    def ids(self, run: Run) -> tuple[int, ...]:
        return self.clean_ids if run == "clean" else self.corrupt_ids

    def partners(self, run: Run) -> dict[int, int]:
        """For each position of `run` that has a partner, that partner's position in the other prompt."""
        return dict(self.alignment) if run == "clean" else {b: a for a, b in self.alignment}

    @property
    def shared(self) -> int:
        """How many leading tokens are the same in both runs, so that patching cannot change them."""
        most = min(len(self.clean_ids), len(self.corrupt_ids)) - 1
        for position, partners in enumerate(self.alignment[:most]):
            if partners != (position, position) or self.clean_ids[position] != self.corrupt_ids[position]:
                return position
        return min(most, len(self.alignment))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return msgspec.convert(stored, cls)


def prompt_group(clean: str, corrupt: str) -> str:
    """The group of a pair, its copies and its swapped twin."""
    return " / ".join(sorted((clean, corrupt)))


def other_run(run: Run) -> Run:
    return "corrupt" if run == "clean" else "clean"
