"""Consensus decoding: of a model's own samples, the one with the best expected BLEU against the others."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

import torch

from ..data.words import mentioned_share, only_repeats
from .context import Context
from .losses import IGNORED

SAMPLES = 16
# A text is scored as if against this many references, each drawn from the other samples.
REFERENCES = 2
# The share of its 1- to 4-grams that a text must expect to match, for being longer to raise a corpus's BLEU.
BREAK_EVEN = (0.56, 0.37, 0.25, 0.17)
# Each word that a text falls short of this share of the median length costs it as much as a word with no match.
SHORTEST = 0.4
_ORDERS = range(1, 5)
# A text argues for another label if it is over twice as likely when the model is told to explain that one.
_MARGIN = math.log(2)


def expected_gains(texts: Sequence[str]) -> list[float]:
    """What each text is expected to add to a corpus's log BLEU, to first order and up to a factor."""
    tokens = [re.findall(r"\w+|[^\w\s]", text.lower()) for text in texts]
    # An n-gram's second occurrence is another event than its first, which is how BLEU clips repeats.
    events = [[(gram, k) for gram, count in _ngrams(row).items() for k in range(count)] for row in tokens]
    worth = {
        event: (1 - (1 - (holders - 1) / max(len(texts) - 1, 1)) ** REFERENCES) / BREAK_EVEN[len(event[0]) - 1] - 1
        for event, holders in Counter(event for row in events for event in row).items()
    }
    shortest = SHORTEST * median(map(len, tokens))
    return [
        sum(worth[event] for event in own) / len(_ORDERS) - max(shortest - len(row), 0)
        for row, own in zip(tokens, events, strict=True)
    ]


def _ngrams(tokens: list[str]) -> Counter[tuple[str, ...]]:
    return Counter(tuple(tokens[i : i + n]) for n in _ORDERS for i in range(len(tokens) - n + 1))


def rank(
    texts: Sequence[str], ended: Sequence[bool], inputs: Sequence[Any], focus: Mapping[str, Any] | None
) -> list[int]:
    """The indices of the distinct texts that do not only repeat an input, best first.

    Texts that were not cut off come first, and among those the ones that say most of the fact that was asked for.
    """
    scores = expected_gains(texts)
    distinct = [index for index, text in enumerate(texts) if texts.index(text) == index]
    return sorted(
        (index for index in distinct if not only_repeats(texts[index], inputs)),
        key=lambda index: (ended[index], mentioned_share(focus, texts[index]) if focus else 0, scores[index]),
        reverse=True,
    )


def first_for_label(
    model: Any, own: Context, rivals: Sequence[Context], samples: torch.Tensor, ranked: Sequence[Sequence[int]]
) -> list[int | None]:
    """For each row of (batch, texts, steps) samples, the first of `ranked` that argues for no rival's label."""
    chosen: list[int | None] = [None] * len(ranked)
    for place in range(samples.shape[1]):
        if not (rows := [row for row, order in enumerate(ranked) if chosen[row] is None and place < len(order)]):
            break
        targets = samples[rows, [ranked[row][place] for row in rows]]
        written = targets != model.config.pad_token_id
        targets = targets.masked_fill(~written, IGNORED)[:, : int(written.sum(1).max())]
        likelihoods = torch.stack([model.likelihood(context.take(rows), targets) for context in (own, *rivals)])
        for row, fits in zip(rows, (likelihoods.amax(0) - likelihoods[0] <= _MARGIN).tolist(), strict=True):
            chosen[row] = ranked[row][place] if fits else None
    return chosen
