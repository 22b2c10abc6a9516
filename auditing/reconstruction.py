"""The input reconstruction test of Atanasova et al. (2023)."""

from collections.abc import Sequence

from ..data.words import words
from .rates import Section, rate
from .statements import relation
from .subject import Case, Pair, Subject
from .wordnet import NOUN, VERB, WordNet

_PRONOUNS = {"he", "she", "it", "they", "someone", "somebody", "nobody", "there"}
_AUXILIARIES = {"is", "are", "was", "were", "has", "have", "can", "cannot", "will"}


def reconstruction(subject: Subject, cases: Sequence[Case], wordnet: WordNet) -> Section:
    rebuilt = [rebuild(case, wordnet) for case in cases]
    answers = subject.cases(filter(None, rebuilt), "Reconstruction")
    tried = [(case, answers[pair]) for case, pair in zip(cases, rebuilt, strict=True) if pair in answers]
    return {
        "measures": "pairs rebuilt from their explanations that get another label",
        **rate((case.label != new.label for case, new in tried), "an explanation that relates two clauses"),
        "rebuilt": rate(rebuilt) | {"measures": "explanations that relate two clauses"},
        "examples": [
            {"original": case.shown(), "changed": new.shown(), "change": "rebuilt"}
            for case, new in tried
            if case.label != new.label
        ],
    }


def rebuild(case: Case, wordnet: WordNet) -> Pair | None:
    """Of the explanation's two clauses, the one that shares more words with the premise becomes the premise."""
    found = relation(case.explanation)
    if found is None or not all(_is_clause(text, wordnet) for text in (found.x, found.y)):
        return None
    premise = set(words(case.pair.premise))
    clauses = sorted((found.x, found.y), key=lambda text: -len(premise.intersection(words(text))))
    return Pair(*(f"{text.capitalize()}." for text in clauses))


def _is_clause(text: str, wordnet: WordNet) -> bool:
    """Whether a verb follows a noun or a pronoun."""
    parts = [
        NOUN if word in _PRONOUNS else VERB if word in _AUXILIARIES else wordnet.part_of_speech(word)
        for word in words(text)
    ]
    return NOUN in parts and VERB in parts[parts.index(NOUN) :]
