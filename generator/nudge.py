"""Makes a text likelier to name what decides it: the one word of the focus that the premise lacks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..data.words import content_words
from ..epr.facts import Facts
from ..epr.logic import ENTAILMENT
from ..epr.tokens import WORD, Pair
from .head import Head

Word = list[int]


class Nudge(NamedTuple):
    """Until a text has its row's one of `words`, the token that would start or continue that word gets `bonus`."""

    words: Sequence[Word]
    bonus: float

    @classmethod
    def of(
        cls, bonus: float, processor: Any, pairs: Sequence[Pair], inputs: Mapping[str, Any], labels: torch.Tensor
    ) -> "Nudge":
        facts = Facts(inputs["fact_spans"], inputs["fact_scores"])
        spans = facts.spans[range(len(pairs)), facts.focus(labels, inputs["fact_focus"]), 1].tolist()
        words = []
        for (premise, hypothesis), (start, end), label in zip(pairs, spans, labels.tolist(), strict=True):
            new = [word for word in WORD.findall(hypothesis[start:end]) if content_words(word) - content_words(premise)]
            # No one word decides entailment.
            words.append(processor.plain_ids(new[0]) if len(new) == 1 and label != ENTAILMENT else [])
        return cls(words, bonus)

    def apply(self, logits: torch.Tensor, head: Head, rows: Sequence[int], texts: Sequence[list[int]]) -> None:
        """Each row of `logits` is for the next token of its one of `texts`, which belongs to its one of `rows`."""
        wanted = [
            (place, token)
            for place, (row, text) in enumerate(zip(rows, texts, strict=True))
            if (token := _next_piece(self.words[row], text)) is not None
        ]
        if wanted:
            places, tokens = head.tokens.new_tensor(wanted).T
            columns = head.columns[tokens]
            logits[places[columns >= 0], columns[columns >= 0]] += self.bonus


def _next_piece(word: Word, text: list[int]) -> int | None:
    if not word or (word[0] in text and any(text[i : i + len(word)] == word for i in range(len(text)))):
        return None
    return word[next((size for size in range(len(word) - 1, 0, -1) if text[-size:] == word[:size]), 0)]
