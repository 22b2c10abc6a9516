"""NILE's probes (Kumar and Talukdar 2020): what a selector decides without part of its input."""

from collections.abc import Sequence
from random import Random
from typing import Any

from ..epr.facts import SIDES
from ..epr.logic import LABELS
from ..epr.tokens import Pair


def probe_labels(explain: Any, pairs: Sequence[Pair], candidates: Any = None) -> dict[str, list[str]]:
    """The labels under each probe. `candidates` spares writing the pairs' explanations again."""
    candidates = candidates or explain.candidates([dict(zip(SIDES, pair, strict=True)) for pair in pairs])
    random = Random(0)
    columns = [random.sample(column, len(column)) for column in zip(*candidates, strict=True)]
    probes = {
        "pair only": (pairs, [[""] * len(row) for row in candidates]),
        "explanations only": ([("", "")] * len(pairs), candidates),
        "shuffled": (pairs, list(zip(*columns, strict=True))),
    }
    return {name: selected_labels(explain, *inputs) for name, inputs in probes.items()}


def selected_labels(explain: Any, pairs: Sequence[Pair], candidates: Sequence[Sequence[str]]) -> list[str]:
    def select(rows: list[int]) -> list[str]:
        with explain.engine.running() as model:
            logits = model.selector(explain.processor.epr, [pairs[i] for i in rows], [candidates[i] for i in rows])
        return [LABELS[index] for index in logits.argmax(-1)]

    return list(explain.engine.workers.map_rows(select, [len("".join(pair)) // 4 for pair in pairs], 64))
