"""The EPR paper's phrase rules. They need spaCy, and serve only to teach the tagger."""

from collections.abc import Iterable, Iterator
from typing import Any

from .tokens import ESSENTIAL, WORD, Span

_CONTENT = {"VERB", "ADV", "ADJ", "INTJ", "NOUN", "PROPN"}


class PhraseRules:
    """Finds the character spans of each text's phrases."""

    def __init__(self) -> None:
        try:
            import spacy

            self.parser = spacy.load("en_core_web_sm", exclude=["ner", "lemmatizer"])
        except (ImportError, OSError) as error:
            raise ValueError(
                "training a new phrase tagger needs spaCy and its English model: "
                'pip install ".[spacy]" && python -m spacy download en_core_web_sm'
            ) from error

    def __call__(self, texts: Iterable[str]) -> Iterator[list[Span]]:
        return map(phrase_spans, self.parser.pipe(texts))


def phrase_spans(doc: Any) -> list[Span]:
    """Apply the rules to a parsed text. Phrases hold whole words, and every negation and number."""
    owner = _phrase_of_character(doc)
    spans: list[Span] = []
    previous, negated = None, False
    for word in WORD.finditer(doc.text):
        phrase = next((owner[i] for i in range(*word.span()) if i in owner), None)
        stray = phrase is None and ESSENTIAL.fullmatch(word[0]) is not None
        if phrase is not None and (phrase == previous or negated):
            spans[-1] = (spans[-1][0], word.end())
        elif phrase is not None or stray:
            spans.append(word.span())
        # A stray negation or number opens the phrase that follows it: "not happy".
        previous, negated = phrase, stray
    return spans


def _phrase_of_character(doc: Any) -> dict[int, int]:
    """Map each character that is in a phrase to the index of that phrase's first token."""
    owner: dict[int, int] = {}

    def claim(start: int, end: int) -> None:
        if not any(i in owner for i in range(start, end)):
            owner.update(dict.fromkeys(range(start, end), start))

    for chunk in doc.noun_chunks:
        after_preposition = chunk.start > 0 and doc[chunk.start - 1].tag_ == "IN" and chunk.start - 1 not in owner
        claim(chunk.start - after_preposition, chunk.end)
    for token in doc:
        if token.pos_ == "VERB":
            i = token.i
            negated = i >= 2 and doc[i - 2].pos_ == "AUX" and doc[i - 1].pos_ == "PART"
            particle = i + 1 < len(doc) and doc[i + 1].tag_ == "RP"
            claim(i - 2 * negated, i + 1 + particle)
    for token in doc:
        if token.pos_ in _CONTENT and not ESSENTIAL.fullmatch(token.text):
            claim(token.i, token.i + 1)
    return {doc[i].idx + k: phrase for i, phrase in owner.items() for k in range(len(doc[i]))}
