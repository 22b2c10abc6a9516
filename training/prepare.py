"""Everything before the generator trains: rows, reasoner, templates and examples. One process does it, once."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import Seq2SeqTrainingArguments, set_seed

from ..configuration_memt5 import CLASSIFICATION
from ..data.reader import Reader
from ..templates.miner import TemplateMiner
from .examples import ExampleWriter, with_facts
from .heads import train_reasoner
from .rows import RowChooser
from .settings import Settings
from .start import Start
from .task import Task

logger = logging.getLogger(__name__)

INITIAL_MODEL = "initial"


def load_examples(work: Path) -> tuple[Dataset, Dataset]:
    """The generator's examples for training and for validation."""
    train, validation = (Dataset.from_file(str(work / f"{split}-examples.arrow")) for split in ("train", "validation"))
    return train, validation


def prepare(
    work: Path,
    readers: Sequence[Sequence[Reader]],
    task: Task,
    settings: Settings,
    args: Seq2SeqTrainingArguments,
) -> dict[str, Any]:
    """Leave in `work` the initial model, and each split's rows and examples. Returns facts for the run's record."""
    set_seed(args.seed)
    train, validation = readers
    start = Start(settings, task)
    chooser = RowChooser(start.processor, start.seen_pairs, work, args.seed)
    splits = chooser.choose(train, validation)
    logger.info("Task: %s%s", task.task, f" ({', '.join(task.answers)})" if task.answers else "")
    for name, tally in chooser.tallies.items():
        logger.info("%s: %s", name.capitalize(), tally)
    # Only a user who names the task can mean to train on labels alone.
    if not chooser.tallies["train"].explanations and settings.task != CLASSIFICATION:
        raise ValueError("no training row has an explanation; name its column with --columns explanation=NAME")
    if not len(splits["validation"]):
        logger.warning("No rows are left to validate on, so training will not stop early and keeps its last weights.")

    heads = train_reasoner(start, splits, work / "features", args) if start.reasoner else {}
    miner = TemplateMiner(settings.templates, embedder=settings.embedder)
    bank = miner.build_bank(
        splits["train"].to_iterable_dataset().map(miner, batched=True), {a: a for a in task.answers}
    )
    model = start.finish(bank, np.asarray(splits["train"].data.column("pair")))
    model.save_pretrained(work / INITIAL_MODEL)
    for name, rows in splits.items():
        ExampleWriter(model).write(work / f"{name}-examples.arrow", with_facts(rows, model.to(args.device)))

    counts = {name: getattr(chooser.tallies["train"], name) for name in ("rows", "explanations")}
    data = {"name": ", ".join(dict.fromkeys(reader.name for reader in train)), **counts, "credit": settings.data_credit}
    shutil.rmtree(work / "features", ignore_errors=True)
    return {
        "base_models": {part: Path(n).name if Path(n).exists() else n for part, n in start.base_models.items()},
        "data": [*start.inherited_data, data],
        "rows": {name: tally.counts() for name, tally in chooser.tallies.items()},
        "reasoner": heads,
    }
