"""The last stage of an explain-first system: the selector learns the label from the generator's own explanations."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

import torch
from accelerate import PartialState
from datasets import Dataset
from torch import nn
from transformers import Trainer, TrainingArguments

from ..epr.facts import SIDES
from ..epr.logic import LABELS
from ..hub.provenance import write_json
from ..pipeline_memt5 import MemT5Pipeline
from .checkpoints import KeepBestAndLast, whole_checkpoints
from .distillation import balanced
from .settings import Settings

Example = dict[str, Any]


def selector_examples(rows: Sequence[Mapping[str, Any]], candidates: Sequence[list[str]]) -> list[Example]:
    """Each row's `pair`, its `label`'s index and the generator's `candidates`."""
    return [
        {"pair": [row[side] for side in SIDES], "label": LABELS.index(row["label"]), "candidates": texts}
        for row, texts in zip(rows, candidates, strict=True)
    ]


def candidate_examples(file: Path, rows: Dataset, count: int, explain: MemT5Pipeline) -> list[Example]:
    """The examples for `count` of the rows, kept in `file`."""
    with PartialState().main_process_first():
        if not file.exists():
            chosen = list(rows.select(balanced(rows, count, list(LABELS)), keep_in_memory=True))
            write_json(file, selector_examples(chosen, explain.candidates(chosen)))
    return list(json.loads(file.read_bytes()))


def with_negatives(examples: Sequence[Example], seed: int) -> list[Example]:
    """Add a copy of each whose wrong labels have other pairs' texts for the right one, so only relevance decides."""
    random, copies = Random(seed), []
    for index, example in enumerate(examples):
        label = example["label"]
        others = [examples[(index + random.randint(1, max(len(examples) - 1, 1))) % len(examples)] for _ in LABELS]
        others[label] = example
        copies.append(example | {"candidates": [other["candidates"][label] for other in others]})
    return [*examples, *copies]


def train_selector(
    selector: Any, tokenizer: Any, examples: Sequence[Example], settings: Settings, args: Any, folder: Path
) -> None:
    """Fine-tune all of the selector but its embeddings. `args` are the generator's; a run in `folder` is resumed."""
    selector.requires_grad_(True).encoder.model.get_input_embeddings().requires_grad_(False)
    own = TrainingArguments(
        str(folder),
        per_device_train_batch_size=16,
        num_train_epochs=settings.selector_epochs,
        learning_rate=1e-4,
        warmup_steps=0.1,
        remove_unused_columns=False,
        ddp_find_unused_parameters=True,
        **{name: getattr(args, name) for name in ("seed", "use_cpu", "bf16", "dataloader_pin_memory", "report_to")},
    )
    rows = with_negatives(examples, args.seed) if settings.negative_samples else list(examples)
    trainer = Trainer(_Loss(selector, tokenizer), own, _collate, rows, callbacks=[KeepBestAndLast(last=1)])
    trainer.train(resume_from_checkpoint=next(map(str, reversed(whole_checkpoints(folder))), None))
    selector.requires_grad_(False).eval()


def _collate(examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    columns = {name: [example[name] for example in examples] for name in ("pair", "candidates")}
    return columns | {"labels": torch.tensor([example["label"] for example in examples])}


class _Loss(nn.Module):
    def __init__(self, selector: nn.Module, tokenizer: Any) -> None:
        super().__init__()
        self.selector, self.tokenizer = selector, tokenizer

    def forward(self, pair: Any, candidates: Any, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": nn.functional.cross_entropy(self.selector(self.tokenizer, pair, candidates), labels)}
