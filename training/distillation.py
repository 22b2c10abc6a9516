"""Examples from a model's own consensus texts. Training on them gives greedy decoding what consensus gains."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from accelerate import PartialState
from datasets import Dataset, concatenate_datasets
from tqdm.auto import tqdm

from ..configuration_memt5 import NLI
from ..data.words import mentioned_share
from ..epr.facts import UNASKED
from ..evaluation.steering import unmentioned_fact
from ..generator.memory import FactualMemory
from ..pipeline_memt5 import MemT5Pipeline
from .examples import ExampleWriter

_SHARD = 512
# Up to this share of the rows is explained again, by way of a fact that the first text left out.
_FOCUS_SHARE = 0.2


def consensus_examples(folder: Path, rows: Dataset, count: int, explain: MemT5Pipeline) -> Dataset:
    """Explain `count` of the rows. The processes share the shards, and finished shards are reused."""
    chosen = balanced(rows, count, explain.model.config.answers)
    writer, processes = ExampleWriter(explain.model), PartialState()
    shards = {
        folder / f"consensus-{start}.arrow": chosen[start : start + _SHARD] for start in range(0, len(chosen), _SHARD)
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file in tqdm(list(shards)[processes.process_index :: processes.num_processes], desc="Finding consensus"):
        if not file.exists():
            writer.write(file, _explained(list(rows.select(shards[file], keep_in_memory=True)), explain))
    processes.wait_for_everyone()
    return concatenate_datasets([Dataset.from_file(str(file)) for file in shards])


def balanced(rows: Dataset, count: int, labels: list[str]) -> list[int]:
    """Up to `count` indices, taking the labels in turn. Rows that the generator has not trained on come first."""
    found: dict[str | None, list[list[int]]] = {}
    for index, row in enumerate(rows.select_columns(["label", "explanations"])):
        queue = found.setdefault(row["label"] if labels else None, [[], []])[bool(row["explanations"])]
        if len(queue) < count:
            queue.append(index)
    return _in_turn(new + seen for new, seen in found.values())[:count]


def _in_turn(queues: Iterable[list[Any]]) -> list[Any]:
    return [item for turn in zip_longest(*queues) for item in turn if item is not None]


def _explained(rows: list[dict[str, Any]], explain: MemT5Pipeline) -> Iterator[dict[str, Any]]:
    def as_row(row: dict[str, Any], record: dict[str, Any], focus: int) -> dict[str, Any]:
        own = {"label": record["label"], "facts": record["facts"], "focus": focus}
        return row | own | {"explanations": [record["explanation"]]}

    requests: dict[str, list[tuple[dict[str, Any], int]]] = {}
    for row, record in zip(rows, explain(rows, decoding="consensus"), strict=True):
        # Where the generator decides, its own wrong answers would unteach the right ones.
        if record["warnings"] or (explain.model.config.task != NLI and record["label"] != row["label"]):
            continue
        yield as_row(row, record, UNASKED)
        if isinstance(explain.model.factual_memory, FactualMemory) and (fact := unmentioned_fact(record)) is not None:
            requests.setdefault(record["label"], []).append((row, fact))
    if not (asked := _in_turn(requests.values())[: int(_FOCUS_SHARE * len(rows))]):
        return
    records = explain([row for row, _ in asked], decoding="consensus", focus=[fact for _, fact in asked])
    for (row, fact), record in zip(asked, records, strict=True):
        if not record["warnings"] and mentioned_share(record["facts"][fact], record["explanation"]) == 1:
            yield as_row(row, record, fact)
