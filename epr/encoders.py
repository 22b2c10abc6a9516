"""The two kinds of frozen encoder that phrase vectors come from."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from .deberta import use_windowed_attention
from .logic import LABELS
from .phrases import span_means
from .tokens import HYPOTHESIS, PREMISE, compact


class CrossEncoder(nn.Module):
    """Reads both texts at once. A token's state is the chosen layers' (0 is the embeddings), side by side."""

    def __init__(self, config: Mapping[str, Any], layers: Sequence[int]) -> None:
        super().__init__()
        # Its own sentence classifier is only a teacher in training. It never decides a label.
        self.model = AutoModelForSequenceClassification.from_config(
            AutoConfig.for_model(**config), dtype=torch.get_default_dtype()
        )
        use_windowed_attention(self.model)
        self.layers = layers
        self.state_size = self.model.config.hidden_size * len(layers)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the tokens' states, and the encoder's own (batch, 3) probabilities for `LABELS`."""
        return self.read(self.model.get_input_embeddings()(input_ids), attention_mask)

    def read(self, embeddings: torch.Tensor, mask: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        output = self.model(inputs_embeds=embeddings, attention_mask=mask, output_hidden_states=True)
        layers = torch.stack([output.hidden_states[layer] for layer in self.layers], 2)
        column = {name.lower(): index for index, name in self.model.config.id2label.items()}
        opinion = output.logits.float().softmax(-1)[:, [column[label] for label in LABELS]]
        return nn.functional.layer_norm(layers, layers.shape[-1:]).flatten(2), opinion


class SentenceEncoder(nn.Module):
    """A sentence-transformers model, which reads one text or one phrase of a tokenised pair at a time."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = AutoModel.from_config(AutoConfig.for_model(**config), dtype=torch.get_default_dtype())
        self.state_size = self.model.config.hidden_size

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        """Each token's state within its own text. A phrase's mean of these is the paper's global vector."""
        texts = torch.stack([offsets[..., 0] == side for side in (PREMISE, HYPOTHESIS)], 1)
        states, positions, mask = self._read_alone(input_ids, attention_mask, texts)
        places = nn.functional.one_hot(positions, input_ids.shape[1]) * mask[..., None]
        return (places.mT.to(states.dtype) @ states).unflatten(0, (-1, 2)).sum(1)

    def local(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
        """The paper's local vector for each of (batch, phrases, tokens) phrases; zeros for an empty one."""
        states, _, mask = self._read_alone(input_ids, attention_mask, members)
        vectors = states.new_zeros(*members.shape[:2], self.state_size)
        vectors[members.any(-1)] = span_means(mask[:, None], states)[:, 0].to(states.dtype)
        return vectors

    def _read_alone(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, members: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Encode each set of tokens that is not empty, between its row's first and last special tokens."""
        rows, sets = members.any(-1).nonzero().T
        index = torch.arange(input_ids.shape[1], device=input_ids.device)
        ends = (index == 0) | (index == attention_mask.sum(1, keepdim=True) - 1)
        positions, mask = compact(members[rows, sets] | ends[rows])
        return self.model(input_ids[rows[:, None], positions], attention_mask=mask.long())[0], positions, mask
