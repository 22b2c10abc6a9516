"""Accuracy, F1 for each label, and calibration error, from 0 to 100."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np

CALIBRATION_BINS = 15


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


def calibration_error(confidences: Sequence[float], hits: Sequence[bool]) -> float:
    """The expected gap between the winning score and accuracy, over bins of equal width."""
    gaps, _ = np.histogram(confidences, CALIBRATION_BINS, (0, 1), weights=np.subtract(confidences, hits))
    return 100 * float(np.abs(gaps).sum()) / len(hits)
