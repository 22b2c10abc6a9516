"""Prompts and candidates for tasks whose answer the generator ranks.

A row's `candidate_ids` are its candidate answers end to end, each closed by the end-of-sequence token.
"""

import torch
from torch.nn.utils.rnn import pad_sequence

# The `nli_class` of a row whose target is its answer, not an explanation.
ASK = -1


def split_candidates(candidate_ids: torch.Tensor, eos_token_id: int) -> list[list[torch.Tensor]]:
    return [list(row.tensor_split((row == eos_token_id).nonzero()[:, 0].cpu() + 1))[:-1] for row in candidate_ids]


def append_candidates(
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor,
    candidates: list[list[torch.Tensor]],
    answer: torch.Tensor,
    list_when_asking: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """End each prompt with the answer to explain or, when asking for an answer, with the choices."""
    prompts = []
    for ids, mask, options, index in zip(input_ids, attention_mask, candidates, answer.tolist(), strict=True):
        asked = options if list_when_asking else []
        prompts.append(torch.cat([ids[mask.bool()], *(asked if index == ASK else [options[index]])]))
    padded = pad_sequence(prompts, batch_first=True, padding_value=-1)
    return padded.clamp(min=0), (padded >= 0).long()
