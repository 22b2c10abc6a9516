"""The tagger that finds phrases from the encoder's token states."""

from typing import NamedTuple

import torch
from torch import nn

from .tokens import HYPOTHESIS, PREMISE

OUTSIDE, BEGIN, INSIDE = range(3)


class Phrases(NamedTuple):
    """The phrases of a batch of pairs, in text order, the premise's first."""

    members: torch.Tensor  # (batch, phrases, tokens), boolean
    side: torch.Tensor  # (batch, phrases), 0 for padding
    spans: torch.Tensor  # (batch, phrases, 2), characters

    @classmethod
    def from_tags(cls, tags: torch.Tensor, offsets: torch.Tensor) -> "Phrases":
        """Read (batch, tokens) tags. A word takes its first token's tag; a text with no phrase is one phrase."""
        side, start, end, _ = offsets.unbind(-1)
        first = word_starts(offsets)
        positions = torch.arange(tags.shape[1], device=tags.device)
        tags = tags.gather(1, (positions * first).cummax(1).values).masked_fill(side == 0, OUTSIDE)
        for text in (side == PREMISE, side == HYPOTHESIS):
            has_phrase = (text & (tags != OUTSIDE)).any(1, keepdim=True)
            tags = tags.masked_fill(text & ~has_phrase, INSIDE)
        inside = tags != OUTSIDE
        begins = first & inside & ((tags == BEGIN) | ~inside.roll(1, 1))
        number = begins.cumsum(1) * inside
        members = number[:, None] == torch.arange(1, int(number.max()) + 1, device=tags.device)[:, None]
        opening = members & begins[:, None]
        spans = torch.stack([(opening * start[:, None]).amax(-1), (members * end[:, None]).amax(-1)], -1)
        return cls(members, (opening * side[:, None]).amax(-1), spans)


def word_starts(offsets: torch.Tensor) -> torch.Tensor:
    """Mark the first token of each word."""
    side, start, end, _ = offsets.unbind(-1)
    return (side > 0) & (start >= end.roll(1, 1))


def span_means(members: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
    """Average (batch, tokens, size) states over each of (batch, spans, tokens) sets; zeros for an empty set."""
    return (members / members.sum(-1, keepdim=True).clamp(min=1)).to(states.dtype) @ states


class PhraseTagger(nn.Module):
    """Tags each token as outside, beginning or inside a phrase, from its own state and its neighbours'."""

    def __init__(self, state_size: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(state_size, width)
        self.context = nn.Linear(5 * width, width)
        self.tag = nn.Linear(width, 3)

    def forward(self, states: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        """Return (batch, tokens, 3) logits."""
        hidden = nn.functional.gelu(self.project(states)) * (offsets[..., :1] > 0)
        windows = nn.functional.pad(hidden, (0, 0, 2, 2)).unfold(1, 5, 1).flatten(2)
        return self.tag(hidden + nn.functional.gelu(self.context(windows)))

    def find(self, states: torch.Tensor, offsets: torch.Tensor) -> Phrases:
        logits = self(states, offsets)
        logits[..., OUTSIDE].masked_fill_(offsets[..., 3] > 0, -torch.inf)
        return Phrases.from_tags(logits.argmax(-1), offsets)
