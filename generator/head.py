"""The output layer, reduced to the tokens that a batch can write."""

from functools import cached_property
from typing import Any

import torch
from torch import nn


class Shortlist:
    """The model's `output_tokens`, which every row can write."""

    def __init__(self, model: Any) -> None:
        self.weight, self.writable = model.lm_head.weight, torch.ones_like(model.output_tokens)
        self.writable[model.generation_config.suppress_tokens or []] = False
        self.listed = model.output_tokens & self.writable
        self.tokens = self.listed.nonzero()[:, 0]
        self.product: Any = nn.Linear(self.weight.shape[1], len(self.tokens), bias=False, device="meta")
        self.product.weight = nn.Parameter(self.weight[self.tokens], requires_grad=False)


class Head:
    """Scores a shortlist and, for each row, the other tokens among its `own_ids`. `tokens` names the columns."""

    def __init__(self, shortlist: Shortlist, own_ids: torch.Tensor) -> None:
        extra = own_ids[shortlist.writable[own_ids] & ~shortlist.listed[own_ids]].unique()
        self.product, self.extra_weight, self.size = shortlist.product, shortlist.weight[extra], len(shortlist.weight)
        self.tokens, self.barred = torch.cat([shortlist.tokens, extra]), (own_ids[..., None] != extra).all(1)

    @cached_property
    def columns(self) -> torch.Tensor:
        """Each token's column, or -1."""
        places = torch.arange(len(self.tokens), device=self.tokens.device)
        return places.new_full((self.size,), -1).index_copy_(0, self.tokens, places)

    def __call__(self, states: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """The logits of (states, size) states, each of which belongs to its one of `rows`."""
        states = states.to(self.extra_weight.dtype)
        extra = nn.functional.linear(states, self.extra_weight).masked_fill_(self.barred[rows], -torch.inf)
        return torch.cat([self.product(states), extra], 1).float()
