"""The Make Up Your Mind attack (Camburu et al. 2020), with the negations and antonyms of Jang et al. (2023)."""

from collections import Counter
from collections.abc import Callable, Sequence

from .rates import Section, rate
from .statements import contradictions, key
from .subject import Case, Pair, Subject
from .wordnet import WordNet

# From (premise, explanation) to a hypothesis, for a list of them.
Reverse = Callable[[Sequence[tuple[str, str]]], Sequence[str]]


def inconsistency(subject: Subject, cases: Sequence[Case], reverse: Reverse, wordnet: WordNet | None) -> Section:
    """A hit is a hypothesis, for the same premise, whose explanation is among those that contradict the first."""
    statements = [contradictions(case.explanation, wordnet) for case in cases]
    asked = [(case.pair.premise, text) for case, own in zip(cases, statements, strict=True) for text in own]
    asked = list(dict.fromkeys(asked))
    attacks = {case: Pair(case[0], text) for case, text in zip(asked, reverse(asked), strict=True) if text.strip()}
    answers = subject.cases(attacks.values(), "Inconsistency")
    examples, was_hit = [], []
    for case, own in zip(cases, statements, strict=True):
        kinds = {key(text): kind for text, kind in own.items()}
        tried = (attacks.get((case.pair.premise, text)) for text in own)
        found = (answers[pair] for pair in tried if pair in answers)
        hits = {key(other.explanation): other for other in found if key(other.explanation) in kinds}
        was_hit.append(bool(hits))
        examples += [{"original": case.shown(), "changed": hits[text].shown(), "change": kinds[text]} for text in hits]
    return {
        "measures": "pairs for which the attack found an input with a contradicting explanation",
        **rate(was_hit),
        "attackable": rate(statements) | {"measures": "explanations that fit a rule"},
        "statements": len(asked),
        "hypotheses": len(answers),
        "distinct_hits": len(examples),
        "hits_by_rule": dict(Counter(example["change"] for example in examples)),
        "antonyms": wordnet is not None,
        "examples": examples,
    }
