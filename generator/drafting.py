"""Greedy decoding of one row, which checks several guessed tokens at each step.

A step for one row spends its time fetching the weights, so a few more tokens cost little. The guesses continue the
text as the row's own texts or a template would. Only those that the model would have chosen are kept.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from .context import Context
from .decoding import CACHE, Written, best_tokens
from .nudge import Nudge

_GUESSES, _LONGEST = 5, 3
Continuations = Mapping[tuple[int, ...], int]


def continuations(sequences: Iterable[Sequence[int]]) -> Continuations:
    """The token that first follows each short run of tokens."""
    table: dict[tuple[int, ...], int] = {}
    for ids in sequences:
        for end in range(1, len(ids)):
            for start in range(max(end - _LONGEST, 0), end):
                table.setdefault(tuple(ids[start:end]), ids[end])
    return table


def decode_one(
    model: Any, context: Context, prompt_ids: torch.Tensor, limit: int, usual: Continuations, nudge: Nudge | None = None
) -> Written:
    """What `decode` gives for a batch of one row."""
    config, head, tables = model.config, model.output_head(prompt_ids), (continuations(prompt_ids.tolist()), usual)
    text, cache, reads = [config.decoder_start_token_id], None, []
    while len(text) <= limit and text[-1] != config.eos_token_id:
        guesses = _guess(text, tables, min(_GUESSES, limit - len(text)), config.eos_token_id)
        fed = prompt_ids.new_tensor([[text[-1], *guesses]])
        states, output, attention = model.read_memories(context, fed, use_cache=True, **{CACHE: cache})
        logits, cache = head(states[0], torch.zeros_like(fed[0])), output[CACHE]
        if len(text) == 1:
            logits[0, head.tokens == config.eos_token_id] = -torch.inf
        if nudge is not None:
            nudge.apply(logits, head, [0] * len(logits), [text[1:] + guesses[:place] for place in range(len(logits))])
        chosen = head.tokens[best_tokens(logits)].tolist()
        kept = 1 + next((place for place, guess in enumerate(guesses) if guess != chosen[place]), len(guesses))
        text += chosen[:kept]
        reads.append({name: weights[:, :kept] for name, weights in attention.items()})
        for layer in cache.self_attention_cache.layers:
            layer.keys, layer.values = layer.keys[:, :, : len(text) - 1], layer.values[:, :, : len(text) - 1]
    attention = {name: torch.cat([read[name] for read in reads], 1) for name in attention}
    return Written(prompt_ids.new_tensor([text[1:]]), attention)


def _guess(text: list[int], tables: Sequence[Continuations], count: int, end: int) -> list[int]:
    longer = list(text)
    for _ in range(count):
        runs = (tuple(longer[-length:]) for length in range(_LONGEST, 0, -1))
        if (token := next((table[run] for run in runs for table in tables if run in table), end)) == end:
            break
        longer.append(token)
    return longer[len(text) :]
