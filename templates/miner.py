"""Mines the wording that explanations share, once the words of their own pair are masked."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ..data.columns import Columns
from ..data.labels import Labels, is_nli
from ..data.options import ReadOptions
from ..data.sources import records
from ..data.words import flatten, words
from ..epr.logic import LABELS
from .bank import DEFAULT_EMBEDDER, TemplateBank

GAP = "..."
STOP_WORDS = frozenset({"a", "an", "the", "his", "her", "its", "their", "this", "these", "those"})


class TemplateMiner:
    """A batched `datasets.map` preprocessor that adds `templates`, one for each explanation of a row.

    Args:
        size: The bank's size, shared equally among the labels.
        stop_words: Words that no template keeps.
        embedder: The sentence-transformers model that embeds the bank.
        columns: Column names that are not the usual ones, as for `--columns`.

    >>> TemplateMiner().mine("The dog is not necessarily running.", "A dog is outside.", "A dog is running.")
    '... not necessarily ...'
    """

    def __init__(
        self,
        size: int = 300,
        stop_words: Iterable[str] = STOP_WORDS,
        embedder: str = DEFAULT_EMBEDDER,
        columns: str | Mapping[str, Any] | None = None,
    ) -> None:
        self.size, self.stop_words, self.embedder, self.columns = size, sorted(stop_words), embedder, columns
        # `datasets` fingerprints an instance by its attributes, and would not notice a change of code.
        self.code = [Path(file).read_bytes() for file in (__file__, words.__code__.co_filename)]

    def mine(self, explanation: str, *texts: Any) -> str:
        """The template of one explanation, given its row's texts. One with no words is none: ""."""
        overlap = set(words(flatten(texts)))
        masked = [GAP if word in overlap else word for word in words(explanation) if word not in self.stop_words]
        parts = [GAP if is_gap else " ".join(run) for is_gap, run in groupby(masked, lambda word: word == GAP)]
        return "" if parts == [GAP] else " ".join(parts)

    def __call__(self, batch: Mapping[str, list[Any]]) -> dict[str, Any]:
        columns, header = Columns(self.columns), tuple(batch)
        inputs = [name for role in columns.layout(header) for name in columns.find(role, header)]
        if not columns.find("explanation", header):
            raise columns.missing(["explanation"], header)
        if not isinstance(batch[inputs[0]], list):
            raise ValueError("the miner takes batches: rows.map(miner, batched=True)")
        rows = [dict(zip(header, cells, strict=True)) for cells in zip(*(batch[name] for name in header), strict=True)]
        mined = [
            [self.mine(text, *(row[name] for name in inputs)) for text in columns.explanations(row)] for row in rows
        ]
        # From a batch of empty lists, `datasets` could not infer the column's type.
        return {"templates": mined if any(mined) else [np.array([], str) for _ in mined]}

    def build_bank(self, rows: Any, labels: Any = None) -> TemplateBank:
        """Keep each label's commonest templates of mapped `rows`, and embed them. Multiple choice has one pool.

        Args:
            labels: What the label values mean, as for `--labels`.
        """
        columns, names = Columns(self.columns), Labels(labels)
        counts: Counter[tuple[str | None, str]] = Counter()
        for row in records(rows, "train", ReadOptions(), columns):
            if not isinstance(row, dict) or "templates" not in row:
                raise ValueError("the rows have no templates yet: rows = rows.map(miner, batched=True)")
            header = tuple(row)
            label = None
            if not columns.find("choices", header):
                if not columns.find("label", header):
                    raise columns.missing(["label"], header)
                if (label := names.name(row[columns.find("label", header)[0]])) is None:
                    continue
            counts.update((label, template) for template in row["templates"] if template)
            if len(counts) > 200_000:  # Templates this rare cannot reach the bank, and memory stays bounded.
                counts = Counter(dict(counts.most_common(100_000)))
        found = {label for label, _ in counts if label is not None}
        nli = {label: Labels().resolve(label, LABELS) for label in found} if is_nli(found) else {}
        merged: Counter[tuple[str | None, str]] = Counter()
        for (label, template), count in counts.items():
            merged[nli.get(label or "", label), template] += count
        return TemplateBank.from_counts(merged, self.size, self.embedder)
