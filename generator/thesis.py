"""The memories in the thesis's own form (its equations 3.8 to 3.13), read once in the decoder's first block."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize, one_hot

from ..epr.encoders import SentenceEncoder
from ..epr.facts import Facts
from ..epr.logic import LABELS
from .memory import Read, TemplateStore, attend
from .prompt import fact_members

PLACEMENTS = ("before-self-attention", "before-cross-attention", "after-cross-attention")
# The decoder's argument that carries a function from the first block's states to their replacement.
FUSE = "fuse_memories"


class ThesisFactualMemory(nn.Module):
    """A slot is a projection of two sentence vectors, one for each phrase alone, and the fact's label."""

    def __init__(self, d_model: int, embedder: Mapping[str, Any]) -> None:
        super().__init__()
        self.embedder = SentenceEncoder(embedder).requires_grad_(False)
        self.empty = nn.Embedding(1, self.embedder.state_size)
        self.project = nn.Linear(2 * self.embedder.state_size + len(LABELS), d_model, bias=False)

    def slots(self, facts: Facts, ids: torch.Tensor, mask: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            vectors = normalize(self.embedder.local(ids, mask, fact_members(facts, offsets).flatten(1, 2)), dim=-1)
        phrases = torch.where(facts.sides[..., None], vectors.unflatten(1, (-1, 2)), self.empty.weight)
        return self.project(torch.cat([phrases.flatten(2), one_hot(facts.scores.argmax(-1), len(LABELS))], -1))

    def forward(self, states: torch.Tensor, slots: torch.Tensor, mask: torch.Tensor) -> Read:
        return attend(states, slots, mask)


class ThesisTemplateMemory(TemplateStore):
    """A slot is a projection of a template's sentence vector and its label."""

    def __init__(self, d_model: int, templates: int, size: int) -> None:
        super().__init__(templates, size)
        self.project = nn.Linear(size + len(LABELS), d_model, bias=False)

    def forward(self, states: torch.Tensor, pool: torch.Tensor) -> Read:
        slots = self.project(torch.cat([self.vectors.to(states.dtype), one_hot(self.pools, len(LABELS))], -1))
        return attend(states, slots, self.pools == pool[:, None])


class Fusion(nn.Module):
    """LayerNorm(MLP([c; y]) + c), which takes the place of the state y. `c` is the sum of what was read."""

    def __init__(self, d_model: int, layer_norm: bool) -> None:
        super().__init__()
        self.mlp = nn.Linear(2 * d_model, d_model)
        self.norm = nn.LayerNorm(d_model) if layer_norm else nn.Identity()

    def forward(self, states: torch.Tensor, reads: Iterable[Read]) -> torch.Tensor:
        read = torch.stack([read.update for read in reads]).sum(0).to(states.dtype)
        return self.norm(self.mlp(torch.cat([read, states], -1)) + read).to(states.dtype)


def place_memories(block: Any, placement: str) -> None:
    """Make a decoder block pass its states, at `placement`, through the function that it is given as `FUSE`."""
    index = PLACEMENTS.index(placement)
    if index == 0:
        block.register_forward_pre_hook(_fuse_input, with_kwargs=True)
    else:
        block.layer[index - 1].register_forward_hook(_fuse_output, with_kwargs=True)


def _fuse_input(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    return _fuse_first(args, kwargs[FUSE]), kwargs


def _fuse_output(_: nn.Module, __: Any, kwargs: dict[str, Any], output: tuple[Any, ...]) -> tuple[Any, ...]:
    return _fuse_first(output, kwargs[FUSE])


def _fuse_first(values: tuple[Any, ...], fuse: Callable[[torch.Tensor], torch.Tensor]) -> tuple[Any, ...]:
    return fuse(values[0]), *values[1:]
