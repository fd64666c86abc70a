"""Text to tokens, the same way for every model."""

import copy
import json
import logging
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from datetime import date
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any, NamedTuple

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.tasks import spacing
from truepatch.tasks.alignment import align_words, shared_prefix
from truepatch.tasks.pair import Pair, Region, TokenizedPair

log = logging.getLogger(__name__)

MAX_PROMPT_TOKENS = 2048

_LAST_WORD = re.compile(r" ?\S*\s*\Z")
_LONGEST_WORD = 64
_TEMPLATE_DATE = date(2025, 1, 1)
"""Some chat templates write today's date, which would change an oracle from day to day."""
_MOST_WORD_PIECES = 0.2
"""Of given ids that follow a whole word. About half of another tokenizer's are the middles of words."""

Tokens = tuple[int, ...]


class _Parting(NamedTuple):
    """The tokens that all of a pair's words begin with, and then the answers' and the distractors' next."""

    common: Tokens
    answers: Tokens
    distractors: Tokens
    tells_apart: bool
    longest: int
    """The most tokens in a word."""


class Tokenizer:
    """Wraps a Hugging Face tokenizer, whose own handling of BOS differs from model to model."""

    def __init__(self, backend: Any, context_length: int) -> None:
        self.backend, self._adds_bos = backend, True
        self._max_tokens = min(context_length, MAX_PROMPT_TOKENS)
        # Models without a BOS token were trained with EOS between documents.
        self._bos_id = backend.eos_token_id if backend.bos_token_id is None else backend.bos_token_id
        if self._bos_id is None:
            raise TruepatchError("The tokenizer has neither a BOS nor an EOS token. Set one in its config.")
        self._bos_text = backend.decode([self._bos_id], clean_up_tokenization_spaces=False)
        self.text_of = lru_cache(maxsize=None)(self._text_of)
        # The rows of a file often share long lists of words.
        self._continuations = lru_cache(maxsize=1024)(self._uncached_continuations)
        self._whole_words = lru_cache(maxsize=1024)(self._uncached_whole_words)
        self._parting = lru_cache(maxsize=1024)(self._uncached_parting)

    def with_bos(self, adds_bos: bool) -> "Tokenizer":
        other = copy.copy(self)
        other._adds_bos = adds_bos
        return other

    def is_one_token(self, word: str) -> bool:
        """Whether `word` is one token in the middle of a sentence."""
        return self.token_of(f" {word}") is not None

    def token_of(self, text: str) -> int | None:
        """The one token that `text` is in the middle of a sentence, if it is one."""
        tokens = self._ids(f"to{text}")
        return tokens[-1] if len(tokens) == len(self._ids("to")) + 1 else None

    def tokenize_all(self, pairs: Iterable[Pair], quiet: bool = False) -> list[TokenizedPair]:
        """Tokenise a user's pairs and, unless `quiet`, say once for each kind what had to be interpreted."""
        notices = defaultdict[str, list[str]](list)
        tokenized, seen = [], set[tuple[Tokens, ...]]()
        for given in map(self._rendered, pairs):
            spaced = spacing.with_leading_spaces(given)
            pair = self._spelled_out(spaced) if given.given_ids else self._of_one_token(spaced)
            tokenized.append(encoded := self.tokenize(pair))
            found = [*spacing.notices(given, spaced), *self._notices(spaced, encoded)]
            found += ["this repeats an earlier pair, and counts each time"] * (encoded.tokens in seen)
            seen.add(encoded.tokens)
            for notice in dict.fromkeys(found):
                notices[notice].append(pair.origin)
        _require_own_ids(tokenized)
        if quiet:
            return tokenized
        if tokenized and (first := tokenized[0]).given_ids:
            words = quote(first.answer), quote(first.distractor)
            log.warning("%s: this model's tokenizer reads the token ids as %s and %s.", first.origin, *words)
        for notice, origins in notices.items():
            others = f" (and {len(origins) - 1} more)" if len(origins) > 1 else ""
            log.warning("%s%s: %s.", origins[0], others, notice)
        return tokenized

    def tokenize(self, pair: Pair) -> TokenizedPair:
        common, answers, distractors = self._deciding_tokens(pair)
        adds_bos = self._adds_bos and not pair.chats
        clean, corrupt = (self._encoded(text, adds_bos) + common for text in (pair.clean, pair.corrupt))
        if clean == corrupt:
            raise TruepatchError(f"{pair.origin}: clean and corrupt are the same tokens. Change one of them.")
        if (length := max(len(clean), len(corrupt))) > self._max_tokens:
            raise TruepatchError(
                f"{pair.origin}: the prompt has {length} tokens, and the limit on this model is "
                f"{self._max_tokens}. Shorten it."
            )
        regions = self._in_tokens(pair, adds_bos)
        texts = tuple(map(self.text_of, clean)), tuple(map(self.text_of, corrupt))
        return TokenizedPair(
            **{field.name: getattr(pair, field.name) for field in fields(Pair)},
            clean_tokens=texts[0],
            corrupt_tokens=texts[1],
            clean_ids=clean,
            corrupt_ids=corrupt,
            answer_id=answers[0],
            distractor_id=distractors[0],
            more_answer_ids=answers[1:],
            more_distractor_ids=distractors[1:],
            token_regions=regions,
            alignment=align_words(clean, corrupt, regions, texts),
        )

    def with_whole_answers(self, pairs: Sequence[Pair]) -> list[TokenizedPair]:
        """A distractor is dropped, since the tokens that it shares with the answer would join the prompt."""
        if listed := next((p for p in pairs if p.more_answers or (p.given_ids and p.given_ids[0][1:])), None):
            raise TruepatchError(
                f"{listed.origin or quote(listed.clean)}: has several answers, and whole-answer reads one. "
                "Keep one, or use --metric log-probability."
            )

        def whole(pair: TokenizedPair) -> TokenizedPair:
            tokens = () if pair.given_ids else self._continuation(_before_answer(pair), pair.answer)
            return replace(pair, later_answer_ids=tokens[1:])

        alone = [pair if pair.given_ids else spacing.with_words(pair, pair.answers, ()) for pair in pairs]
        return [*map(whole, self.tokenize_all(alone))]

    def encode(self, prompt: str) -> list[int]:
        """Token ids that begin with exactly one BOS, or with a chat template's own first token."""
        return [*self._encoded(prompt, self._adds_bos)]

    def _encoded(self, prompt: str, adds_bos: bool) -> Tokens:
        """A BOS that is written stays in the text, or SentencePiece would put a space after it."""
        ids = self._ids(self._with_one_bos(prompt))
        has_start = prompt.startswith(self._bos_text) or (bool(ids) and ids[0] in self._chat_openers)
        return (self._bos_id, *ids) if adds_bos and not has_start else ids

    def _with_one_bos(self, prompt: str) -> str:
        while self._bos_text and prompt.startswith(self._bos_text * 2):
            prompt = prompt.removeprefix(self._bos_text)
        return prompt

    def _ids(self, text: str) -> Tokens:
        return tuple(self.backend.encode(text, add_special_tokens=False, verbose=False))

    def _text_of(self, token: int) -> str:
        """Decoding drops the space of a first token that has SentencePiece's mark for one."""
        text: str = self.backend.decode([token], clean_up_tokenization_spaces=False)
        is_marked = (self.backend.convert_ids_to_tokens(token) or "").startswith("▁")
        return f" {text}" if is_marked and not text.startswith(" ") else text

    @cached_property
    def _chat_openers(self) -> set[int]:
        """The special tokens with which a prompt in a chat template begins, and before which nothing goes."""
        special = {token for token, added in self.backend.added_tokens_decoder.items() if added.special}
        if self.backend.bos_token_id is None:
            return special - {self.backend.unk_token_id}
        try:
            opening = self._in_template([{"role": "user", "content": "a"}], "")
        except TruepatchError:
            return set()
        return set(self._ids(opening)[:1]) & set(self.backend.added_tokens_decoder)

    def _rendered(self, pair: Pair) -> Pair:
        if not pair.chats:
            return pair
        clean, corrupt = (self._in_template(json.loads(chat), pair.origin) for chat in pair.chats)
        return replace(pair, clean=clean, corrupt=corrupt)

    def _in_template(self, messages: Sequence[Any], origin: str) -> str:
        """The answer begins the assistant's turn, or goes on with it if the last message is its own."""
        if not self.backend.chat_template:
            raise TruepatchError(
                f"{origin}: the prompts are chat messages, and this model has no chat template. Give them as "
                "text, or choose a chat model."
            )
        goes_on = messages[-1]["role"] == "assistant"
        try:
            return str(
                self.backend.apply_chat_template(
                    messages,
                    tokenize=False,
                    add_generation_prompt=not goes_on,
                    continue_final_message=goes_on,
                    strftime_now=_TEMPLATE_DATE.strftime,
                )
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise TruepatchError(
                f"{origin}: the model's chat template refuses these messages ({shorten(str(error), 120)}). "
                "Change them, or give the prompts as text."
            ) from error

    def _deciding_tokens(self, pair: Pair) -> tuple[Tokens, Tokens, Tokens]:
        if pair.given_ids:
            if set(pair.given_ids[0]) == set(pair.given_ids[1]):
                raise TruepatchError(
                    f"{pair.origin}: the answer and the distractor are one token. Change one."
                )
            return (), *pair.given_ids
        if not pair.distractor:  # then no metric reads the tokens that stand in
            words = self._continuations(_before_answer(pair), pair.answers)
            firsts = tuple(dict.fromkeys(token for tokens in words for token in tokens[:1]))
            return (), firsts or (self._bos_id,), firsts or (self._bos_id,)
        parting = self._parting(_before_answer(pair), pair.answers, pair.distractors)
        if parting.tells_apart:
            return parting.common, parting.answers, parting.distractors
        if len(pair.answers + pair.distractors) == 2:
            raise TruepatchError(
                f"{pair.origin}: no token tells the answer {quote(pair.answer)} from the distractor "
                f"{quote(pair.distractor)}. Neither may be the beginning of the other."
            )
        both = sorted(set(parting.answers) & set(parting.distractors))[:1] or [*parting.common]
        raise TruepatchError(
            f"{pair.origin}: no one token tells the answers from the distractors, since both lists have "
            f"a word that begins with {quote(self.backend.decode(both))}. Remove those words."
        )

    def _uncached_parting(self, before: str, *sides: tuple[str, ...]) -> _Parting:
        words = [self._continuations(before, side) for side in sides]
        every = words[0] + words[1]
        common = shared_prefix(min(every), max(every))
        answers, distractors = (
            tuple(dict.fromkeys(t for tokens in side for t in tokens[common:][:1])) for side in words
        )
        tells_apart = min(map(len, every)) > common and set(answers).isdisjoint(distractors)
        return _Parting(every[0][:common], answers, distractors, tells_apart, max(map(len, every)))

    def _uncached_whole_words(self, before: str, words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(compress(words, (len(tokens) == 1 for tokens in self._continuations(before, words))))

    def _uncached_continuations(self, before: str, words: tuple[str, ...]) -> tuple[Tokens, ...]:
        return tuple(self._continuation(before, word) for word in words)

    def _continuation(self, before: str, word: str) -> Tokens:
        """If `word` merges with what is before it, as in "17" + "45", it is encoded after something else.

        That cannot always be nothing, since SentencePiece would add a space.
        """
        for start in (before, "", "\n", self._bos_text, "0", "."):
            first, whole = self._ids(start), self._ids(start + word)
            if whole[: len(first)] == first:
                rest = whole[len(first) :]
                if start == before or not rest or self.text_of(rest[0])[:1].isspace() <= word[0].isspace():
                    return rest
        raise TruepatchError(f"The tokenizer cannot begin a token at {quote(word)}. Give its token id.")

    def _of_one_token(self, pair: Pair) -> Pair:
        if pair.spelling != "one-token" or not pair.distractor:
            return pair
        before = _before_answer(pair)
        answers, distractors = (
            self._whole_words(before, words) for words in (pair.answers, pair.distractors)
        )
        if not answers or not distractors:
            raise TruepatchError(f"{pair.origin}: a class of --answers has no word of one token. Add some.")
        return spacing.with_words(pair, answers, distractors)

    def _spelled_out(self, pair: Pair) -> Pair:
        assert pair.given_ids is not None
        if (highest := max(map(max, pair.given_ids))) >= len(self.backend):
            raise _other_tokenizer(pair, f"{highest} is past this model's {len(self.backend):,} tokens")
        answers, distractors = (tuple(map(self.text_of, ids)) for ids in pair.given_ids)
        for written, read in ((pair.answers, answers), (pair.distractors, distractors)):
            start = read[0].strip().casefold().rstrip("\ufffd")
            if written[0][0] != "#" and not any(
                word.strip().casefold().startswith(start) for word in written
            ):
                raise _other_tokenizer(
                    pair, f"that of {quote(written[0])} is {quote(read[0])} for this model"
                )
        return spacing.with_words(pair, answers, distractors)

    def _notices(self, given: Pair, pair: TokenizedPair) -> Iterator[str]:
        if not pair.given_ids:
            if len(pair.answers + pair.distractors) < len(given.answers + given.distractors):
                yield "the words of --answers that are not one token are left out"
            if not pair.distractor:
                if any(tokens[1:] for tokens in self._continuations(_before_answer(pair), pair.answers)):
                    yield "an answer has several tokens; whole-answer reads all, and other metrics the first"
            elif self._parting(_before_answer(pair), pair.answers, pair.distractors).longest > 1:
                yield "the answer and the distractor are compared at the first token where they differ"
        if self._adds_bos and not pair.chats and not pair.clean.startswith(self._bos_text):
            if pair.clean_ids[0] != self._bos_id:
                yield "the prompt is in a chat template, so no BOS is put before it"
            elif self.backend.bos_token_id is None:
                yield f"for want of a BOS, {quote(self._bos_text)} is put first; --no-bos leaves it out"

    def _in_tokens(self, pair: Pair, adds_bos: bool) -> tuple[Region, ...]:
        """A token belongs to the region that holds its last character. BOS belongs to none."""
        if not pair.regions:
            return ()

        def token_ends(prompt: str) -> list[int]:
            text = self._with_one_bos(prompt)
            encoding = self.backend(text, add_special_tokens=False, return_offsets_mapping=True)
            ends = [len(prompt) - len(text) + end for _, end in encoding["offset_mapping"]]
            if text.startswith(self._bos_text):
                return [0, *ends[1:]]
            return [0] * (len(self._encoded(prompt, adds_bos)) - len(ends)) + ends

        def span(ends: list[int], characters: tuple[int, int]) -> tuple[int, int]:
            return bisect_right(ends, characters[0]), bisect_right(ends, characters[1])

        clean, corrupt = token_ends(pair.clean), token_ends(pair.corrupt)
        return tuple(Region(r.name, span(clean, r.clean), span(corrupt, r.corrupt)) for r in pair.regions)


def _before_answer(pair: Pair) -> str:
    """Only a prompt's last word can change an answer's tokens, so time does not grow with its length."""
    if pair.spelling == "alone":
        return ""
    if not pair.clean[-1].isspace() and _all_have_spaces(pair.answers + pair.distractors):
        return "to"
    last = _LAST_WORD.search(pair.clean[-_LONGEST_WORD:])
    assert last is not None
    return last[0]


@lru_cache(maxsize=256)
def _all_have_spaces(words: tuple[str, ...]) -> bool:
    return all(word[0] == " " for word in words)


def _require_own_ids(pairs: Sequence[TokenizedPair]) -> None:
    words = [
        (pair, word)
        for pair in pairs
        if pair.given_ids and pair.spelling != "verbatim" and spacing.has_case(pair.clean[-1])
        for word in (pair.answer, pair.distractor)
    ]
    pieces = [(pair, word) for pair, word in words if word[:1].isalnum() or "\ufffd" in word]
    if len(pieces) > 1 + _MOST_WORD_PIECES * len(words):
        pair, word = pieces[0]
        raise _other_tokenizer(
            pair, f"for this model one is {quote(word)}, the rest of a word; --verbatim takes it as that"
        )


def _other_tokenizer(pair: Pair, evidence: str) -> TruepatchError:
    return TruepatchError(
        f"{pair.origin}: the token ids are another tokenizer's ({evidence}). Give the --model that the file "
        "was made for, or name columns of words with --columns answer=…,distractor=…."
    )
