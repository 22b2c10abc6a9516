"""Measures of how far a model's explanations depend on its memories."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from random import Random
from typing import Any

import torch

from ..data.words import mentioned_share
from ..epr.facts import SIDES, Facts
from ..epr.logic import LABELS
from ..generator.context import Context
from ..generator.decoding import decode


def unmentioned_fact(record: Mapping[str, Any]) -> int | None:
    """A random fact with the record's label, of whose hypothesis phrase the explanation has no content word."""
    found = [
        index
        for index, fact in enumerate(record["facts"])
        if fact["label"] == record["label"] and fact["hypothesis"] and not mentioned_share(fact, record["explanation"])
    ]
    return Random(record["explanation"]).choice(found) if found else None


def with_swapped_facts(explain: Any, records: Sequence[Any], keep_marks: bool = False) -> list[str | None]:
    """Explain each record's pair with the facts of a pair of like length and the same label.

    With `keep_marks`, its own facts still mark its words, and only the quote and the slots change. A pair
    with no such partner gets None.
    """

    def swap(model: Any, inputs: dict[str, torch.Tensor]) -> tuple[Context, torch.Tensor] | None:
        ids = inputs["input_ids"]
        donors = torch.arange(len(ids), device=ids.device).roll(1)
        # The other pair's words can be written too, as they could if they were this pair's facts.
        return (model.encode(donors, keep_marks, **inputs), torch.cat([ids, ids[donors]], 1)) if len(ids) > 1 else None

    return _rewritten(explain, records, swap)


def with_swapped_templates(explain: Any, records: Sequence[Any]) -> list[str | None]:
    """Explain each record's pair with the next label's templates. Pairs with one label all have the same."""

    def swap(model: Any, inputs: dict[str, torch.Tensor]) -> tuple[Context, torch.Tensor]:
        context = model.encode(**inputs)
        return context._replace(nli_class=(context.nli_class + 1) % len(LABELS)), inputs["input_ids"]

    return _rewritten(explain, records, swap)


def _rewritten(explain: Any, records: Sequence[Any], swap: Callable[..., Any]) -> list[str | None]:
    """For a batch of one label, `swap` gives the context to decode greedily, and the rows' own tokens."""
    processor, device = explain.processor, explain.device
    pairs = [tuple(record.inputs[side] for side in SIDES) for record in records]
    examples = [processor.encode(pair) for pair in pairs]

    def rewrite(rows: list[int], batch: list[int]) -> list[str | None]:
        chosen = [rows[index] for index in batch]
        facts = Facts.from_dicts([records[row]["facts"] for row in chosen])
        labels = torch.tensor([LABELS.index(records[row]["label"]) for row in chosen])
        inputs = {**processor.pad([examples[row] for row in chosen]), "nli_class": labels}
        inputs |= {"fact_spans": facts.spans, "fact_scores": facts.scores}
        with explain.engine.running() as model:
            if (swapped := swap(model, {name: value.to(device) for name, value in inputs.items()})) is None:
                return [None] * len(chosen)
            written = decode(model, swapped[0], swapped[1], explain.writer(model).limit)
        return [processor.decode(ids, *pairs[row]) for row, ids in zip(chosen, written.ids, strict=True)]

    texts: dict[int, str | None] = {}
    for label in LABELS:
        rows = [index for index, record in enumerate(records) if record["label"] == label]
        # Neighbours in a file often share their premise.
        Random(0).shuffle(rows)
        lengths = [len(examples[row]["input_ids"]) for row in rows]
        texts |= zip(rows, explain.engine.workers.map_rows(partial(rewrite, rows), lengths, 64), strict=True)
    return [texts[row] for row in range(len(records))]
