"""Which of T5's tokens a run's explanations use. Scoring only those saves most of the output layer's work."""

from collections.abc import Iterator

import numpy as np
import torch
from datasets import Dataset
from pyarrow.compute import list_flatten, list_parent_indices

# Training scores the tokens of all targets, and at each update this many others.
SAMPLED_TOKENS = 1024
# A model is held to its list only if enough validation tokens show that the list nearly always suffices.
MIN_CHECKED, MAX_MISSED = 5000, 0.005


def target_tokens(examples: Dataset, size: int) -> torch.Tensor:
    """Mark (size,) the tokens that any target has."""
    used = torch.zeros(size, dtype=torch.bool)
    for tokens, _ in _targets(examples, size):
        used[tokens] = True
    return used


def sampled_weights(targets: torch.Tensor, seed: int) -> torch.Tensor:
    """The `token_weights` of one update."""
    others = (~targets).nonzero()[:, 0]
    drawn = others[torch.randperm(len(others), generator=torch.Generator().manual_seed(seed))[:SAMPLED_TOKENS]]
    return targets.float().index_fill(0, drawn, len(others) / max(len(drawn), 1))


def output_tokens(train: Dataset, validation: Dataset, size: int) -> torch.Tensor:
    """Mark (size,) the tokens that targets add to their rows' own, or all tokens if those might not be enough."""
    added = torch.zeros(size, dtype=torch.bool)
    for tokens, copied in _targets(train, size):
        added[tokens[~copied]] = True
    checked = missed = 0
    for tokens, copied in _targets(validation, size):
        checked, missed = checked + len(tokens), missed + int((~copied & ~added[tokens]).sum())
    return added if checked >= MIN_CHECKED and missed <= MAX_MISSED * checked else torch.ones_like(added)


def _targets(examples: Dataset, size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each chunk of examples, the targets' tokens, and whether each is in its own row's prompt."""
    for table in examples.with_format("arrow").iter(4096):
        prompts, targets = (
            np.asarray(list_parent_indices(table[name])) * size + np.asarray(list_flatten(table[name]))
            for name in ("input_ids", "labels")
        )
        yield torch.from_numpy(targets % size), torch.from_numpy(np.isin(targets, prompts))
