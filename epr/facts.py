"""Facts in their two forms: tensors for the model, and the dicts of a record."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .logic import LABELS, decisiveness, sentence_scores
from .tokens import Pair, pad

SIDES = ("premise", "hypothesis")
# The `fact_focus` of a row that is explained by its deciding fact.
UNASKED = -1


class Facts(NamedTuple):
    """A batch of facts.

    `spans` (batch, facts, 2, 2) holds the character start and end of the premise phrase and of the hypothesis phrase,
    with zeros for a missing phrase. `scores` (batch, facts, 3) follows `LABELS`.
    """

    spans: torch.Tensor
    scores: torch.Tensor

    @classmethod
    def from_dicts(cls, rows: Sequence[Sequence[Mapping[str, Any]]]) -> "Facts":
        def span(phrase: Mapping[str, Any] | None) -> tuple[int, int]:
            return (phrase["start"], phrase["end"]) if phrase else (0, 0)

        spans = [[[span(fact[side]) for side in SIDES] for fact in row] for row in rows]
        scores = [[[float(fact["scores"][label]) for label in LABELS] for fact in row] for row in rows]
        return cls(pad(spans), pad(scores))

    def to_dicts(self, pairs: Sequence[Pair]) -> list[list[dict[str, Any]]]:
        return [
            [_as_dict(pair, *fact) for fact in zip(spans, scores, strict=True) if any(end for _, end in fact[0])]
            for pair, spans, scores in zip(pairs, self.spans.tolist(), self.scores.tolist(), strict=True)
        ]

    def with_rows(self, rows: torch.Tensor, others: "Facts") -> "Facts":
        """These facts, but `others` for `rows`."""
        count = max(self.spans.shape[1], others.spans.shape[1])

        def widened(table: torch.Tensor) -> torch.Tensor:
            return torch.cat([table, table.new_zeros(len(table), count - table.shape[1], *table.shape[2:])], 1)

        return Facts(*(widened(own).index_copy_(0, rows, widened(new)) for own, new in zip(self, others, strict=True)))

    @property
    def sides(self) -> torch.Tensor:
        return self.spans[..., 1] > 0

    def sentence_scores(self) -> torch.Tensor:
        return sentence_scores(self.scores, self.sides)

    def decisiveness(self, label: torch.Tensor) -> torch.Tensor:
        return decisiveness(self.scores, self.sides, label)

    def focus(self, label: torch.Tensor, asked: torch.Tensor) -> torch.Tensor:
        """The (batch,) fact to explain `label` by: the one that was asked for, or else the deciding one."""
        return torch.where(asked != UNASKED, asked, self.decisiveness(label).argmax(-1))


def deciding_fact(record: Mapping[str, Any]) -> int | None:
    """The index in `record["facts"]` of the fact that decides its label, or None if facts did not decide."""
    if record["decided_by"] != "facts":
        return None
    label = torch.tensor([LABELS.index(record["label"])])
    return int(Facts.from_dicts([record["facts"]]).decisiveness(label).argmax())


def _as_dict(pair: Pair, spans: list[list[int]], scores: list[float]) -> dict[str, Any]:
    phrases = {
        side: {"text": text[start:end], "start": start, "end": end} if end else None
        for side, text, (start, end) in zip(SIDES, pair, spans, strict=True)
    }
    return {**phrases, "label": LABELS[scores.index(max(scores))], "scores": dict(zip(LABELS, scores, strict=True))}
