"""Phrase F (Wu et al. 2023): word-level agreement between a system's phrase labels and people's."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import datasets
import evaluate

# The class (Entailment, Contradiction, Neutral, Unaligned), and then the side (Premise, Hypothesis).
FIELDS = ("EP", "EH", "CP", "CH", "NP", "NH", "UP", "UH")
_SCORES = {"E": ("EP", "EH"), "C": ("CP", "CH"), "N": ("NP", "NH"), "UP": ("UP",), "UH": ("UH",)}

Phrases = Mapping[str, Sequence[str]]


class PhraseF(evaluate.Metric):
    """`compute(predictions=, references=, premises=, hypotheses=)`.

    A prediction maps each of `FIELDS` to a list of phrases, and a row's references are one such for each annotator.
    Returns the five F-scores as `parts`, each averaged over annotators, and their geometric mean as `score`.
    """

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        phrases = {field: datasets.List(text) for field in FIELDS}
        features = {"predictions": phrases, "references": datasets.List(phrases), "premises": text, "hypotheses": text}
        return evaluate.MetricInfo(description=__doc__, citation="", features=datasets.Features(features))

    def _compute(
        self, predictions: list[Phrases], references: list[list[Phrases]], premises: list[str], hypotheses: list[str]
    ) -> dict[str, Any]:
        rows = list(zip(predictions, references, premises, hypotheses, strict=True))
        by_annotator = [
            _f_scores([(found, people[k], {"P": p, "H": h}) for found, people, p, h in rows if k < len(people)])
            for k in range(max(map(len, references)))
        ]
        parts = {name: statistics.mean(scores[name] for scores in by_annotator) for name in _SCORES}
        settings = "geometric mean of E, C, N, UP, UH|released routine of Wu et al. 2023"
        return {"score": _geometric_mean(list(parts.values())), "parts": parts, "settings": settings}


def as_fields(facts: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """A record's facts as a prediction. An unaligned phrase counts as unaligned, whatever its label."""
    fields: dict[str, list[str]] = {field: [] for field in FIELDS}
    for fact in facts:
        kind = fact["label"][0].upper() if fact["premise"] and fact["hypothesis"] else "U"
        for side in ("premise", "hypothesis"):
            if fact[side]:
                fields[kind + side[0].upper()].append(fact[side]["text"])
    return fields


def _f_scores(rows: list[tuple[Phrases, Phrases, dict[str, str]]]) -> dict[str, float]:
    precision, recall = {}, {}
    for field in FIELDS:
        sets = [[_positions(phrases[field], texts[field[1]]) for phrases in both] for *both, texts in rows]
        hits = sum(len(found & gold) for found, gold in sets)
        precision[field] = hits / max(sum(len(found) for found, _ in sets), 1)
        recall[field] = hits / max(sum(len(gold) for _, gold in sets), 1)
    return {
        name: 100 * statistics.harmonic_mean([_geometric_mean([by[f] for f in fields]) for by in (precision, recall)])
        for name, fields in _SCORES.items()
    }


def _positions(phrases: Sequence[str], sentence: str) -> set[int]:
    """The indices of the sentence's words that lie in any occurrence of any of the phrases."""
    words = _words(sentence)
    return {
        start + offset
        for phrase in map(_words, phrases)
        for start in range(len(words))
        if words[start : start + len(phrase)] == phrase
        for offset in range(len(phrase))
    }


def _words(text: str) -> list[str]:
    return re.findall(r"\b\S+\b", text.lower())


def _geometric_mean(values: list[float]) -> float:
    return float(math.prod(values) ** (1 / len(values)))
