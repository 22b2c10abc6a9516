"""Writes the explanations of one batch, by whichever decoding was asked for."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..data.words import is_copy
from ..epr.facts import Facts
from .consensus import SAMPLES, first_for_label, rank
from .context import Context
from .decoding import Written, decode
from .drafting import Continuations, decode_one
from .nudge import Nudge

DECODINGS = ("greedy", "consensus")
# Consensus checks a text against this many other answers.
_RIVALS = 2
# The full number would make the one row in a hundred that needs them a tenth of all the work.
_SAMPLES_FOR_COPY = 6
NO_CONSENSUS = "every candidate only repeated an input or argued for another label, so this is the greedy text"


class Batch(NamedTuple):
    texts: Sequence[tuple[Any, ...]]
    inputs: Mapping[str, torch.Tensor]  # for `encode`
    focused: Sequence[Mapping[str, Any] | None]  # the fact that each row was asked to speak of

    def take(self, rows: list[int]) -> "Batch":
        inputs = {name: value[rows] for name, value in self.inputs.items()}
        return Batch([self.texts[row] for row in rows], inputs, [self.focused[row] for row in rows])


class Explanation(NamedTuple):
    text: str
    ids: list[int]  # without the end
    attention: Mapping[str, torch.Tensor]  # (steps, slots) for each memory that the model has
    warnings: list[str]


class Writer(NamedTuple):
    """`search` has the options for `generate`, which runs on `exact`; it is None if `decode` can do the work."""

    model: Any
    exact: Any
    processor: Any
    wording: Continuations  # of the model's templates
    limit: int
    decoding: str
    focus_bonus: float
    search: Mapping[str, Any] | None

    def ranked(self, batch: Batch, scores: torch.Tensor, places: int) -> list[dict[int, Explanation]]:
        """Explain the first `places` of each row's answers, by their (batch, answers) `scores`."""
        found: list[dict[int, Explanation]] = [{} for _ in batch.texts]
        order = scores.argsort(dim=1, descending=True, stable=True)
        counts = order.new_tensor([len(self.processor.candidates(texts)) for texts in batch.texts])
        for place in range(places):
            rows = (counts > place).nonzero()[:, 0].tolist()
            others = order.new_tensor([other for other in range(order.shape[1]) if other != place][:_RIVALS])
            labels = order[rows, place]
            # Where a row has too few answers, its own stands in for a rival.
            rivals = torch.where(others < counts[rows, None], order[rows][:, others], labels[:, None])
            for row, label, text in zip(rows, labels.tolist(), self(batch.take(rows), labels, rivals), strict=True):
                found[row][label] = text
        return found

    def candidates(self, batch: Batch) -> list[list[Explanation]]:
        """For each row, an explanation for each label, or just one if the generator is not told the label."""
        config = self.model.config
        even = torch.ones(len(batch.texts), len(config.answers), device=self.model.device)
        return [list(row.values()) for row in self.ranked(batch, even, even.shape[1] if config.reads_label else 1)]

    def __call__(self, batch: Batch, labels: torch.Tensor, rivals: torch.Tensor) -> list[Explanation]:
        """Explain each row's one of `labels`, and none of its (batch, others) `rivals`."""
        context = self.model.encode(**batch.inputs, nli_class=labels)
        if self.decoding == "consensus":
            return self._consensus(batch, context, rivals, 1 + SAMPLES)
        if self.search is not None:
            return self._explanations(batch, self._searched(context, **self.search))
        found = self._explanations(batch, self._decode(batch, context, 1))
        # A text that is just one of the inputs explains nothing.
        if copies := [row for row, texts in enumerate(batch.texts) if is_copy(found[row].text, texts)]:
            better = self._consensus(batch.take(copies), context.take(copies), rivals[copies], 1 + _SAMPLES_FOR_COPY)
            for row, explanation in zip(copies, better, strict=True):
                found[row] = explanation
        return found

    def _decode(self, batch: Batch, context: Context, texts: int) -> Written:
        own_ids = torch.cat([batch.inputs[name] for name in ("input_ids", "candidate_ids") if name in batch.inputs], 1)
        nudge = None
        if self.focus_bonus:
            nudge = Nudge.of(self.focus_bonus, self.processor, batch.texts, batch.inputs, context.nli_class)
        if len(own_ids) * texts == 1:
            return decode_one(self.model, context, own_ids, self.limit, self.wording, nudge)
        return decode(self.model, context, own_ids, self.limit, texts, nudge)

    def _searched(self, context: Context, **search: Any) -> Written:
        ids = self.exact.generate(**context.as_kwargs(), **search, max_new_tokens=self.limit, max_length=None)
        return Written(ids[:, 1:], self.model.read_memories(context, ids[:, :-1], use_cache=False)[2])

    def _consensus(self, batch: Batch, context: Context, rivals: torch.Tensor, count: int) -> list[Explanation]:
        written, inputs = self._decode(batch, context, count), dict(batch.inputs)
        samples = written.ids.unflatten(0, (len(batch.texts), -1))
        ranked = []
        for texts, focused, candidates in zip(batch.texts, batch.focused, samples.tolist(), strict=True):
            ended = [self.model.config.eos_token_id in ids for ids in candidates]
            ranked.append(rank([self.processor.decode(ids, *texts) for ids in candidates], ended, texts, focused))
        if "fact_spans" in inputs:  # The rivals keep the same fact in view, so that only the label differs.
            facts = Facts(inputs["fact_spans"], inputs["fact_scores"])
            inputs["fact_focus"] = facts.focus(context.nli_class, inputs["fact_focus"])
        others = [self.model.encode(**inputs, nli_class=labels) for labels in rivals.T]
        chosen = first_for_label(self.model, context, others, samples, ranked)
        rows = [row * count + (index or 0) for row, index in enumerate(chosen)]
        best = Written(written.ids[rows], {name: weights[rows] for name, weights in written.attention.items()})
        return [
            it._replace(warnings=[NO_CONSENSUS] * (index is None) + it.warnings)
            for it, index in zip(self._explanations(batch, best), chosen, strict=True)
        ]

    def _explanations(self, batch: Batch, written: Written) -> list[Explanation]:
        end, attention = self.model.config.eos_token_id, {k: v.cpu() for k, v in written.attention.items()}
        found = []
        for row, (texts, ids) in enumerate(zip(batch.texts, written.ids.tolist(), strict=True)):
            length = ids.index(end) if end in ids else len(ids)
            read = {name: weights[row, : max(length, 1)] for name, weights in attention.items()}
            cut_off = [] if end in ids else [f"the explanation was cut off at the limit of {length} tokens"]
            found.append(Explanation(self.processor.decode(ids[:length], *texts), ids[:length], read, cut_off))
        return found
