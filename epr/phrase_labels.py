"""Labelled phrases as a teacher of the reasoner's heads.

A file of them is JSON Lines, and holds no text. A line has `pair`, the pair's `text_hash`, and `facts`. A fact is
`[label, premise phrase, hypothesis phrase]`, where a phrase is the numbers of its first and last word, from 0. An
unaligned phrase has null for its label and for the other phrase.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import one_hot

from .alignment import opposite, pick
from .facts import Facts
from .logic import LABELS
from .phrases import Phrases
from .tokens import HYPOTHESIS, PREMISE, Pair, Span, pad

_SCORES = {label: [float(label == name) for name in LABELS] for label in (*LABELS, None)}


def labelled_facts(pairs: Sequence[Pair], lines: Sequence[Sequence[Any]]) -> Facts:
    """Each pair's `facts` from the file, as tensors. An unaligned fact's scores are zero."""
    spans, scores = [], []
    for pair, facts in zip(pairs, lines, strict=True):
        try:
            spans.append([[_span(*side) for side in zip(pair, sides, strict=True)] for _, *sides in facts])
            scores.append([_SCORES[label] for label, *_ in facts])
        except (LookupError, TypeError, ValueError):
            raise ValueError(
                f"the phrase labels {facts!r:.200} do not fit the pair {pair!r:.200}; each fact must be "
                "[label, [first word, last word], [first word, last word]]"
            ) from None
    return Facts(pad(spans), pad(scores))


def _span(text: str, phrase: Sequence[int] | None) -> Span:
    if phrase is None:
        return 0, 0
    first, last = phrase
    words = list(re.finditer(r"\w+", text))
    if not 0 <= first <= last:
        raise IndexError(phrase)
    return words[first].start(), words[last].end()


def _owners(phrases: Phrases, given: Facts) -> torch.Tensor:
    """(batch, phrases, facts): 1 for the given fact that shares the most characters with a phrase, if any does."""
    sides = torch.stack([phrases.side == side for side in (PREMISE, HYPOTHESIS)], -1)
    found, wanted = phrases.spans[:, :, None, None], given.spans[:, None]
    shared = torch.minimum(found[..., 1], wanted[..., 1]) - torch.maximum(found[..., 0], wanted[..., 0])
    most = (shared.clamp(min=0) * sides[:, :, None]).sum(-1).max(-1)
    return (one_hot(most.indices, given.spans.shape[1]) * (most.values > 0)[..., None]).float()


def partners(phrases: Phrases, given: Facts) -> torch.Tensor:
    """The aligner's targets (batch, phrases, phrases): the phrases of the other text that lie in the same fact."""
    owners = _owners(phrases, given)
    return (owners @ owners.mT > 0) & opposite(phrases.side)


def link_labels(phrases: Phrases, links: torch.Tensor, given: Facts) -> torch.Tensor:
    """The classifier's targets (batch, facts, 3): for an aligned pair, the mean of its two phrases' given labels."""
    return pick(_owners(phrases, given) @ given.scores, links).float().mean(2) * (links >= 0).all(-1, keepdim=True)
