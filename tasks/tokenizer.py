"""Text to tokens, the same way for every model."""

import logging
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.tasks.alignment import align, shared_prefix
from truepatch.tasks.pair import Pair, Region, TokenizedPair

log = logging.getLogger(__name__)

MAX_PROMPT_TOKENS = 2048


class Tokenizer:
    """Wraps a Hugging Face tokenizer, whose own handling of BOS differs from model to model."""

    def __init__(self, backend: Any, context_length: int) -> None:
        self.backend = backend
        self._max_tokens = min(context_length, MAX_PROMPT_TOKENS)
        # Models without a BOS token were trained with EOS between documents.
        self._bos_id = backend.eos_token_id if backend.bos_token_id is None else backend.bos_token_id
        if self._bos_id is None:
            raise TruepatchError("The tokenizer has neither a BOS nor an EOS token. Set one in its config.")
        self._bos_text = backend.decode([self._bos_id])

    def is_one_token(self, word: str) -> bool:
        """Whether `word` is one token in the middle of a sentence."""
        return self.token_of(f" {word}") is not None

    def token_of(self, text: str) -> int | None:
        """The one token that `text` is in the middle of a sentence, if it is one."""
        tokens = self.encode(f"to{text}")
        return tokens[-1] if len(tokens) == len(self.encode("to")) + 1 else None

    def tokenize_all(self, pairs: Iterable[Pair]) -> list[TokenizedPair]:
        """Tokenise a user's pairs, and say once for each kind what had to be interpreted."""
        notices: dict[str, list[str]] = {}
        tokenized, seen = [], set[tuple[Any, ...]]()
        for given in pairs:
            pair = self._spelled_out(given) if given.given_ids else _with_leading_spaces(given)
            tokenized.append(encoded := self.tokenize(pair))
            found = list(self._notices(given, pair))
            if (
                key := (encoded.clean_ids, encoded.corrupt_ids, encoded.answer_id, encoded.distractor_id)
            ) in seen:
                found.append("this repeats an earlier pair, and counts each time")
            seen.add(key)
            for notice in found:
                notices.setdefault(notice, []).append(pair.origin)
        if tokenized and (first := tokenized[0]).given_ids:
            words = quote(first.answer), quote(first.distractor)
            log.warning("%s: this model's tokenizer reads the token ids as %s and %s.", first.origin, *words)
        for notice, origins in notices.items():
            others = f" (and {len(origins) - 1} more)" if len(origins) > 1 else ""
            log.warning("%s%s: %s.", origins[0], others, notice)
        return tokenized

    def tokenize(self, pair: Pair) -> TokenizedPair:
        common, answers, distractors = self._deciding_tokens(pair)
        clean, corrupt = (self.encode(prompt) + common for prompt in (pair.clean, pair.corrupt))
        if clean == corrupt:
            raise TruepatchError(f"{pair.origin}: clean and corrupt are the same tokens. Change one of them.")
        if (length := max(len(clean), len(corrupt))) > self._max_tokens:
            raise TruepatchError(
                f"{pair.origin}: the prompt has {length} tokens, and the limit on this model is "
                f"{self._max_tokens}. Shorten it."
            )
        regions = self._in_tokens(pair)
        return TokenizedPair(
            **{field.name: getattr(pair, field.name) for field in fields(Pair)},
            clean_tokens=tuple(self.backend.decode([token]) for token in clean),
            corrupt_tokens=tuple(self.backend.decode([token]) for token in corrupt),
            clean_ids=tuple(clean),
            corrupt_ids=tuple(corrupt),
            answer_id=answers[0],
            distractor_id=distractors[0],
            more_answer_ids=tuple(answers[1:]),
            more_distractor_ids=tuple(distractors[1:]),
            token_regions=regions,
            alignment=align(clean, corrupt, regions),
        )

    def _deciding_tokens(self, pair: Pair) -> tuple[list[int], list[int], list[int]]:
        """The tokens that all of the words begin with, and then the answers' and the distractors' next."""
        if pair.given_ids:
            words = [[[token]] for token in pair.given_ids]
        else:
            words = [
                [self._continuation(pair, word) for word in listed]
                for listed in (pair.answers, pair.distractors)
            ]
        every = words[0] + words[1]
        common = min(shared_prefix(every[0], tokens) for tokens in every)
        answers, distractors = (
            list(dict.fromkeys(t for tokens in side for t in tokens[common:][:1])) for side in words
        )
        if min(map(len, every)) > common and set(answers).isdisjoint(distractors):
            return every[0][:common], answers, distractors
        if len(every) == 2:
            raise TruepatchError(
                f"{pair.origin}: no token tells the answer {quote(pair.answer)} from the distractor "
                f"{quote(pair.distractor)}. Neither may be the beginning of the other."
            )
        both = quote(self.backend.decode(sorted(set(answers) & set(distractors))[:1] or every[0][:common]))
        raise TruepatchError(
            f"{pair.origin}: no one token tells the answers from the distractors, since both lists have "
            f"a word that begins with {both}. Remove those words."
        )

    def _spelled_out(self, pair: Pair) -> Pair:
        assert pair.given_ids is not None
        if (highest := max(pair.given_ids)) >= len(self.backend):
            raise TruepatchError(
                f"{pair.origin}: the token id {highest} is past this model's {len(self.backend):,} "
                "tokens. Give the --model that the file was made for, or the columns answer and distractor."
            )
        answer, distractor = (self.backend.decode([token]) for token in pair.given_ids)
        return replace(pair, answer=answer, distractor=distractor)

    def _notices(self, given: Pair, pair: Pair) -> Iterator[str]:
        if pair != given and not pair.given_ids:
            yield "the space between prompt and answer was put where tokenizers expect it, in the answer"
        words = () if pair.given_ids else pair.answers + pair.distractors
        if any(len(self._continuation(pair, word)) > 1 for word in words):
            yield "the answer and the distractor are compared at the first token where they differ"
        text = "\n".join((pair.clean, pair.corrupt, *words))
        if odd := next((c for c in text if not c.isprintable() and c not in "\n\t"), None):
            yield f"the invisible character U+{ord(odd):04X} is kept, and changes the tokens"
        if not unicodedata.is_normalized("NFC", text):
            yield "accents are separate characters here (not NFC); they are kept, and change the tokens"
        if pair.clean.startswith(" ") != pair.corrupt.startswith(" "):
            yield "only one of the prompts begins with a space; it is kept, and changes the tokens"

    def encode(self, prompt: str) -> list[int]:
        """Token ids that begin with exactly one BOS."""
        text = self._without_bos(prompt)
        return [self._bos_id, *self.backend.encode(text, add_special_tokens=False, verbose=False)]

    def _without_bos(self, prompt: str) -> str:
        while self._bos_text and prompt.startswith(self._bos_text):
            prompt = prompt.removeprefix(self._bos_text)
        return prompt

    def _continuation(self, pair: Pair, word: str) -> list[int]:
        """The tokens of `word` after the prompt; alone, SentencePiece would add a space to it."""
        prompt, whole = self.encode(pair.clean), self.encode(pair.clean + word)
        if whole[: len(prompt)] == prompt:
            return whole[len(prompt) :]
        return self.encode(word)[1:]  # the word merged with the prompt's last token, as in "17" + "45"

    def _in_tokens(self, pair: Pair) -> tuple[Region, ...]:
        """A token belongs to the region that holds its last character."""
        if not pair.regions:
            return ()

        def token_ends(prompt: str) -> list[int]:
            text = self._without_bos(prompt)
            encoding = self.backend(text, add_special_tokens=False, return_offsets_mapping=True)
            return [0, *(len(prompt) - len(text) + end for _, end in encoding["offset_mapping"])]

        def span(ends: list[int], characters: tuple[int, int]) -> tuple[int, int]:
            return bisect_right(ends, characters[0]), bisect_right(ends, characters[1])

        clean, corrupt = token_ends(pair.clean), token_ends(pair.corrupt)
        return tuple(Region(r.name, span(clean, r.clean), span(corrupt, r.corrupt)) for r in pair.regions)


def _with_leading_spaces(pair: Pair) -> Pair:
    """Tokenizers attach a space to the word after it: "is " + "Paris" and "is" + "Paris" mean " Paris"."""
    clean, corrupt = pair.clean.rstrip(" "), pair.corrupt.rstrip(" ")

    def spaced(word: str) -> str:
        first, last = word[0], clean[-1]
        # Chinese has no spaces between words, and in "17" + "45" or "3." + "14" a number goes on.
        starts_a_word = _has_case(first) and (last.isalnum() or last in ",.:;?!")
        starts_a_number = first.isdigit() and _has_case(last)
        needs_space = first != " " and (clean != pair.clean or starts_a_word or starts_a_number)
        return " " + word if needs_space else word

    return replace(
        pair,
        clean=clean,
        corrupt=corrupt,
        answer=spaced(pair.answer),
        distractor=spaced(pair.distractor),
        more_answers=tuple(map(spaced, pair.more_answers)),
        more_distractors=tuple(map(spaced, pair.more_distractors)),
    )


def _has_case(character: str) -> bool:
    return character.lower() != character.upper()
