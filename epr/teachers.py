"""The rules and models that teach the reasoner's heads. None of them runs at inference."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import PreTrainedTokenizerFast

from .alignment import paper_similarity
from .logic import CONTRADICTION, ENTAILMENT, NEUTRAL
from .phrases import BEGIN, INSIDE, OUTSIDE, Phrases, span_means
from .tokens import Pair, Span, Tokens, batches_by_length, encode_pairs, pad

RULED_OUT = 0.02


def rule_tags(tokens: Tokens, spans: Sequence[Sequence[Span]]) -> list[int]:
    """The tagger's targets, from the rules' spans for the premise and for the hypothesis."""

    def tag(side: int, position: int) -> int:
        for start, end in spans[side - 1] if side else ():
            if start <= position < end:
                return BEGIN if position == start else INSIDE
        return OUTSIDE

    return [tag(side, start) for side, start, _, _ in tokens.offsets]


def phrase_similarity(embedder: Any, pairs: Sequence[Pair], phrases: Phrases) -> torch.Tensor:
    """The aligner's targets: the paper's similarity of phrases.

    `embedder` is a `SentenceTransformer`. Returns (batch, phrases, phrases).
    """
    side, spans = phrases.side.cpu(), phrases.spans.cpu()
    rows, slots = side.nonzero().T
    sentence, found = 2 * rows + side[rows, slots] - 1, spans[rows, slots]
    sentences = [text for pair in pairs for text in pair]
    texts = [sentences[i][start:end] for i, (start, end) in zip(sentence.tolist(), found.tolist(), strict=True)]
    local = embedder.encode(texts, batch_size=256, convert_to_tensor=True, show_progress_bar=False)

    states = embedder.encode(sentences, batch_size=64, output_value="token_embeddings", show_progress_bar=False)
    states = torch.nn.utils.rnn.pad_sequence(states, batch_first=True).cpu()
    offsets = pad(embedder.tokenizer(sentences, return_offsets_mapping=True)["offset_mapping"])
    start, end = offsets[sentence, : states.shape[1]].unbind(-1)
    members = (end > found[:, :1]) & (start < found[:, 1:])
    contextual = span_means(members[:, None], states[sentence])[:, 0]

    def by_row(vectors: torch.Tensor) -> torch.Tensor:
        return torch.zeros(*side.shape, vectors.shape[-1]).index_put((rows, slots), vectors.float().cpu())

    return paper_similarity(by_row(contextual), by_row(local))


def phrase_labels(
    cross_encoder: Any, tokenizer: PreTrainedTokenizerFast, pairs: Sequence[Pair], sentence_labels: torch.Tensor
) -> torch.Tensor:
    """The classifier's soft targets (pairs, 3): the cross-encoder's view of each phrase pair alone.

    Labels that the sentence's label rules out are scaled down: contradiction unless the sentence is one, and neutral
    if the sentence is an entailment.
    """
    distinct = {pair: index for index, pair in enumerate(dict.fromkeys(pairs))}
    ids = [tokens.ids for tokens in encode_pairs(tokenizer, list(distinct))]
    scores = torch.empty(len(ids), 3)
    for batch in batches_by_length([len(row) for row in ids], max_rows=128):
        inputs = pad([ids[i] for i in batch], -1).to(cross_encoder.model.device)
        scores[batch] = cross_encoder(inputs.clamp(min=0), (inputs >= 0).long())[1].cpu()
    scores = scores[[distinct[pair] for pair in pairs]]
    scores[sentence_labels != CONTRADICTION, CONTRADICTION] *= RULED_OUT
    scores[sentence_labels == ENTAILMENT, NEUTRAL] *= RULED_OUT
    return scores / scores.sum(-1, keepdim=True)
