"""The reasoner: token ids in, labelled phrase pairs out."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForSequenceClassification

from .alignment import PhraseAligner, align, pick
from .deberta import use_windowed_attention
from .facts import Facts
from .logic import FLOOR
from .phrases import Phrases, PhraseTagger, span_means
from .tokens import Tokens, pad


class PhraseClassifier(nn.Module):
    """Scores each fact from [p; h; |p - h|; p * h], with a learned vector in place of a missing phrase."""

    def __init__(self, state_size: int, phrase_size: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(state_size, phrase_size)
        self.missing = nn.Embedding(2, phrase_size)
        self.hidden = nn.Linear(4 * phrase_size, width)
        self.dropout = nn.Dropout(0.1)
        self.label = nn.Linear(width, 3)

    def forward(self, vectors: torch.Tensor, links: torch.Tensor) -> torch.Tensor:
        """Return (batch, facts, 3) probabilities for (batch, phrases, size) vectors and the links of `align`."""
        sides = links >= 0
        p, h = torch.where(sides[..., None], pick(self.project(vectors), links), self.missing.weight).unbind(2)
        hidden = self.hidden(torch.cat([p, h, (p - h).abs(), p * h], -1)).relu()
        logits = self.label(self.dropout(hidden)).float()
        return logits.softmax(-1).clamp(min=FLOOR)


class Reasoner(nn.Module):
    """One pass of an NLI cross-encoder, read by three small heads: tagger, aligner and classifier.

    Args:
        settings: `encoder` (the cross-encoder's config, as a dict), `layers` (whose states the heads read; 0 is the
            embeddings), `phrase_size`, `tagger_width` and `classifier_width`.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.settings = dict(settings)
        config = AutoConfig.for_model(**settings["encoder"])
        # Its own sentence classifier is only the phrase teacher of training. It never decides a label.
        self.cross_encoder = AutoModelForSequenceClassification.from_config(config, dtype=torch.get_default_dtype())
        use_windowed_attention(self.cross_encoder)
        state_size = config.hidden_size * len(settings["layers"])
        self.tagger = PhraseTagger(state_size, settings["tagger_width"])
        self.aligner = PhraseAligner(state_size, settings["phrase_size"])
        self.classifier = PhraseClassifier(state_size, settings["phrase_size"], settings["classifier_width"])

    @property
    def device(self) -> torch.device:
        return self.cross_encoder.device

    def encode(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """Return (batch, tokens, size) states: the chosen layers, each normalised, side by side."""
        output = self.cross_encoder.base_model(input_ids, attention_mask=attention_mask, output_hidden_states=True)
        layers = torch.stack([output.hidden_states[layer] for layer in self.settings["layers"]], 2)
        return nn.functional.layer_norm(layers, layers.shape[-1:]).flatten(2)

    def link(self, states: torch.Tensor, offsets: torch.Tensor) -> tuple[Phrases, torch.Tensor, torch.Tensor]:
        """Return the phrases, their vectors, and their alignment."""
        phrases = self.tagger.find(states, offsets)
        vectors = span_means(phrases.members, states)
        return phrases, vectors, align(self.aligner(vectors), phrases.side)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, offsets: torch.Tensor) -> Facts:
        phrases, vectors, links = self.link(self.encode(input_ids, attention_mask), offsets)
        return Facts(pick(phrases.spans, links), self.classifier(vectors, links))


def reasoner_inputs(tokens: Sequence[Tokens], device: torch.device) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    ids = pad([row.ids for row in tokens], -1).to(device)
    return ids.clamp(min=0), (ids >= 0).long(), pad([row.offsets for row in tokens]).to(device)
