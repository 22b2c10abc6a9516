"""For the explain-first systems: an encoder that decides the label by reading the explanations."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..epr.encoders import CrossEncoder
from ..epr.logic import LABELS
from ..epr.reasoner import reasoner_inputs
from ..epr.tokens import Pair, batches_by_length, encode_pairs

# The first reads one explanation, written with no label in view. NILE's three forms read one for each label.
SINGLE, INDEPENDENT, AGGREGATE, APPEND = FORMS = ("single", "independent", "aggregate", "append")
_OUTPUTS = {SINGLE: len(LABELS), INDEPENDENT: 1, AGGREGATE: 2, APPEND: len(LABELS)}


class Selector(nn.Module):
    """
    Args:
        settings: `encoder` (an NLI cross-encoder's config, as a dict), `form`, and `reads_pair`.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.settings, self.form = dict(settings), settings["form"]
        self.encoder = CrossEncoder(settings["encoder"], [-1])
        size = self.encoder.state_size
        self.head = nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.Linear(size, _OUTPUTS[self.form]))

    def forward(self, tokenizer: Any, pairs: Sequence[Pair], candidates: Sequence[Sequence[str]]) -> torch.Tensor:
        """The (batch, 3) logits of `LABELS`, from each pair's explanations: one, or else one for each label."""
        texts = [text for row in zip(pairs, candidates, strict=True) for text in self._texts(*row)]
        tokens, device = encode_pairs(tokenizer, texts), self.encoder.model.device
        batches = list(batches_by_length([len(row.ids) for row in tokens], 16))
        states = [self.encoder(*reasoner_inputs([tokens[i] for i in batch], device)[:2])[0][:, 0] for batch in batches]
        order = torch.tensor([index for batch in batches for index in batch]).argsort()
        scores = self.head(torch.cat(states)[order]).float().view(len(pairs), -1)
        if self.form != AGGREGATE:
            return scores
        # A text scores for its own label and for the opposite one. Neutral has no opposite.
        own, opposite = scores.view(len(pairs), len(LABELS), 2).unbind(-1)
        both = own.logaddexp(opposite.flip(1))
        return torch.stack([both[:, 0], own[:, 1], both[:, 2]], 1)

    def _texts(self, pair: Pair, candidates: Sequence[str]) -> list[Pair]:
        if self.form == APPEND:
            candidates = [" ".join(f"{label}: {text}" for label, text in zip(LABELS, candidates, strict=True))]
        opening = ("Premise: {} Hypothesis: {}".format(*pair),) if self.settings["reads_pair"] else ()
        return [(*opening, text.strip()) for text in candidates]
