"""What the encoder leaves for the decoder."""

from typing import Any, NamedTuple

import torch
from transformers.modeling_outputs import BaseModelOutput


class Context(NamedTuple):
    """All that the decoder needs to know of a batch. Every tensor has the batch first."""

    states: torch.Tensor
    attention_mask: torch.Tensor
    nli_class: torch.Tensor
    fact_slots: torch.Tensor | None = None
    fact_mask: torch.Tensor | None = None
    # (batch, facts, tokens): the ids of each fact's tokens, and -1 elsewhere.
    fact_token_ids: torch.Tensor | None = None

    def as_kwargs(self) -> dict[str, Any]:
        """The arguments of `forward` and `generate` that stand for this context."""
        named = {key: getattr(self, key) for key in ("attention_mask", "nli_class", "fact_slots", "fact_mask")}
        return {"encoder_outputs": BaseModelOutput(self.states), **{k: v for k, v in named.items() if v is not None}}

    def take(self, rows: Any) -> "Context":
        return self._replace(**{name: value[rows] for name, value in self._asdict().items() if value is not None})
