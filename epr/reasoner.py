"""The reasoner: token ids in, labelled phrase pairs out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from .alignment import PhraseAligner, align, paper_similarity, pick
from .encoders import CrossEncoder, SentenceEncoder
from .facts import Facts
from .logic import CONTRADICTION, FLOOR
from .phrases import Phrases, PhraseTagger, span_means
from .tokens import Tokens, pad

# The default, and then the EPR paper's three kinds of vector from a sentence encoder.
CROSS, LOCAL, GLOBAL, CONCAT = PHRASE_VECTORS = ("cross", "local", "global", "concat")


class PhraseClassifier(nn.Module):
    """Scores each fact from [p; h; |p - h|; p * h] and its pair's gist. A missing phrase has a learned vector."""

    def __init__(self, vector_size: int, gist_size: int, phrase_size: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(vector_size, phrase_size)
        self.missing = nn.Embedding(2, phrase_size)
        self.hidden = nn.Linear(4 * phrase_size + gist_size, width)
        self.dropout = nn.Dropout(0.1)
        self.label = nn.Linear(width, 3)

    def forward(self, vectors: torch.Tensor, gist: torch.Tensor, links: torch.Tensor) -> torch.Tensor:
        """Return (batch, facts, 3) probabilities for the tensors of a `Reading`."""
        sides = links >= 0
        p, h = torch.where(sides[..., None], pick(self.project(vectors), links), self.missing.weight).unbind(2)
        hidden = self.hidden(torch.cat([p, h, (p - h).abs(), p * h, gist[:, None].expand(-1, p.shape[1], -1)], -1))
        logits = self.label(self.dropout(hidden.relu())).float()
        # It takes two phrases to contradict.
        barred = (torch.arange(3, device=links.device) == CONTRADICTION) & ~sides.all(-1, keepdim=True)
        return logits.masked_fill(barred, -torch.inf).softmax(-1).clamp(min=FLOOR)


class Reading(NamedTuple):
    """A batch's phrases, aligned and ready to be labelled."""

    phrases: Phrases
    vectors: torch.Tensor  # (batch, phrases, size)
    gist: torch.Tensor  # (batch, size): a cross-encoder's last state for the first token; of size 0 for others
    links: torch.Tensor  # from `align`


class Reasoner(nn.Module):
    """One pass of a frozen encoder, read by three small heads: tagger, aligner and classifier.

    Args:
        settings: `encoder` (its config, as a dict), `phrase_vectors`, `layers` (of a cross-encoder), `phrase_size`,
            `tagger_width` and `classifier_width`. Training adds `alignment_floor` and `temperature`.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.settings, kind = dict(settings), settings["phrase_vectors"]
        self.encoder: CrossEncoder | SentenceEncoder = (
            CrossEncoder(settings["encoder"], settings["layers"])
            if kind == CROSS
            else SentenceEncoder(settings["encoder"])
        )
        size, phrase_size = self.encoder.state_size, settings["phrase_size"]
        self.gist_size = self.encoder.model.config.hidden_size if kind == CROSS else 0
        self.tagger = PhraseTagger(size, settings["tagger_width"])
        self.aligner = PhraseAligner(size, phrase_size) if kind == CROSS else None
        vector_size = 2 * size if kind == CONCAT else size
        self.classifier = PhraseClassifier(vector_size, self.gist_size, phrase_size, settings["classifier_width"])

    @property
    def device(self) -> torch.device:
        return self.encoder.model.device

    @property
    def alignment_floor(self) -> float:
        return float(self.settings.get("alignment_floor", -torch.inf))

    def encode(self, ids: torch.Tensor, mask: torch.Tensor, offsets: torch.Tensor) -> tuple[torch.Tensor, Any]:
        """Return (batch, tokens, size) states, and the encoder's own label probabilities if it has any."""
        if isinstance(self.encoder, SentenceEncoder):
            return self.encoder(ids, mask, offsets), None
        return self.encoder(ids, mask)

    def read(self, states: torch.Tensor, ids: torch.Tensor, mask: torch.Tensor, offsets: torch.Tensor) -> Reading:
        phrases = self.tagger.find(states, offsets)
        vectors = span_means(phrases.members, states)
        if self.aligner is not None:
            similarity = self.aligner(vectors)
        else:
            assert isinstance(self.encoder, SentenceEncoder)
            alone = self.encoder.local(ids, mask, phrases.members)
            similarity = paper_similarity(vectors, alone)
            kinds = {LOCAL: [alone], GLOBAL: [vectors], CONCAT: [alone, vectors]}
            vectors = torch.cat(kinds[self.settings["phrase_vectors"]], -1)
        gist = states[:, 0, states.shape[-1] - self.gist_size :]
        return Reading(phrases, vectors, gist, align(similarity, phrases.side, self.alignment_floor))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, offsets: torch.Tensor) -> Facts:
        phrases, vectors, gist, links = self.read(self.encode(ids, mask, offsets)[0], ids, mask, offsets)
        return Facts(pick(phrases.spans, links), self.classifier(vectors, gist, links))

    def label_scores(self, facts: Facts) -> torch.Tensor:
        """The logic's (batch, 3) scores, calibrated by a power that keeps their order."""
        return (facts.sentence_scores().log() / self.settings.get("temperature", 1.0)).softmax(-1)


def reasoner_inputs(tokens: Sequence[Tokens], device: torch.device) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    ids = pad([row.ids for row in tokens], -1).to(device)
    return ids.clamp(min=0), (ids >= 0).long(), pad([row.offsets for row in tokens]).to(device)
