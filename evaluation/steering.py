"""Measures of how far a model's explanations depend on its facts."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

import torch

from ..data.words import mentioned_share
from ..epr.facts import SIDES, Facts
from ..epr.tokens import batches_by_length
from ..generator.decoding import decode
from ..processing_memt5 import MAX_TARGET_TOKENS


def unmentioned_fact(record: Mapping[str, Any]) -> int | None:
    """A random fact with the record's label, of whose hypothesis phrase the explanation has no content word."""
    found = [
        index
        for index, fact in enumerate(record["facts"])
        if fact["label"] == record["label"] and fact["hypothesis"] and not mentioned_share(fact, record["explanation"])
    ]
    return Random(record["explanation"]).choice(found) if found else None


@torch.no_grad()
def with_swapped_facts(explain: Any, records: Sequence[Any], keep_marks: bool = False) -> list[str | None]:
    """Explain each record's pair with the facts of a pair of like length and the same label.

    With `keep_marks`, its own facts still mark its words, and only the quote and the slots change. A pair
    with no such partner gets None.
    """
    model, processor = explain.model, explain.processor
    texts: list[str | None] = [None] * len(records)
    for label_index, label in enumerate(model.config.answers):
        rows = [index for index, record in enumerate(records) if record["label"] == label]
        # Neighbours in a file often share their premise.
        Random(0).shuffle(rows)
        pairs = [tuple(records[row].inputs[side] for side in SIDES) for row in rows]
        examples = [processor.encode(pair) for pair in pairs]
        for batch in batches_by_length([len(example["input_ids"]) for example in examples], 64):
            if len(batch) > 1:
                inputs = dict(processor.pad([examples[i] for i in batch]).to(explain.device))
                facts = Facts.from_dicts([records[rows[i]]["facts"] for i in batch])
                inputs |= {"fact_spans": facts.spans.to(explain.device), "fact_scores": facts.scores.to(explain.device)}
                own = torch.arange(len(batch), device=explain.device)
                context = model.encode(own.roll(1), keep_marks, **inputs, nli_class=torch.full_like(own, label_index))
                # The other pair's words can be written too, as they could if they were this pair's facts.
                words = torch.cat([inputs["input_ids"], inputs["input_ids"].roll(1, 0)], 1)
                for i, ids in zip(batch, decode(model, context, words, MAX_TARGET_TOKENS), strict=True):
                    texts[rows[i]] = processor.decode(ids, *pairs[i])
    return texts
