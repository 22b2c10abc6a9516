"""Mutual-best alignment of premise phrases with hypothesis phrases."""

import torch
from torch import nn

from .tokens import HYPOTHESIS, PREMISE


class PhraseAligner(nn.Module):
    """Cosine similarity between phrases, in a learned projection of the encoder's states."""

    def __init__(self, state_size: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(state_size, width)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return (batch, phrases, phrases) similarities."""
        unit = nn.functional.normalize(self.project(vectors).float(), dim=-1)
        return unit @ unit.mT


def opposite(side: torch.Tensor) -> torch.Tensor:
    """Mark the (batch, phrases, phrases) pairs that have one phrase in each text."""
    return side[:, :, None] * side[:, None] == PREMISE * HYPOTHESIS


def align(similarity: torch.Tensor, side: torch.Tensor) -> torch.Tensor:
    """Pair the phrases that are each other's best match, and give every other phrase a slot of its own.

    Returns (batch, facts, 2) indices of the premise phrase and the hypothesis phrase, -1 where there is none.
    The hypothesis's phrases come first, in text order, and then the premise's unaligned ones.
    """
    # Exact symmetry guarantees one aligned pair at least, also among tied phrases.
    similarity = torch.maximum(similarity, similarity.mT)
    best = similarity.masked_fill(~opposite(side), -torch.inf).argmax(-1)
    own = torch.arange(side.shape[1], device=side.device).expand_as(side)
    mutual = best.gather(1, best) == own
    in_hypothesis, left_over = side == HYPOTHESIS, (side == PREMISE) & ~mutual
    premise = torch.where(left_over, own, torch.where(in_hypothesis & mutual, best, -1))
    links = torch.stack([premise, torch.where(in_hypothesis, own, -1)], -1)
    rank = 2 * in_hypothesis + left_over
    order = rank.argsort(dim=1, descending=True, stable=True)[:, : int((rank > 0).sum(1).max())]
    return links.gather(1, order[..., None].expand(-1, -1, 2))


def pick(values: torch.Tensor, links: torch.Tensor) -> torch.Tensor:
    """Look up (batch, phrases, size) values for each link: (batch, facts, 2, size), zeros for a missing phrase."""
    rows = torch.arange(len(links), device=links.device)[:, None, None]
    return values[rows, links] * (links >= 0)[..., None]
