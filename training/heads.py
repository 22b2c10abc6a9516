"""The reasoner's stage of a run: which rows and teachers train which head."""

from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import set_seed

from ..data.columns import Columns
from ..data.options import ReadOptions
from ..data.sources import records
from ..epr.features import FeatureCache, PhraseLabels
from ..epr.rules import PhraseRules
from ..epr.training import ALIGNMENT_FLOOR, HeadTrainer
from .start import Start

RULE_ROWS = 4096


def train_reasoner(start: Start, splits: dict[str, Dataset], folder: Path, args: Any) -> dict[str, float]:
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
    labels = _read_phrase_labels(settings.phrase_labels)
    labelled, plain = _by_labels(splits["train"], labels)
    if labels and not len(labelled):
        raise ValueError(f"{settings.phrase_labels} has phrase labels for none of the training rows")
    plain, validation, scores = plain.take(min(len(plain), settings.reasoner_rows)), splits["validation"], {}

    def fit_phrase_heads(batches: list[Path], held: list[Path]) -> None:
        set_seed(args.seed)
        scores["tagger_f1"] = trainer.fit_tagger(batches, held or batches)
        if reasoner.aligner is not None:
            scores["aligner_f1"] = trainer.fit_aligner(batches, held or batches)

    if is_new and len(plain):
        from sentence_transformers import SentenceTransformer

        rules = PhraseRules()
        embedder = SentenceTransformer(settings.embedder, device=str(args.device)) if reasoner.aligner else None
        fit_phrase_heads(
            cache.for_rules("phrases", plain.take(min(len(plain), RULE_ROWS)), rules, embedder),
            cache.for_rules("validation phrases", validation, rules, embedder),
        )
    if labels:
        reasoner.settings |= {"alignment_floor": ALIGNMENT_FLOOR} if reasoner.aligner else {}
        fit_phrase_heads(
            cache.for_labelled_phrases("labelled phrases", labelled, labels),
            cache.for_labelled_phrases("labelled validation phrases", _by_labels(validation, labels)[0], labels),
        )
    # Rows with phrase labels are few, so each epoch has them twice.
    batches = 2 * cache.for_labels("labelled facts", labelled, is_new, labels) if labels else []
    batches += cache.for_labels("facts", plain, is_new, labels)
    held = cache.for_labels("validation facts", validation, is_new, labels)
    set_seed(args.seed)
    scores["accuracy"] = trainer.fit_classifier(batches, held or batches, rate=4e-4 if is_new else 1e-4)
    trainer.calibrate(held)
    return scores if len(validation) else {}


def _read_phrase_labels(file: str | None) -> PhraseLabels:
    lines: list[Any] = list(records(file, "train", ReadOptions(), Columns(None))) if file else []
    if not all(isinstance(line, dict) and isinstance(line.get("pair"), int) and line.get("facts") for line in lines):
        raise ValueError(f"each line of {file} must be JSON with `pair`, a whole number, and `facts`")
    return {line["pair"]: line["facts"] for line in lines}


def _by_labels(rows: Dataset, labels: PhraseLabels) -> tuple[Dataset, Dataset]:
    """The rows that have phrase labels, and the others."""
    has = np.isin(np.asarray(rows.data.column("pair")), list(labels))
    return rows.select(np.flatnonzero(has), keep_in_memory=True), rows.select(np.flatnonzero(~has), keep_in_memory=True)
