"""The factual and the template memory, and the attention by which the decoder reads them."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import layer_norm, rms_norm

from ..epr.phrases import span_means
from .prompt import MARKS, TRAITS, FactPrompt


class Read(NamedTuple):
    update: torch.Tensor  # (batch, steps, size)
    weights: torch.Tensor  # (batch, steps, slots); all zero for a row with no slot


def attend(query: torch.Tensor, slots: torch.Tensor, mask: torch.Tensor) -> Read:
    """`slots` is (batch, slots, size), or (slots, size) if all rows share them; `mask` is (batch, slots)."""
    scores = (query @ slots.mT).float().masked_fill(~mask[:, None], torch.finfo(torch.float32).min)
    weights = scores.softmax(-1) * mask[:, None]
    return Read(weights.to(slots.dtype) @ slots, weights)


class MemoryAttention(nn.Module):
    """One attention head whose slots are both keys and values, so that no step projects the memory again.

    Its update is in units of the decoder state's own size.
    """

    def __init__(self, d_model: int, slot_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(d_model, slot_size)
        self.output = nn.Linear(slot_size, d_model, bias=False)
        self.scale = slot_size**-0.5

    def forward(self, states: torch.Tensor, slots: torch.Tensor, mask: torch.Tensor) -> Read:
        read = attend(self.query(rms_norm(states, states.shape[-1:])) * self.scale, slots, mask)
        return read._replace(update=self.output(read.update) * self.scale)


class FactualMemory(nn.Module):
    """Facts reach the text twice: in the prompt, and as slots that the decoder reads."""

    def __init__(self, d_model: int, slot_size: int) -> None:
        super().__init__()
        self.marks = nn.Linear(MARKS, d_model, bias=False)
        self.words = nn.Linear(2 * d_model, slot_size)
        self.traits = nn.Linear(TRAITS, slot_size, bias=False)
        self.attention = MemoryAttention(d_model, slot_size)

    def mark(self, embeddings: torch.Tensor, prompt: FactPrompt) -> torch.Tensor:
        return embeddings + magnitude(embeddings) * self.marks(prompt.marks.to(embeddings.dtype))

    def slots(self, states: torch.Tensor, prompt: FactPrompt) -> torch.Tensor:
        """Build (batch, facts, size) slots from the T5 encoder's states for each fact's two phrases."""
        phrases = span_means(prompt.members.flatten(1, 2), rms_norm(states, states.shape[-1:]))
        words = self.words(phrases.reshape(*prompt.members.shape[:2], -1))
        # A few traits must weigh as much as a thousand features of the words.
        slots = words + 10 * self.traits(prompt.traits.to(states.dtype))
        return layer_norm(slots, slots.shape[-1:])

    def forward(self, states: torch.Tensor, slots: torch.Tensor, mask: torch.Tensor) -> Read:
        return self.attention(states, slots, mask)


class TemplateStore(nn.Module):
    """The bank's sentence vectors. A row reads only the templates of its own pool, which is its label."""

    vectors: torch.Tensor
    pools: torch.Tensor

    def __init__(self, templates: int, size: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(templates, size))
        self.register_buffer("pools", torch.zeros(templates, dtype=torch.long))


class TemplateMemory(TemplateStore):
    def __init__(self, d_model: int, templates: int, size: int) -> None:
        super().__init__(templates, size)
        self.attention = MemoryAttention(d_model, size)

    def forward(self, states: torch.Tensor, pool: torch.Tensor) -> Read:
        slots = self.vectors.to(states.dtype) * self.vectors.shape[-1] ** 0.5
        return self.attention(states, slots, self.pools == pool[:, None])


class Memories(nn.Module):
    """The decoder's access to the memories that a model has, which keeps them among its own modules."""

    def __init__(self, facts: nn.Module | None, templates: nn.Module | None, order: str) -> None:
        super().__init__()
        self.facts, self.templates, self.order = facts, templates, order
        names = [name for name in ("facts", "templates") if getattr(self, name) is not None]
        self.names = names[:: -1 if order == "templates-first" else 1]

    def read(self, query: torch.Tensor, pool: torch.Tensor, *facts: torch.Tensor) -> list[Read]:
        """One read for each of `names`. `facts` are the slots and their mask."""
        reads = []
        for name in self.names:
            reads.append(getattr(self, name)(query, *(facts if name == "facts" else [pool])))
            query = query if self.order == "individual" else reads[-1].update
        return reads

    def forward(self, states: torch.Tensor, pool: torch.Tensor, *facts: torch.Tensor) -> list[torch.Tensor]:
        """The states with all that was read added, and then the weights of each read."""
        reads = self.read(states, pool, *facts)
        return [states + magnitude(states) * sum(read.update for read in reads), *(read.weights for read in reads)]


def magnitude(states: torch.Tensor) -> torch.Tensor:
    """The root mean square of each state. Additions are scaled by it, as it differs greatly between T5 models."""
    return states.detach().float().square().mean(-1, keepdim=True).sqrt().to(states.dtype)
