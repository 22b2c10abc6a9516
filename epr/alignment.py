"""Mutual-best alignment of premise phrases with hypothesis phrases."""

import torch
from torch import nn

from .tokens import HYPOTHESIS, PREMISE

GLOBAL_WEIGHT = 0.6


class PhraseAligner(nn.Module):
    """Cosine similarity in a learned projection of the states, plus how likely each phrase is to have a match."""

    def __init__(self, state_size: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(state_size, width)
        self.matchable = nn.Sequential(nn.Linear(state_size, width // 3), nn.GELU(), nn.Linear(width // 3, 1))

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return (batch, phrases, phrases) similarities."""
        lift = self.matchable(vectors).float() / 10
        return cosines(self.project(vectors)) + lift + lift.mT


def cosines(vectors: torch.Tensor) -> torch.Tensor:
    unit = nn.functional.normalize(vectors.float(), dim=-1)
    return (unit @ unit.mT).float()


def paper_similarity(in_context: torch.Tensor, alone: torch.Tensor) -> torch.Tensor:
    """The EPR paper's blend of the cosines between global and between local (batch, phrases, size) vectors."""
    return GLOBAL_WEIGHT * cosines(in_context) + (1 - GLOBAL_WEIGHT) * cosines(alone)


def opposite(side: torch.Tensor) -> torch.Tensor:
    """Mark the (batch, phrases, phrases) pairs that have one phrase in each text."""
    return side[:, :, None] * side[:, None] == PREMISE * HYPOTHESIS


def align(similarity: torch.Tensor, side: torch.Tensor, floor: float = -torch.inf) -> torch.Tensor:
    """Pair the phrases that are each other's best match, and give every other phrase a slot of its own.

    A match under `floor` does not count, unless it is the row's best.
    Returns (batch, facts, 2) indices of the premise phrase and the hypothesis phrase, -1 where there is none.
    The hypothesis's phrases come first, in text order, and then the premise's unaligned ones.
    """
    # Exact symmetry guarantees one aligned pair at least, also among tied phrases.
    similarity = torch.maximum(similarity, similarity.mT)
    closeness, best = similarity.masked_fill(~opposite(side), -torch.inf).max(-1)
    own = torch.arange(side.shape[1], device=side.device).expand_as(side)
    mutual = (best.gather(1, best) == own) & (closeness >= closeness.amax(1, keepdim=True).clamp(max=floor))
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
