"""Prompts and candidates for tasks whose answer the generator ranks.

A row's `candidate_ids` are its candidate answers end to end, each closed by the end-of-sequence token.
"""

from collections.abc import Mapping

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
    markers: Mapping[str, list[int]],
) -> tuple[torch.Tensor, torch.Tensor]:
    """End each prompt with the answer to explain or, when asking for one, with the choices if they have a marker."""
    prompts = []
    for ids, mask, options, index in zip(input_ids, attention_mask, candidates, answer.tolist(), strict=True):
        name, shown = ("choice", options * ("choice" in markers)) if index == ASK else ("answer", [options[index]])
        texts, marker = ids[mask.bool()], ids.new_tensor(markers.get(name, []))
        prompts.append(torch.cat([texts[:-1], *(part for o in shown for part in (marker, o[:-1])), texts[-1:]]))
    padded = pad_sequence(prompts, batch_first=True, padding_value=-1)
    return padded.clamp(min=0), (padded >= 0).long()
