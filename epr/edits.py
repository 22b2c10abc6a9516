"""What a user can say about a pair's facts: which one to explain by, and which labels to correct."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from .facts import Facts
from .logic import FLOOR, LABELS


class Edits(NamedTuple):
    """Facts are numbered from 0, as in the record."""

    focus: int | None = None
    fact_labels: Mapping[int, str] = {}

    @classmethod
    def checked(cls, focus: Any, fact_labels: Any) -> "Edits":
        if not isinstance(fact_labels := fact_labels or {}, Mapping):
            raise TypeError(f'fact_labels must be a dict such as {{2: "entailment"}}; found {fact_labels!r:.60}')
        edits = cls(focus, {index: str(label).strip().lower() for index, label in fact_labels.items()})
        for index in edits.indices():
            if isinstance(index, bool) or not isinstance(index, Integral) or int(index) < 0:
                raise ValueError(f"a fact is named by its index in the record's facts, from 0; found {index!r:.60}")
        if wrong := sorted(set(edits.fact_labels.values()) - set(LABELS)):
            raise ValueError(f"a fact's label must be one of {', '.join(LABELS)}; found {wrong[0]!r:.60}")
        return edits

    def indices(self) -> list[int]:
        return [*self.fact_labels, *([] if self.focus is None else [self.focus])]

    def problem(self, count: int) -> str | None:
        """Why a pair with `count` facts cannot take these edits."""
        if (last := max(self.indices(), default=0)) >= count:
            return f"there is no fact {last}: this pair's facts are numbered 0 to {count - 1}"
        return None

    def warnings(self, facts: Sequence[Mapping[str, Any]]) -> list[str]:
        return [
            f"fact {index} has only one phrase, and the logic counts contradiction only between two"
            for index, label in self.fact_labels.items()
            if label == "contradiction" and not (facts[index]["premise"] and facts[index]["hypothesis"])
        ]


def correct(facts: Facts, edits: Sequence[Edits]) -> Facts:
    """Make each corrected fact certain of its new label."""
    scores = facts.scores.clone()
    for row, edit in enumerate(edits):
        for index, label in edit.fact_labels.items():
            scores[row, index] = FLOOR
            scores[row, index, LABELS.index(label)] = 1 - 2 * FLOOR
    return facts._replace(scores=scores)
