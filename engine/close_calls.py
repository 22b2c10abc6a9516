"""Rounding could change a label that only just wins, so such rows are decided again by the exact model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.functional import pad

from ..epr.facts import Facts
from ..epr.reasoner import Reasoner

# The least lead, in probability, that is not checked.
MARGIN = 0.1


def _close_rows(scores: torch.Tensor) -> torch.Tensor:
    best = pad(scores, (0, 1)).topk(2).values
    return (best[:, 0] - best[:, 1] < MARGIN).nonzero()[:, 0]


def _exactly(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, enabled=False)


class CheckedReasoner(nn.Module):
    def __init__(self, fast: Reasoner, exact: Reasoner) -> None:
        super().__init__()
        self.fast, self.exact, self.label_scores = fast, exact, exact.label_scores

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, offsets: torch.Tensor) -> Facts:
        facts = self.fast(ids, mask, offsets)
        if not len(rows := _close_rows(facts.sentence_scores())):
            return facts
        length = int(mask[rows].sum(1).max())
        with _exactly(ids.device):
            return facts.with_rows(rows, self.exact(*(tensor[rows, :length] for tensor in (ids, mask, offsets))))


class CheckedSelector(nn.Module):
    def __init__(self, fast: nn.Module, exact: nn.Module) -> None:
        super().__init__()
        self.fast, self.exact = fast, exact

    def forward(self, tokenizer: Any, *columns: Sequence[Any]) -> torch.Tensor:
        logits = self.fast(tokenizer, *columns)
        if rows := _close_rows(logits.softmax(-1)).tolist():
            with _exactly(logits.device):
                logits[rows] = self.exact(tokenizer, *([column[row] for row in rows] for column in columns))
        return logits


def checked_ranking(fast: Any, exact: Any, **inputs: torch.Tensor) -> torch.Tensor:
    """`fast` and `exact` are two models' `rank_answers`."""
    scores = fast(**inputs)
    if len(rows := _close_rows(scores)):
        with _exactly(scores.device):
            better = exact(**{name: value[rows] for name, value in inputs.items()})
        scores[rows] = pad(better, (0, scores.shape[1] - better.shape[1]))
    return scores
