"""Paired bootstrap intervals for the difference between two systems on the same rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from sacrebleu import BLEU

from .bleu import PROTOCOLS

RESAMPLES = 1000


class Comparison(NamedTuple):
    """Two scores, and the 95% interval of the first less the second."""

    score: float
    baseline: float
    low: float
    high: float

    def __str__(self) -> str:
        difference = f"{self.score - self.baseline:+.2f} (95%: {self.low:+.2f} to {self.high:+.2f})"
        return f"{self.score:.2f} against {self.baseline:.2f}, {difference}"


def compare_hits(hits: Sequence[bool], baseline: Sequence[bool]) -> Comparison:
    return _compare(np.array(hits), np.array(baseline), lambda rows: 100 * float(rows.mean()))


def compare_sacrebleu(texts: Sequence[str], baseline: Sequence[str], references: Sequence[Sequence[str]]) -> Comparison:
    metric = BLEU(lowercase=True, effective_order=True, **PROTOCOLS["sacrebleu"])

    def statistics(system: Sequence[str]) -> np.ndarray:
        scores = [metric.sentence_score(text, row) for text, row in zip(system, references, strict=True)]
        return np.array([[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in scores])

    def corpus_score(rows: np.ndarray) -> float:
        length, reference_length, *grams = rows.sum(0).tolist()
        return metric.compute_bleu(grams[:4], grams[4:], length, reference_length, metric.smooth_method).score

    return _compare(statistics(texts), statistics(baseline), corpus_score)


def _compare(ours: np.ndarray, theirs: np.ndarray, score: Callable[[np.ndarray], float]) -> Comparison:
    random = np.random.default_rng(0)
    samples = (random.integers(len(ours), size=len(ours)) for _ in range(RESAMPLES))
    low, high = np.percentile([score(ours[rows]) - score(theirs[rows]) for rows in samples], [2.5, 97.5])
    return Comparison(score(ours), score(theirs), float(low), float(high))
