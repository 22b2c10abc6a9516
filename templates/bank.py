"""The templates that a model's template memory holds."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass
class TemplateBank:
    """Parallel lists, by label and then commonest first. `vectors` is (templates, size), of unit length."""

    texts: list[str]
    labels: list[str | None]
    counts: list[int]
    vectors: torch.Tensor

    @classmethod
    def from_counts(cls, counts: Counter[tuple[str | None, str]], size: int, embedder: str) -> "TemplateBank":
        labels = sorted({label for label, _ in counts}, key=str)
        ranked = sorted(counts, key=lambda key: (-counts[key], key[1]))
        share = max(size // max(len(labels), 1), min(size, 1))
        kept = [key for label in labels for key in [key for key in ranked if key[0] == label][:share]]
        texts = [text for _, text in kept]
        vectors = torch.zeros(0, 0)
        if texts:
            from sentence_transformers import SentenceTransformer

            vectors = torch.from_numpy(SentenceTransformer(embedder).encode(texts, normalize_embeddings=True))
        return cls(texts, [label for label, _ in kept], [counts[key] for key in kept], vectors)

    def __len__(self) -> int:
        return len(self.texts)

    def entries(self) -> list[dict[str, Any]]:
        columns = zip(self.texts, self.labels, self.counts, strict=True)
        return [{"text": text, "label": label, "count": count} for text, label, count in columns]
