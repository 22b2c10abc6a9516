"""Greedy decoding and repeatable sampling, in one loop that a row leaves as soon as it is finished."""

from typing import Any

import torch

from .context import Context

# The cache's argument has a different name in different releases of transformers.
CACHE_NAMES = ("cache", "past_key_values")
TOP_K, TEMPERATURE = 8, 0.8
# Dropping rows copies the cache, so finished ones wait until they are this share of the batch.
_IDLE_SHARE = 0.2
_OBEYED = {
    "max_length", "max_new_tokens", "use_cache", "suppress_tokens", "begin_suppress_tokens", "output_attentions",
    "output_hidden_states", "transformers_version", "_from_model_config",
}  # fmt: skip


def is_plain_greedy(generation_config: Any) -> bool:
    """Whether `decode` does all that a saved config asks for."""
    return all(name in _OBEYED or name.endswith("_token_id") for name in generation_config.to_diff_dict())


def decode(model: Any, context: Context, prompt_ids: torch.Tensor, limit: int, texts: int = 1) -> torch.Tensor:
    """Write `texts` texts for each row, of which the first is greedy. Returns (batch * texts, steps) padded ids.

    A row can write the model's `output_tokens` and those in its own `prompt_ids`. Its samples depend on nothing else
    in the batch, nor on any random state.
    """
    config, device = model.config, prompt_ids.device
    columns, barred = vocabulary(model, prompt_ids)
    head = model.lm_head.weight[columns]
    draws = _draws(texts, limit).to(device)
    sequences = prompt_ids.new_full((len(prompt_ids) * texts, limit), config.pad_token_id)
    active = torch.arange(len(sequences), device=device)
    finished = torch.zeros_like(active, dtype=torch.bool)
    tokens = prompt_ids.new_full((len(prompt_ids),), config.decoder_start_token_id)
    # The first step is the same for all of a row's texts, and projects the encoder's states for the cache.
    keep: torch.Tensor | None = active // texts if texts > 1 else None
    cache: dict[str, Any] = {}
    for step in range(limit):
        states, output, _ = model.read_memories(context, tokens[:, None], use_cache=True, **cache)
        logits = (states[:, 0].to(head.dtype) @ head.T).float().masked_fill_(barred, -torch.inf)
        if step == 0:
            cache = {name: value for name, value in output.items() if name in CACHE_NAMES}
            context = context._replace(states=context.states[..., :1], fact_token_ids=None)
            logits = logits.masked_fill(columns == config.eos_token_id, -torch.inf).repeat_interleave(texts, 0)
        chosen = logits.argmax(-1) if texts == 1 else _sample(logits, draws[active % texts, step])
        tokens = columns[chosen].masked_fill(finished, config.pad_token_id)
        sequences[active, step] = tokens
        finished |= tokens == config.eos_token_id
        if finished.all():
            break
        if keep is None and finished.float().mean() >= _IDLE_SHARE:
            keep = (~finished).nonzero()[:, 0]
            active, tokens, finished = active[keep], tokens[keep], finished[keep]
        if keep is not None:
            for stored in cache.values():
                stored.batch_select_indices(keep)
            context, barred, keep = context.take(keep), barred[keep], None
    return sequences[:, : step + 1]


def vocabulary(model: Any, prompt_ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens that any row can write, and a (batch, those tokens) mask of the ones that a row cannot."""
    allowed = model.output_tokens.repeat(len(prompt_ids), 1).scatter_(1, prompt_ids, True)
    allowed[:, model.generation_config.suppress_tokens or []] = False
    columns = allowed.any(0).nonzero()[:, 0]
    return columns, ~allowed[:, columns]


def _draws(texts: int, steps: int) -> torch.Tensor:
    """(texts, steps) quantiles: zero for the greedy text and, at each step, evenly spread over the others."""
    noise = torch.rand(steps, 2, texts - 1, generator=torch.Generator().manual_seed(0), device="cpu")
    spread = (noise[:, 0].argsort(-1) + noise[:, 1]) / max(texts - 1, 1)
    return torch.nn.functional.pad(spread, (1, 0)).T


def _sample(logits: torch.Tensor, quantiles: torch.Tensor) -> torch.Tensor:
    best = logits.topk(min(TOP_K, logits.shape[1]))
    passed = (best.values / TEMPERATURE).softmax(-1).cumsum(-1)[:, :-1] < quantiles[:, None]
    return best.indices.gather(1, passed.sum(-1, keepdim=True))[:, 0]
