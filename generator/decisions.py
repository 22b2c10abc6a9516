"""The three ways in which a model decides a batch's labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..epr.edits import Edits, correct
from ..epr.facts import UNASKED
from .writer import Batch, Explanation, Writer


class Decision(NamedTuple):
    batch: Batch  # with all that the generator needs
    scores: torch.Tensor  # (batch, answers)
    facts: list[list[dict[str, Any]]]
    warnings: list[list[str]]
    problems: list[str | None]
    # The explanations that were written in order to decide, by the index of their label.
    written: list[dict[int, Explanation]] | None = None

    @classmethod
    def without_facts(cls, batch: Batch, scores: torch.Tensor) -> "Decision":
        return cls(batch, scores, [[] for _ in batch.texts], [[] for _ in batch.texts], [None] * len(batch.texts))


def by_facts(model: Any, batch: Batch, edits: Sequence[Edits]) -> Decision:
    """A row whose edits do not fit its facts is decided without them, and has a problem."""
    found = model.find_facts(**batch.inputs)
    problems = list(map(Edits.problem, edits, found.sides.any(-1).sum(1).tolist()))
    edits = [Edits() if problem else edit for edit, problem in zip(edits, problems, strict=True)]
    found = correct(found, edits)
    facts = found.to_dicts(batch.texts)
    focus = found.spans.new_tensor([UNASKED if edit.focus is None else edit.focus for edit in edits])
    inputs = {**batch.inputs, "fact_spans": found.spans, "fact_scores": found.scores, "fact_focus": focus}
    focused = [None if edit.focus is None else row[edit.focus] for edit, row in zip(edits, facts, strict=True)]
    warnings = list(map(Edits.warnings, edits, facts))
    return Decision(Batch(batch.texts, inputs, focused), model.reasoner.label_scores(found), facts, warnings, problems)


def by_ranking(model: Any, batch: Batch) -> Decision:
    return Decision.without_facts(batch, model.rank_answers(**batch.inputs))


def by_explanations(model: Any, write: Writer, batch: Batch) -> Decision:
    candidates = write.candidates(batch)
    texts = [[explanation.text for explanation in row] for row in candidates]
    scores = model.selector(write.processor.epr, batch.texts, texts).softmax(-1)
    # A lone explanation stands for whichever label wins.
    written = [{label: row[label % len(row)] for label in range(scores.shape[1])} for row in candidates]
    return Decision.without_facts(batch, scores)._replace(written=written)
