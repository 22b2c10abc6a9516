"""Times one trainer, in a process of its own: `training.py SYSTEM FOLDER`. Prints the rows a second of its loop.

All use batches of 32 and save one checkpoint. The peers fine-tune T5-small, and memt5 runs with its defaults.
"""

import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peers import GENERATOR, Rows
from transformers import (
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    T5ForConditionalGeneration,
)

# Random batches are all alike, so the slowest trainer need not finish its epoch.
STOCK = {"max_steps": 20}
TUNED = {"bf16": torch.cpu.get_capabilities().get("avx512_bf16", False), "train_sampling_strategy": "group_by_length"}


def peer(rows: Rows, output: str, options: dict[str, Any]) -> dict[str, float]:
    tokenizer, model = AutoTokenizer.from_pretrained(GENERATOR), T5ForConditionalGeneration.from_pretrained(GENERATOR)
    sources = [f"{row['label']} premise: {row['premise']} hypothesis: {row['hypothesis']}" for row in rows]
    examples = Dataset.from_dict(dict(tokenizer(sources, text_target=[row["explanation"] for row in rows])))
    args = Seq2SeqTrainingArguments(output, per_device_train_batch_size=32, num_train_epochs=1, use_cpu=True, **options)
    trainer = Seq2SeqTrainer(model, args, DataCollatorForSeq2Seq(tokenizer, model), examples)
    return {"training": trainer.train().metrics["train_samples_per_second"]}


def ours(rows: Rows, output: str) -> dict[str, float]:
    import memt5

    started = time.perf_counter()
    folder = memt5.finetune(rows[32:], output, rows[:32], num_train_epochs=1, use_cpu=True)
    log = json.loads((folder / "run.json").read_bytes())["training"]["log"]
    seconds = time.perf_counter() - started
    return {
        "training": log[-1]["train_samples_per_second"],
        "seconds outside the loop": seconds - log[-1]["train_runtime"],
    }


def main() -> None:
    name, rows = sys.argv[1], json.loads((Path(sys.argv[2]) / "training.json").read_bytes())
    with tempfile.TemporaryDirectory() as output, redirect_stdout(sys.stderr):
        rates = ours(rows, output) if name == "memt5" else peer(rows, output, STOCK if name == "stock" else TUNED)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
