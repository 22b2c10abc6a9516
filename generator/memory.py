"""The factual and the template memory, and the attention by which the decoder reads them."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import layer_norm, one_hot, rms_norm

from ..epr.facts import Facts
from ..epr.phrases import span_means
from ..epr.tokens import HYPOTHESIS, PREMISE

# What is known of a fact besides its words: three scores, which sides it has, and whether it is the focus.
_TRAITS = 6


class Read(NamedTuple):
    update: torch.Tensor  # (batch, steps, d_model), in units of the decoder state's own size
    weights: torch.Tensor  # (batch, steps, slots); all zero for a row with no slot


class MemoryAttention(nn.Module):
    """One attention head whose slots are both keys and values, so that no step projects the memory again."""

    def __init__(self, d_model: int, slot_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(d_model, slot_size)
        self.output = nn.Linear(slot_size, d_model, bias=False)
        self.scale = slot_size**-0.5

    def forward(self, states: torch.Tensor, slots: torch.Tensor, mask: torch.Tensor) -> Read:
        """`slots` is (batch, slots, size), or (slots, size) if all rows share them; `mask` is (batch, slots)."""
        query = self.query(rms_norm(states, states.shape[-1:])) * self.scale
        scores = (query @ slots.mT).float().masked_fill(~mask[:, None], torch.finfo(torch.float32).min)
        weights = scores.softmax(-1) * mask[:, None]
        return Read(self.output(weights.to(slots.dtype) @ slots) * self.scale, weights)


class FactualMemory(nn.Module):
    """Facts reach the text twice: as marks on their own tokens in the prompt, and as slots that the decoder reads."""

    def __init__(self, d_model: int, slot_size: int) -> None:
        super().__init__()
        self.marks = nn.Linear(2 * _TRAITS, d_model, bias=False)
        self.words = nn.Linear(2 * d_model, slot_size)
        self.traits = nn.Linear(_TRAITS, slot_size, bias=False)
        self.attention = MemoryAttention(d_model, slot_size)

    def mark(self, embeddings: torch.Tensor, members: torch.Tensor, traits: torch.Tensor) -> torch.Tensor:
        """Add to each token's embedding the traits of the fact that holds it."""
        per_token = torch.einsum("bksl,bkt->blst", members.to(traits.dtype), traits).flatten(2)
        return embeddings + magnitude(embeddings) * self.marks(per_token.to(embeddings.dtype))

    def slots(self, states: torch.Tensor, members: torch.Tensor, traits: torch.Tensor) -> torch.Tensor:
        """Build (batch, facts, size) slots from the T5 encoder's states for each fact's two phrases."""
        phrases = span_means(members.flatten(1, 2), rms_norm(states, states.shape[-1:]))
        words = self.words(phrases.reshape(*members.shape[:2], -1))
        # A few traits must weigh as much as a thousand features of the words.
        slots = words + 10 * self.traits(traits.to(states.dtype))
        return layer_norm(slots, slots.shape[-1:])


class TemplateMemory(nn.Module):
    """The bank's sentence vectors. A row reads only the templates of its own pool, which is its label."""

    vectors: torch.Tensor
    pools: torch.Tensor

    def __init__(self, d_model: int, templates: int, size: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(templates, size))
        self.register_buffer("pools", torch.zeros(templates, dtype=torch.long))
        self.attention = MemoryAttention(d_model, size)

    def forward(self, states: torch.Tensor, pool: torch.Tensor) -> Read:
        slots = self.vectors.to(states.dtype) * self.vectors.shape[-1] ** 0.5
        return self.attention(states, slots, self.pools == pool[:, None])


def fact_members(facts: Facts, offsets: torch.Tensor) -> torch.Tensor:
    """Mark (batch, facts, 2, tokens) the prompt's tokens in each fact's premise phrase and hypothesis phrase."""
    side, start, end, _ = offsets[:, None, None].unbind(-1)
    wanted = torch.tensor([[PREMISE], [HYPOTHESIS]], device=offsets.device)
    return (side == wanted) & (end > facts.spans[..., :1]) & (start < facts.spans[..., 1:])


def fact_traits(facts: Facts, focus: torch.Tensor) -> torch.Tensor:
    return torch.cat([facts.scores, facts.sides, one_hot(focus, facts.scores.shape[1])[..., None]], -1).float()


def magnitude(states: torch.Tensor) -> torch.Tensor:
    """The root mean square of each state. Additions are scaled by it, as it differs greatly between T5 models."""
    return states.detach().float().square().mean(-1, keepdim=True).sqrt().to(states.dtype)


def attention_loss(weights: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Sum, over the steps that have target slots, the negative log of the attention that those slots get."""
    return -((weights * targets).sum(-1).clamp(min=1e-6).log() * targets.any(-1)).sum()
