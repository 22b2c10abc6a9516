"""Greedy decoding and repeatable sampling, in one loop that a row leaves as soon as it is finished."""

from dataclasses import fields
from typing import Any, NamedTuple

import torch
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from ..epr.tokens import pad
from .context import Context
from .nudge import Nudge

# The cache's argument has a different name in different releases of transformers.
_NAMES = ("cache", "past_key_values")
CACHE = next(field.name for field in fields(BaseModelOutputWithPastAndCrossAttentions) if field.name in _NAMES)
TOP_K, TEMPERATURE = 8, 0.8
_OBEYED = {
    "max_length", "max_new_tokens", "use_cache", "suppress_tokens", "begin_suppress_tokens", "output_attentions",
    "output_hidden_states", "transformers_version",
}  # fmt: skip


class Written(NamedTuple):
    ids: torch.Tensor  # (texts, steps), padded
    attention: dict[str, torch.Tensor]  # (texts, steps, slots) for each memory that the model has


def is_plain_greedy(generation_config: Any) -> bool:
    """Whether `decode` does all that a saved config asks for."""
    stated = (name for name, value in vars(generation_config).items() if value is not None)
    return all(name in _OBEYED or name.startswith("_") or name.endswith("_token_id") for name in stated)


def decode(
    model: Any, context: Context, prompt_ids: torch.Tensor, limit: int, texts: int = 1, nudge: Nudge | None = None
) -> Written:
    """Write `texts` texts for each row, one after another. The first of them is greedy.

    A row can write the model's `output_tokens` and those in its own `prompt_ids`. Its samples depend on nothing else
    in the batch, nor on any random state.
    """
    config, head = model.config, model.output_head(prompt_ids)
    draws = _draws(texts, limit).to(prompt_ids.device) if texts > 1 else None
    active = torch.arange(len(prompt_ids), device=prompt_ids.device)
    tokens = torch.full_like(active, config.decoder_start_token_id)
    cache, steps = None, []
    so_far: list[list[int]] = [[] for _ in range(len(prompt_ids) * texts)]
    for step in range(limit):
        states, output, attention = model.read_memories(context, tokens[:, None], use_cache=True, **{CACHE: cache})
        cache, weights = output[CACHE], [read[:, 0] for read in attention.values()]
        logits = head(states[:, 0], active // texts if step else active)
        if step == 0:
            logits[:, head.tokens == config.eos_token_id] = -torch.inf
            # From here on the cache stands for the encoder's states.
            context = context._replace(states=context.states[..., :1], fact_token_ids=None)
            if texts > 1:  # The first step is the same for all of a row's texts.
                rows = active.repeat_interleave(texts)
                cache.batch_select_indices(rows)
                context, logits, weights = context.take(rows), logits[rows], [row[rows] for row in weights]
                active = torch.arange(len(rows), device=rows.device)
        indices = active.tolist()
        if nudge is not None:
            nudge.apply(logits, head, [index // texts for index in indices], [so_far[index] for index in indices])
        tokens = head.tokens[best_tokens(logits) if draws is None else _sample(logits, draws[active % texts, step])]
        for index, token in zip(indices, tokens.tolist(), strict=True):
            so_far[index].append(token)
        steps.append((active, torch.full_like(active, step), *weights))
        going = tokens != config.eos_token_id
        if not (count := int(going.sum())):
            break
        if count < len(active):
            keep = _close_up(cache, going, count)
            context, active, tokens = context.take(keep), active[keep], tokens[keep]

    rows, places, *weights = map(torch.cat, zip(*steps, strict=True))
    tables = [read.new_zeros(len(so_far), step + 1, read.shape[1]).index_put_((rows, places), read) for read in weights]
    return Written(pad(so_far, config.pad_token_id).to(rows.device), dict(zip(attention, tables, strict=True)))


def cache_layers(cache: Any) -> list[Any]:
    return [*cache.self_attention_cache.layers, *cache.cross_attention_cache.layers]


def _close_up(cache: Any, going: torch.Tensor, count: int) -> torch.Tensor:
    """Move the last rows that go on into the places of finished ones, so that no other row of the cache is copied."""
    keep = torch.arange(count, device=going.device)
    holes, movers = (~going[:count]).nonzero()[:, 0], going[count:].nonzero()[:, 0] + count
    keep[holes] = movers
    for layer in cache_layers(cache):
        for stored in (layer.keys, layer.values):
            stored.index_copy_(0, holes, stored.index_select(0, movers))
        layer.keys, layer.values = layer.keys[:count], layer.values[:count]
    return keep


def best_tokens(logits: torch.Tensor) -> torch.Tensor:
    """On a CPU, only NumPy's argmax uses vector instructions."""
    return torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1)


def _draws(texts: int, steps: int) -> torch.Tensor:
    """(texts, steps) quantiles: zero for the greedy text and, at each step, evenly spread over the others."""
    noise = torch.rand(steps, 2, texts - 1, generator=torch.Generator().manual_seed(0), device="cpu")
    spread = (noise[:, 0].argsort(-1) + noise[:, 1]) / (texts - 1)
    return torch.nn.functional.pad(spread, (1, 0)).T


def _sample(logits: torch.Tensor, quantiles: torch.Tensor) -> torch.Tensor:
    best = logits.topk(min(TOP_K, logits.shape[1]))
    passed = (best.values / TEMPERATURE).softmax(-1).cumsum(-1)[:, :-1] < quantiles[:, None]
    return best.indices.gather(1, passed.sum(-1, keepdim=True))[:, 0]
