"""The generator's losses, all as sums: the caller decides what to divide by."""

from collections.abc import Mapping

import torch
from torch.nn.functional import cross_entropy, linear

from .context import Context

IGNORED = -100


def row_losses(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The (batch,) negative log-likelihood of each row's labels."""
    return cross_entropy(logits.float().flatten(0, 1), labels.flatten(), reduction="none").view_as(labels).sum(1)


def token_loss(
    states: torch.Tensor, head: torch.Tensor, labels: torch.Tensor, token_weights: torch.Tensor | None
) -> torch.Tensor:
    """Cross-entropy of (tokens, size) states. With `token_weights`, only the tokens with a weight are scored.

    Every label must have a weight of 1. A token drawn from the others weighs as much as the ones that it stands for.
    """
    if token_weights is None:
        return cross_entropy(linear(states, head).float(), labels, reduction="sum")
    columns = token_weights.nonzero()[:, 0]
    logits = linear(states, head[columns], token_weights[columns].log())
    return cross_entropy(logits.float(), torch.searchsorted(columns, labels), reduction="sum")


def guidance_loss(
    context: Context, attention: Mapping[str, torch.Tensor], labels: torch.Tensor, template_id: torch.Tensor | None
) -> torch.Tensor | float:
    """Draw each step's attention to the facts that hold its token, and to the target's own template."""
    loss: torch.Tensor | float = 0.0
    if context.fact_token_ids is not None:
        holds = (labels[:, :, None, None] == context.fact_token_ids[:, None]).any(-1)
        loss += _attention_loss(attention["facts"], holds)
    if template_id is not None and "templates" in attention:
        weights = attention["templates"]
        own = torch.arange(weights.shape[-1], device=labels.device) == template_id[:, None]
        loss += _attention_loss(weights, own[:, None] & (labels != IGNORED)[..., None])
    return loss


def _attention_loss(weights: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Sum, over the steps that have target slots, the negative log of the attention that those slots get."""
    return -((weights * targets).sum(-1).clamp(min=1e-6).log() * targets.any(-1)).sum()
