"""Runs a model over labelled rows and scores what it returns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tqdm.auto import tqdm

from ..auto import pipeline
from ..data.options import ReadOptions
from ..data.pairs import was_seen
from ..data.reader import Reader, Row
from ..data.results import explain_rows
from ..pipeline_memt5 import MemT5Pipeline
from .bleu import ExplanationBleu
from .label_scores import CALIBRATION_BINS, LabelScores, calibration_error
from .phrase_f import FIELDS, PhraseF, as_fields

Metrics = dict[str, dict[str, Any]]


def evaluate(data: Any, model: Any = None, **options: Any) -> dict[str, Any]:
    """Score a model from raw text: no gold label or explanation reaches it.

    Args:
        data: A file, a Hub id, `"esnli"`, a `Dataset` or a list of dicts.
        model: A pipeline, or whatever `memt5.pipeline` takes.
        options: Any of `ReadOptions`.

    Returns:
        `data`, `rows` (how many were scored), `left_out` (counts by reason), and `metrics`, where each has a `score`
        from 0 to 100 and its `settings`.
    """
    explain = model if isinstance(model, MemT5Pipeline) else pipeline(model)
    config = explain.model.config
    reader = Reader(data, ReadOptions(**options), "test", tuple(explain.processor.inputs), config)
    left_out: Counter[str] = Counter()
    rows = list(_scorable(reader, explain, left_out))
    if not rows:
        raise ValueError(
            f"{reader.name} has no row to score: {', '.join(f'{n:,} {why}' for why, n in left_out.items())}"
        )
    stream = explain_rows(explain, rows, labels_only=not any(row.explanations for row in rows))
    records = list(tqdm(stream, desc="Evaluating", total=len(rows), unit="row", disable=None))
    metrics = {
        **label_metrics([record["label"] for record in records], [row.label for row in rows], config.answers),
        "calibration_error": _calibration(records, rows),
        **_phrase_metrics(records, rows),
        **explanation_metrics(
            [record.get("explanation", "") for record in records], [row.explanations for row in rows]
        ),
    }
    return {"data": reader.name, "rows": len(rows), "left_out": dict(left_out), "metrics": metrics}


def _scorable(reader: Reader, explain: MemT5Pipeline, left_out: Counter[str]) -> Iterator[Row]:
    """Yield the rows that can be scored fairly, each with its gold answer as `label`, and count the others."""
    seen_pairs = explain.model.seen_pairs.cpu()
    for row in reader:
        if row.problem(explain.processor):
            left_out["unreadable, blank or too long"] += 1
        elif (label := reader.gold(row, explain.model.config.answers)) is None:
            left_out["with no gold label"] += 1
        elif was_seen(row.texts, seen_pairs):
            left_out["seen in training"] += 1
        else:
            row.label = label
            with reader.blame(row):
                _check_annotations(row.annotations)
            yield row


def _check_annotations(annotations: Any) -> None:
    def is_whole(person: Any) -> bool:
        return isinstance(person, Mapping) and all(isinstance(person.get(field), list) for field in FIELDS)

    if annotations and not (isinstance(annotations, list) and all(map(is_whole, annotations))):
        raise ValueError(f"annotations must hold, for each annotator, lists of phrases under {', '.join(FIELDS)}")


def label_metrics(predictions: Sequence[str], gold: Sequence[str], answers: Sequence[str]) -> Metrics:
    scores = LabelScores(keep_in_memory=True).compute(predictions=predictions, references=gold)
    metrics = {"accuracy": {"score": scores["accuracy"], "settings": f"rows:{len(gold)}"}}
    for label in answers:
        if label in scores["f1"]:
            metrics[f"f1_{label}"] = {"score": scores["f1"][label], "settings": f"gold rows:{gold.count(label)}"}
    return metrics


def _calibration(records: Sequence[Mapping[str, Any]], rows: Sequence[Row]) -> dict[str, Any]:
    hits = [record["label"] == row.label for record, row in zip(records, rows, strict=True)]
    score = calibration_error([min(max(record["scores"].values()), 1) for record in records], hits)
    return {"score": score, "settings": f"rows:{len(rows)}|bins:{CALIBRATION_BINS}|lower is better"}


def explanation_metrics(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> Metrics:
    """Both protocols on the first 2 and the first 3 references, or on as many as there are, for rows that have any."""
    texts = [text for text, row in zip(predictions, references, strict=True) if row]
    references = [row for row in references if row]
    most = max(map(len, references), default=0)
    metrics = {}
    for protocol in ("bleu", "sacrebleu"):
        for count in sorted({min(most, 2), min(most, 3), most} - {0}):
            result = ExplanationBleu(keep_in_memory=True).compute(
                predictions=texts, references=references, protocol=protocol, max_references=count
            )
            metrics[f"{protocol}_{count}"] = result | {"settings": f"rows:{len(texts)}|{result['settings']}"}
    return metrics


def _phrase_metrics(records: Sequence[Mapping[str, Any]], rows: Sequence[Row]) -> Metrics:
    annotated = [
        (record, row) for record, row in zip(records, rows, strict=True) if row.annotations and record["facts"]
    ]
    if not annotated:
        return {}
    result = PhraseF(keep_in_memory=True).compute(
        predictions=[as_fields(record["facts"]) for record, _ in annotated],
        references=[[{field: person[field] for field in FIELDS} for person in row.annotations] for _, row in annotated],
        premises=[row.texts[0] for _, row in annotated],
        hypotheses=[row.texts[1] for _, row in annotated],
    )
    return {"phrase_f": result | {"settings": f"rows:{len(annotated)}|{result['settings']}"}}
