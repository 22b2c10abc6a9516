"""Turns what the model computed for one row into its record."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ..view.record import Record

_TEMPLATES_SHOWN = 3


class Outcome(NamedTuple):
    texts: tuple[Any, ...]
    scores: list[float]
    facts: list[dict[str, Any]]
    ids: list[int]
    attention: Mapping[str, torch.Tensor]  # (steps, slots) for each memory that the model has
    warnings: list[str]


def build_record(outcome: Outcome, config: Any, processor: Any) -> Record:
    texts, facts, ids, eos = outcome.texts, outcome.facts, outcome.ids, config.eos_token_id
    scores = dict(zip(processor.candidates(texts), outcome.scores, strict=False))
    length = ids.index(eos) if eos in ids else len(ids)
    attention = {name: weights[: max(length, 1)] for name, weights in outcome.attention.items()}
    # With the factual memory switched off, no fact is read.
    on_facts = attention.get("facts", torch.zeros(max(length, 1), len(facts)))[:, : len(facts)]
    on_templates = attention.get("templates", torch.zeros(1, 0)).mean(0)
    most_read = on_templates.topk(min(_TEMPLATES_SHOWN, int(on_templates.count_nonzero())))
    cut_off = [] if eos in ids else [f"the explanation was cut off at the limit of {length} tokens"]
    record = Record(
        label=max(scores, key=scores.__getitem__),
        decided_by="facts" if config.reasoner else "generator",
        scores=scores,
        explanation=processor.decode(ids[:length], *texts),
        facts=[fact | {"attention": share} for fact, share in zip(facts, on_facts.mean(0).tolist(), strict=True)],
        templates=[
            {"text": config.templates[index]["text"], "attention": share}
            for share, index in zip(most_read.values.tolist(), most_read.indices.tolist(), strict=True)
        ],
        warnings=outcome.warnings + cut_off,
    )
    record.inputs = dict(zip(processor.inputs, texts, strict=True))
    if "facts" in attention:
        record.word_attention = _by_word(ids[:length], on_facts, texts, processor)
    return record


def _by_word(ids: list[int], attention: torch.Tensor, texts: Any, processor: Any) -> list[tuple[str, list[float]]]:
    """Average (tokens, facts) attention over each word of the explanation."""
    pieces = processor.tokenizer.convert_ids_to_tokens(ids)
    starts = [index for index, piece in enumerate(pieces) if index == 0 or piece.startswith("▁")]
    stand_ins = processor.stand_ins(texts)
    return [
        (processor.speller.restore("".join(pieces[a:b]).lstrip("▁"), stand_ins), attention[a:b].mean(0).tolist())
        for a, b in zip(starts, [*starts[1:], len(ids)], strict=False)
    ]
