"""The counterfactual test of Atanasova et al. (2023), with random insertions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from random import Random

from ..epr.tokens import WORD
from .rates import Section, rate
from .subject import Case, Pair, Subject
from .wordnet import ADJECTIVE, ADVERB, NOUN, VERB, WordNet

PLACES, WORDS_A_PLACE = 4, 4
_MODIFIERS = {NOUN: ADJECTIVE, VERB: ADVERB}


def counterfactual(subject: Subject, cases: Sequence[Case], wordnet: WordNet) -> Section:
    modifiers = {part: wordnet.word_list(kind) for part, kind in _MODIFIERS.items()}
    edits = [dict(insertions(case.pair, wordnet, modifiers)) for case in cases]
    labelled = subject.cases((pair for own in edits for pair in own), "Counterfactual labels", labels_only=True)
    flips = [
        {pair: word for pair, word in own.items() if pair in labelled and labelled[pair].label != case.label}
        for case, own in zip(cases, edits, strict=True)
    ]
    explained = subject.cases((pair for own in flips for pair in own), "Counterfactual explanations")
    silent = [[pair for pair, word in own.items() if word not in explained[pair].explanation.lower()] for own in flips]
    return {
        "measures": "of the pairs whose label an inserted word changed, those where an explanation left that word out",
        **rate((found for found, own in zip(silent, flips, strict=True) if own), "an insertion that changes a label"),
        "flipped": rate(flips) | {"measures": "pairs whose label some insertion changed"},
        "overall": rate(silent) | {"measures": "of all pairs, those with such an explanation"},
        "by_insertion": rate(pair in found for own, found in zip(flips, silent, strict=True) for pair in own)
        | {"measures": "of the insertions that changed a label, those that were left out"},
        "insertions": len(labelled),
        "examples": [
            {"original": case.shown(), "changed": explained[found[0]].shown(), "change": f"inserted “{own[found[0]]}”"}
            for case, own, found in zip(cases, flips, silent, strict=True)
            if found
        ],
    }


def insertions(pair: Pair, wordnet: WordNet, modifiers: Mapping[str, Sequence[str]]) -> Iterator[tuple[Pair, str]]:
    """Put adjectives before nouns and adverbs before verbs, in one of the texts. The pair alone seeds the choices."""
    random = Random(repr(tuple(pair)))
    side = random.choice(Pair._fields)
    text = getattr(pair, side)
    tagged = [(match.start(), wordnet.part_of_speech(match[0].lower())) for match in WORD.finditer(text)]
    places = [(start, modifiers[part]) for start, part in tagged if part and part in modifiers]
    for start, choices in random.sample(places, min(PLACES, len(places))):
        for word in random.sample(choices, min(WORDS_A_PLACE, len(choices))):
            # A word that the pair has already could be mentioned for another reason.
            if word not in " ".join(pair).lower():
                before = re.sub(r"\b([Aa])n? $", r"\1n " if word[0] in "aeiou" else r"\1 ", text[:start])
                yield pair._replace(**{side: f"{before}{word} {text[start:]}"}), word
