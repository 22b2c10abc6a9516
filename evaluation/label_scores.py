"""Accuracy, and F1 for each label, from 0 to 100."""

from collections import Counter
from typing import Any

import datasets
import evaluate


class LabelScores(evaluate.Metric):
    """`compute(predictions=, references=)` on label names. Returns `accuracy`, and `f1` by label."""

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({name: datasets.Value("string") for name in ("predictions", "references")})
        return evaluate.MetricInfo(description=__doc__, citation="", features=features)

    def _compute(self, predictions: list[str], references: list[str]) -> dict[str, Any]:
        hits = Counter(found for found, gold in zip(predictions, references, strict=True) if found == gold)
        mentions = Counter([*predictions, *references])
        return {
            "accuracy": 100 * hits.total() / len(references),
            "f1": {label: 200 * hits[label] / count for label, count in mentions.items()},
        }
