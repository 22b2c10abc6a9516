"""Corpus BLEU-4 for explanations, under the two lower-cased protocols of the e-SNLI literature."""

from typing import Any

import datasets
import evaluate
import sacrebleu

PROTOCOLS: dict[str, dict[str, Any]] = {
    # Words are split at spaces only, so punctuation stays attached.
    "bleu": {"tokenize": "none", "smooth_method": "none"},
    "sacrebleu": {"tokenize": "intl", "smooth_method": "exp"},
}


class ExplanationBleu(evaluate.Metric):
    """`compute(predictions=, references=, protocol="sacrebleu", max_references=None)`, with a list of references a row.

    Rows may have different numbers of references, and blank ones are ignored. Returns `score` and `settings`.
    """

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "references": datasets.List(text)})
        return evaluate.MetricInfo(description=__doc__, citation="", features=features)

    def _compute(
        self,
        predictions: list[str],
        references: list[list[str]],
        protocol: str = "sacrebleu",
        max_references: int | None = None,
    ) -> dict[str, Any]:
        if protocol not in PROTOCOLS:
            raise ValueError(f"protocol must be one of {', '.join(PROTOCOLS)}; found {protocol!r}")
        kept = [[text for text in row if text and text.strip()][:max_references] for row in references]
        if not kept or not all(kept):
            raise ValueError("every prediction needs a reference that is not blank")
        # sacrebleu wants a stream for each position, with None where a row has fewer. It would score "" as a text.
        streams: Any = [[row[i] if i < len(row) else None for row in kept] for i in range(max(map(len, kept)))]
        metric = sacrebleu.BLEU(lowercase=True, force=True, **PROTOCOLS[protocol])
        return {"score": metric.corpus_score(predictions, streams).score, "settings": str(metric.get_signature())}
