"""Turns what the model computed for one row into its record."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..view.record import Record
from .writer import Explanation

_TEMPLATES_SHOWN = 3


class Outcome(NamedTuple):
    texts: tuple[Any, ...]
    scores: list[float]
    facts: list[dict[str, Any]]
    warnings: list[str]
    # By the index of the answer: none, the winner's, or one for each.
    explanations: Mapping[int, Explanation]


def build_record(outcome: Outcome, config: Any, processor: Any, contrast: bool) -> Record:
    texts, facts, answers = outcome.texts, outcome.facts, processor.candidates(outcome.texts)
    scores = dict(zip(answers, outcome.scores, strict=False))
    label = max(scores, key=scores.__getitem__)
    record = Record(label=label, decided_by=config.decided_by, scores=scores)
    record.inputs = dict(zip(processor.inputs, texts, strict=True))
    written = {answers[index]: explanation for index, explanation in sorted(outcome.explanations.items())}
    if (own := written.pop(label, None)) is None:
        record.update(facts=facts, warnings=outcome.warnings)
        return record
    attention = {name: weights.numpy() for name, weights in own.attention.items()}
    # With the factual memory switched off, no fact is read.
    on_facts = attention.get("facts", np.zeros((1, len(facts))))[:, : len(facts)]
    on_templates = attention.get("templates", np.zeros((1, 0))).mean(0)
    most_read = np.argsort(-on_templates, kind="stable")[: min(_TEMPLATES_SHOWN, np.count_nonzero(on_templates))]
    record.update(
        explanation=own.text,
        facts=[fact | {"attention": share} for fact, share in zip(facts, on_facts.mean(0).tolist(), strict=True)],
        templates=[{"text": config.templates[i]["text"], "attention": float(on_templates[i])} for i in most_read],
        warnings=outcome.warnings + own.warnings,
    )
    if contrast:
        record["alternatives"] = {answer: other.text for answer, other in written.items()}
        record["warnings"] += [f"for {answer}, {text}" for answer, other in written.items() for text in other.warnings]
    if "facts" in attention:
        record.word_attention = _by_word(own.ids, on_facts, texts, processor)
    return record


def _by_word(ids: list[int], attention: np.ndarray, texts: Any, processor: Any) -> list[tuple[str, list[float]]]:
    """Average (tokens, facts) attention over each word of the explanation."""
    pieces = list(map(processor.tokenizer.backend_tokenizer.id_to_token, ids))
    starts = [index for index, piece in enumerate(pieces) if index == 0 or piece.startswith("▁")]
    stand_ins, ends = processor.stand_ins(texts), [*starts[1:], len(ids)]
    sums = np.add.reduceat(attention, starts).tolist() if starts else []
    return [
        (processor.speller.restore("".join(pieces[a:b]).lstrip("▁"), stand_ins), [value / (b - a) for value in row])
        for a, b, row in zip(starts, ends, sums, strict=False)
    ]
