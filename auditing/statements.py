"""Reads an explanation as a relation between X and Y, and lists the statements that contradict it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..data.words import words
from .wordnet import ADJECTIVE, ADVERB, WordNet

# For each label, the usual wordings of e-SNLI. X is from the premise, and Y from the hypothesis.
TEMPLATES = {
    "entailment": [
        "X is a type of Y", "X is a form of Y", "X is a rephrasing of Y", "X is a way of saying Y",
        "X is the same as Y", "X is synonymous with Y", "X implies Y", "X means Y", "if X then Y", "X is Y",
    ],
    "neutral": [
        "just because X does not mean Y", "not all X are Y", "not every X is Y", "X is not necessarily Y",
        "X does not have to be Y", "X does not imply Y", "X does not mean Y", "X might not be Y",
    ],
    "contradiction": [
        "one cannot be X and Y at the same time", "X is the opposite of Y", "X is different than Y",
        "X is not the same as Y", "either X or Y", "X cannot be Y", "X is not Y",
    ],
}  # fmt: skip
# Other ways to write parts of those. The subject of "cannot be X and Y" or of "either" is left out of X.
_VARIANTS = {
    "one cannot be ": ".+? cannot (?:be )?(?:both )?",
    "either ": "(?:.+? )?either ",
    " at the same time": " (?:at the same time|simultaneously)",
    " is ": " (?:is|are) ",
    " are ": " (?:is|are) ",
    " does not ": " (?:does|do) not (?:necessarily )?",
    "mean ": "mean (?:that )?",
    "imply ": "imply (?:that )?",
    " implies ": " (?:implies|imply) (?:that )?",
    " means ": " means (?:that )?",
    " than ": " (?:than|from) ",
    " might ": " (?:might|may) ",
}
_NEGATION = re.compile(r"\b(can)not\b|(?:^| )not\b")
_NEGATABLE = re.compile(r"\b(is|are|can)\b")


def _pattern(template: str) -> re.Pattern[str]:
    loose = re.sub("|".join(_VARIANTS), lambda match: _VARIANTS[match[0]], template)
    return re.compile(loose.replace("X", "(.+?)").replace("Y", "(.+)"))


# "X is not necessarily Y" must be tried before "X is not Y", and that before "X is Y".
_PATTERNS = [
    (label, _pattern(template))
    for label, template in sorted(
        ((label, template) for label, group in TEMPLATES.items() for template in group),
        key=lambda entry: (entry[1].startswith("X"), -len(entry[1])),
    )
]


class Relation(NamedTuple):
    label: str
    x: str
    y: str


def plain_form(text: str) -> str:
    """Lower case, with no punctuation and no contracted "not"."""
    joined = re.sub(r"\b(can't|can not)\b", "cannot", " ".join(words(text)))
    return joined.replace("n't", " not")


def key(text: str) -> str:
    """Equal for statements that differ only in case, punctuation, contractions, articles, or is and are."""
    return " ".join(
        "is" if word == "are" else word for word in plain_form(text).split() if word not in ("a", "an", "the")
    )


def relation(explanation: str) -> Relation | None:
    text = plain_form(explanation)
    found = ((label, pattern.fullmatch(text)) for label, pattern in _PATTERNS)
    return next((Relation(label, *match.groups()) for label, match in found if match), None)


def contradictions(explanation: str, wordnet: WordNet | None) -> dict[str, str]:
    """Each statement, with how it was made: by `negation`, `antonym` or `template`. Each makes one change."""
    text, own = plain_form(explanation), relation(explanation)
    found = {(text[: m.start()] + (m[1] or "") + text[m.end() :]).strip(): "negation" for m in _NEGATION.finditer(text)}
    # "Not all men are tall" and "not all men are short" can both hold, so these changes are only for affirmations.
    if not found and (own is None or own.label == "entailment"):
        found = {plain_form(f"{text[: m.end()]} not{text[m.end() :]}"): "negation" for m in _NEGATABLE.finditer(text)}
        found |= dict.fromkeys(_with_antonyms(text, wordnet) if wordnet else (), "antonym")
    if own is not None:
        others = (template for label, group in TEMPLATES.items() if label != own.label for template in group)
        found = {template.replace("X", own.x).replace("Y", own.y): "template" for template in others} | found
    return {statement: kind for statement, kind in found.items() if key(statement) != key(text)}


def _with_antonyms(text: str, wordnet: WordNet) -> Iterator[str]:
    """Change one adjective or adverb, or the last word."""
    for word in re.finditer(r"\w+", text):
        if word.end() == len(text) or wordnet.part_of_speech(word[0]) in (ADJECTIVE, ADVERB):
            yield from (text[: word.start()] + other + text[word.end() :] for other in wordnet.antonyms(word[0]))
