"""Compares a finished `memt5 train` run on ComVE or CoS-E with plain T5-small.

    python benchmarks/plain_t5.py RUN_FOLDER TRAIN_FILE VALIDATION_FILE OUTPUT_FOLDER

T5 gets the run's rows, examples, steps, batch size, LoRA rank and learning rate, as plain text prompts. It too ranks
the candidates by likelihood and then explains the winner. Differences come with paired bootstrap intervals.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import AutoTokenizer, DataCollatorForSeq2Seq, T5ForConditionalGeneration, set_seed

import memt5
from memt5.data.options import ReadOptions
from memt5.data.reader import Reader
from memt5.epr.tokens import batches_by_length
from memt5.evaluation.bootstrap import compare_hits, compare_sacrebleu
from memt5.training.lora import add_lora
from memt5.training.rows import RowChooser
from memt5.training.settings import Settings, trainer_arguments
from memt5.training.trainer import MemT5Trainer

BASE = "google-t5/t5-small"


def prompt(texts: Sequence[Any], answer: str | None = None) -> str:
    first, second = texts
    if isinstance(second, str):
        body = f"first: {first} second: {second}"
    else:
        body = f"question: {first}" + "".join(f" choice: {c}" for c in dict.fromkeys(second) if answer is None)
    return f"answer {body}" if answer is None else f"explain {body} answer: {answer}"


def train(rows: Dataset, inputs: Sequence[str], run: dict[str, Any], tokenizer: Any, output: Path) -> Any:
    def examples(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
        pairs = []
        for *texts, label, explanations in zip(*(batch[c] for c in (*inputs, "label", "explanations")), strict=True):
            pairs += [*((prompt(texts, label), text) for text in explanations), (prompt(texts), label)]
        return dict(tokenizer([source for source, _ in pairs], text_target=[target for _, target in pairs]))

    given = {"max_steps": run["steps"], "per_device_train_batch_size": run["batch_size"], "eval_strategy": "no"}
    given |= {name: run[name] for name in ("learning_rate", "seed")} | {"save_strategy": "no"}
    args = trainer_arguments(output, Settings(), given)
    set_seed(args.seed)
    model = T5ForConditionalGeneration.from_pretrained(BASE, dropout_rate=0.0, attn_implementation="eager")
    add_lora(model, run["lora_rank"])
    dataset = rows.map(examples, batched=True, remove_columns=rows.column_names, keep_in_memory=True)
    MemT5Trainer(
        model=model, args=args, train_dataset=dataset, data_collator=DataCollatorForSeq2Seq(tokenizer, model)
    ).train()
    return model.eval()


@torch.no_grad()
def predict(model: Any, tokenizer: Any, rows: list[Any], candidates: Callable[[Any], list[str]]) -> list[Any]:
    records = []
    for row in rows:
        options = candidates(row.texts)
        labels = tokenizer(options, padding=True, return_tensors="pt").input_ids
        states = model.encoder(**tokenizer(prompt(row.texts), return_tensors="pt").to(model.device))[0]
        logits = model(encoder_outputs=(states.expand(len(options), -1, -1),), labels=labels.to(model.device)).logits
        losses = torch.nn.functional.cross_entropy(logits.mT.float().cpu(), labels, ignore_index=0, reduction="none")
        records.append({"label": options[losses.sum(1).argmin()]})
    prompts = [prompt(row.texts, record["label"]) for row, record in zip(rows, records, strict=True)]
    for batch in batches_by_length([len(text) // 4 for text in prompts], 64):
        inputs = tokenizer([prompts[i] for i in batch], padding=True, return_tensors="pt").to(model.device)
        texts = tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=128), skip_special_tokens=True)
        for index, text in zip(batch, texts, strict=True):
            records[index]["explanation"] = text
    return records


def compare(ours: list[Any], plain: list[Any], rows: list[Any], gold: list[Any]) -> None:
    hits = [[r["label"] == label for r, label in zip(records, gold, strict=True)] for records in (ours, plain)]
    texts = [[record["explanation"] for record in records] for records in (ours, plain)]
    print(f"accuracy: {compare_hits(*hits)}")
    print(f"sacrebleu: {compare_sacrebleu(texts[0], texts[1], [row.explanations for row in rows])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "train", "validation", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    explain, run = memt5.pipeline(args.run), json.loads((args.run / "run.json").read_bytes())["training"]
    processor, tokenizer = explain.processor, AutoTokenizer.from_pretrained(BASE)

    def read(file: Path) -> Reader:
        return Reader(file, ReadOptions(), "train", remembered=explain.model.config)

    with tempfile.TemporaryDirectory() as folder:
        chooser = RowChooser(processor, np.zeros(0, np.int64), Path(folder), run["seed"])
        kept = chooser.choose([read(args.train)], [read(args.validation)])["train"]
        model = train(kept, processor.inputs, run, tokenizer, args.output)
    rows = list(reader := read(args.validation))
    ours = explain([dict(zip(processor.inputs, row.texts, strict=True)) for row in rows])
    with torch.autocast(model.device.type, torch.bfloat16, enabled=run["bf16"]):
        plain = predict(model, tokenizer, rows, processor.candidates)
    compare(ours, plain, rows, [reader.gold(row, processor.answers) for row in rows])


if __name__ == "__main__":
    main()
