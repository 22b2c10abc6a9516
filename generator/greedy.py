"""Greedy decoding in which a finished row leaves the batch, as a `custom_generate` loop.

The stock loop computes every row until the longest ends, which is more than twice the work for explanations.
"""

from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

# The cache's argument has a different name in different releases of transformers.
CACHE_NAMES = ("cache", "past_key_values")


def shrinking_greedy(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **kwargs: Any,
) -> torch.Tensor:
    """Return the same padded sequences as stock greedy search."""
    cache = {name: kwargs[name] for name in CACHE_NAMES if kwargs.get(name) is not None}
    rows = {name: kwargs[name] for name in ("attention_mask", "nli_class", "fact_slots", "fact_mask") if name in kwargs}
    states = kwargs["encoder_outputs"][0]
    sequences = input_ids.new_full((len(input_ids), generation_config.max_length), generation_config.pad_token_id)
    active = torch.arange(len(input_ids), device=input_ids.device)
    while len(active):
        step = {"decoder_input_ids": input_ids[:, -1:] if cache else input_ids, "use_cache": bool(cache)}
        logits = model(encoder_outputs=BaseModelOutput(states), **rows, **cache, **step).logits[:, -1].float()
        input_ids = torch.cat([input_ids, logits_processor(input_ids, logits).argmax(-1, keepdim=True)], 1)
        if (done := stopping_criteria(input_ids, None)).any():
            sequences[active[done], : input_ids.shape[1]] = input_ids[done]
            keep = (~done).nonzero()[:, 0]
            active, input_ids, states = active[keep], input_ids[keep], states[keep]
            rows = {name: value[keep] for name, value in rows.items()}
            for stored in cache.values():
                stored.batch_select_indices(keep)
    return sequences[:, : input_ids.shape[1]]
