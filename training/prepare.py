"""Everything before the generator trains: rows, reasoner, templates and examples. One process does it, once."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import Seq2SeqTrainingArguments, set_seed

from ..data.reader import Reader
from ..epr.features import FeatureCache
from ..epr.rules import PhraseRules
from ..epr.training import HeadTrainer
from ..templates.miner import TemplateMiner
from .examples import write_examples
from .rows import RowChooser
from .settings import Settings
from .start import Start
from .task import Task

logger = logging.getLogger(__name__)

INITIAL_MODEL = "initial"
PHRASE_ROWS = 16_384


def examples_file(work: Path, split: str) -> Path:
    return work / f"{split}-examples.arrow"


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
    if not chooser.tallies["train"].explanations:
        raise ValueError("no training row has an explanation; name its column with --columns explanation=NAME")
    if not len(splits["validation"]):
        logger.warning("No rows are left to validate on, so training will not stop early and keeps its last weights.")

    heads = _train_reasoner(start, splits, work / "features", args) if start.reasoner else {}
    miner = TemplateMiner(settings.templates, embedder=settings.embedder)
    bank = miner.build_bank(
        splits["train"].to_iterable_dataset().map(miner, batched=True), {a: a for a in task.answers}
    )
    model = start.finish(bank, np.asarray(splits["train"].data.column("pair")))
    model.save_pretrained(work / INITIAL_MODEL)
    for name, rows in splits.items():
        write_examples(examples_file(work, name), rows, model.to(args.device), miner, args.bf16)

    counts = {name: getattr(chooser.tallies["train"], name) for name in ("rows", "explanations")}
    data = {"name": ", ".join(dict.fromkeys(reader.name for reader in train)), **counts, "credit": settings.data_credit}
    shutil.rmtree(work / "features", ignore_errors=True)
    return {
        "base_models": {part: Path(n).name if Path(n).exists() else n for part, n in start.base_models.items()},
        "data": [*start.inherited_data, data],
        "rows": {name: tally.counts() for name, tally in chooser.tallies.items()},
        "reasoner": heads,
    }


def _train_reasoner(start: Start, splits: dict[str, Dataset], folder: Path, args: Any) -> dict[str, float]:
    """Train the classifier; on a new encoder, first the tagger and the aligner. Returns their validation scores."""
    settings, reasoner = start.settings, start.reasoner
    assert reasoner is not None
    is_new = settings.encoder is not None
    if not (settings.reasoner_rows and settings.reasoner_epochs):
        if is_new:
            raise ValueError("a new --encoder needs training: --reasoner-rows and --reasoner-epochs cannot be 0")
        return {}
    cache = FeatureCache(reasoner.to(args.device), start.processor.epr, folder, args.bf16)
    trainer = HeadTrainer(reasoner, settings.reasoner_epochs, args.bf16)
    train = splits["train"].take(min(len(splits["train"]), settings.reasoner_rows))
    validation = splits["validation"]
    scores = {}
    if is_new:
        from sentence_transformers import SentenceTransformer

        teachers = PhraseRules(), SentenceTransformer(settings.embedder, device=str(args.device))
        batches = cache.for_phrases("phrases", train.take(min(len(train), PHRASE_ROWS)), *teachers)
        held = cache.for_phrases("validation phrases", validation, *teachers) or batches
        set_seed(args.seed)
        scores = {"tagger_f1": trainer.fit_tagger(batches, held), "aligner_f1": trainer.fit_aligner(batches, held)}
    batches = cache.for_labels("facts", train)
    held = cache.for_labels("validation facts", validation) or batches
    set_seed(args.seed)
    scores["accuracy"] = trainer.fit_classifier(batches, held, rate=2e-4 if is_new else 1e-4)
    return scores if len(validation) else {}
