"""The space between a prompt and its answer, and what a user is told of text that may not be as meant."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from truepatch.tasks.pair import Pair

_OPERATORS = ("->", "=>", "→", "⇒", "=")
_WHOLE_AS_DECIMAL = re.compile(r"\s*-?[0-9]+[.,]0")


def with_leading_spaces(pair: Pair) -> Pair:
    """Tokenizers attach a space to the word after it: "is " + "Paris" and "is" + "Paris" mean " Paris"."""
    if pair.given_ids or pair.spelling in ("verbatim", "alone"):
        return pair
    clean, corrupt = pair.clean.rstrip(" "), pair.corrupt.rstrip(" ")
    before = (
        (True, True, True) if clean != pair.clean else (_ends_a_word(clean), _ends_for_a_number(clean), False)
    )
    answers, distractors = (_spaced(words, *before) for words in (pair.answers, pair.distractors))
    return replace(with_words(pair, answers, distractors), clean=clean, corrupt=corrupt)


def with_words(pair: Pair, answers: tuple[str, ...], distractors: tuple[str, ...]) -> Pair:
    return replace(
        pair,
        answer="".join(answers[:1]),
        distractor="".join(distractors[:1]),
        more_answers=answers[1:],
        more_distractors=distractors[1:],
    )


@lru_cache(maxsize=256)  # the rows of a file often share long lists
def _spaced(words: tuple[str, ...], of_words: bool, of_numbers: bool, of_others: bool) -> tuple[str, ...]:
    def needs_space(first: str) -> bool:
        return first != " " and (
            of_words if has_case(first) else of_numbers if first.isdigit() else of_others
        )

    return tuple(" " * needs_space(word[0]) + word for word in words)


def _ends_a_word(prompt: str) -> bool:
    last = prompt[-1]
    closes_a_quote = last in "”»" or (last in "\"'" and prompt.count(last) % 2 == 0 and prompt[-2] != " ")
    closes_a_quote |= last == "’" and "‘" in prompt
    return last.isalnum() or last in ",.:;?!" or closes_a_quote or prompt.endswith(_OPERATORS)


def _ends_for_a_number(prompt: str) -> bool:
    """In "17" + "45", "3." + "14" and "2+2=" + "4" the text goes on with no space."""
    return has_case(prompt[-1]) or prompt.endswith(tuple(f" {operator}" for operator in _OPERATORS))


def has_case(character: str) -> bool:
    """Scripts without case, such as Chinese, often have no spaces between words."""
    return character.lower() != character.upper()


def notices(given: Pair, pair: Pair) -> Iterator[str]:
    """Yield what a user should know of `pair`, which is `given` with its spaces in place."""
    if pair.spelling in ("spaced", "one-token") and not pair.given_ids:
        first, last = pair.answer[:1], pair.clean[-1]
        if pair != given:
            yield (
                "the space between prompt and answer was put where tokenizers expect it, in the answer; "
                "--verbatim takes the text as it is written"
            )
        elif (has_case(first) or first.isdigit()) and not last.isalnum() and not last.isspace():
            yield "the answer follows the prompt with no space; if it is a new word, begin it with one"
    yield from _of_words(pair.answers + pair.distractors)
    yield from _of_characters(f"{pair.clean}\n{pair.corrupt}")
    if _indent(pair.clean) != _indent(pair.corrupt):
        yield "only one of the prompts begins with a space; it is kept, and changes the tokens"


@lru_cache(maxsize=256)
def _of_words(words: tuple[str, ...]) -> list[str]:
    found = [*_of_characters("\n".join(words))]
    if any(map(_WHOLE_AS_DECIMAL.fullmatch, words)):
        found.append("an answer ends in .0, which is kept; if a spreadsheet or pandas added that, remove it")
    return found


def _of_characters(text: str) -> Iterator[str]:
    if odd := next((c for c in text if not c.isprintable() and c not in "\n\t"), None):
        yield f"the invisible character U+{ord(odd):04X} is kept, and changes the tokens"
    if not unicodedata.is_normalized("NFC", text):
        yield "accents are separate characters here (not NFC); they are kept, and change the tokens"


def _indent(prompt: str) -> str:
    return prompt[: len(prompt) - len(prompt.lstrip())]
