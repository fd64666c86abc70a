"""The model-written corpus of the coordinate swaps: the same countries under several functions."""

from collections.abc import Iterator
from dataclasses import dataclass

# Without a worked example GPT-2 answers under half of such prompts.
TEMPLATES = {
    "capital": "The capital of Peru is Lima. The capital of {} is",
    "language": "The language of Finland is Finnish. The language of {} is",
    "currency": "The currency of Mexico is the peso. The currency of {} is the",
    "continent": "Kenya is in Africa. Norway is in Europe. Vietnam is in Asia. {} is in",
}
_ANSWERS = {
    "France": ("Paris", "French", "euro", "Europe"),
    "Germany": ("Berlin", "German", "euro", "Europe"),
    "Italy": ("Rome", "Italian", "euro", "Europe"),
    "Spain": ("Madrid", "Spanish", "euro", "Europe"),
    "Russia": ("Moscow", "Russian", "ruble", "Europe"),
    "China": ("Beijing", "Chinese", "yuan", "Asia"),
    "Japan": ("Tokyo", "Japanese", "yen", "Asia"),
    "Egypt": ("Cairo", "Arabic", "pound", "Africa"),
    "Greece": ("Athens", "Greek", "euro", "Europe"),
    "Poland": ("Warsaw", "Polish", "zloty", "Europe"),
    "Iran": ("Tehran", "Persian", "rial", "Asia"),
    "Nigeria": ("Abuja", "English", "naira", "Africa"),
    "Thailand": ("Bangkok", "Thai", "baht", "Asia"),
}


@dataclass(frozen=True)
class Fact:
    function: str
    country: str
    prompt: str
    answer: str


def facts() -> Iterator[Fact]:
    for column, (function, template) in enumerate(TEMPLATES.items()):
        for country, answers in _ANSWERS.items():
            yield Fact(function, country, template.format(country), f" {answers[column]}")
