"""The one inference path: rows in, records out."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple

import torch
from transformers import Pipeline

from .configuration_memt5 import NLI, TASK_NAME, THESIS
from .data.words import is_copy
from .epr.edits import Edits, correct
from .epr.facts import UNASKED, Facts
from .epr.tokens import MAX_BATCH_TOKENS, batches_by_length
from .generator.consensus import SAMPLES, first_for_label, rank
from .generator.context import Context
from .generator.decoding import decode, is_plain_greedy
from .generator.records import Outcome, build_record

DECODINGS = ("greedy", "consensus")
NO_CONSENSUS = "every candidate only repeated an input or argued for another label, so this is the greedy text"
# Rows are sorted by length within windows of this many batches, so memory does not grow with the input.
_WINDOW = 16
_SEARCH_OPTIONS = {
    "min_new_tokens", "num_beams", "length_penalty", "do_sample", "temperature", "top_k", "top_p",
    "repetition_penalty", "no_repeat_ngram_size",
}  # fmt: skip
_OPTIONS = {"errors", "decoding", "focus", "fact_labels", "max_new_tokens", *_SEARCH_OPTIONS}


class Item(NamedTuple):
    texts: tuple[Any, ...]
    inputs: dict[str, Any]
    edits: Edits


class MemT5Pipeline(Pipeline):
    """Gives the label, the facts that decide it, and an explanation.

    A dict gives one record and a list gives a list. Any other iterable, such as a `Dataset`, gives an iterator.

    Options, for the constructor or a call:
        batch_size: The most rows in a batch (64).
        errors: `"raise"`, or `"record"` to give `{"error": ..., "row": N}` in the place of a bad row.
        decoding: `"greedy"`, or `"consensus"` for the text that 16 repeatable samples agree with most.
        focus: The index of the fact to explain by.
        fact_labels: Corrections such as `{2: "entailment"}`. The label and the explanation follow from them.
            For a list of rows, both this and `focus` can be lists too, with None for a row to leave alone.
        `max_new_tokens`, `num_beams`, `do_sample` and the like are as for `generate`.
    """

    _load_processor = _load_tokenizer = _load_image_processor = _load_video_processor = False
    _load_feature_extractor = False

    def __init__(self, model: Any, processor: Any = None, task: str = TASK_NAME, **kwargs: Any) -> None:
        super().__init__(model.eval(), processor=processor or model.processor, task=task, **kwargs)
        model.use_fastest_attention(self.device)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        if unknown := sorted(set(options) - _OPTIONS):
            raise TypeError(
                f"unknown option {', '.join(unknown)}; the options are batch_size, {', '.join(sorted(_OPTIONS))}"
            )
        options = {name: value for name, value in options.items() if value is not None}
        for name, allowed in {"errors": ("raise", "record"), "decoding": DECODINGS}.items():
            if options.get(name, allowed[0]) not in allowed:
                raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}; found {options[name]!r}")
        if options.get("max_new_tokens", 1) < 1:
            raise ValueError(f"max_new_tokens must be at least 1; found {options['max_new_tokens']}")
        return {}, options, {}

    def __call__(self, inputs: Any = None, *more: Any, batch_size: int | None = None, **options: Any) -> Any:
        if more or isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
            raise TypeError(f"expected one dict or list, found {(inputs, *more)!r:.60}. {self._usage()}")
        options = self._forward_params | self._sanitize_parameters(**options)[1]
        batch_size = next(size for size in (batch_size, self._batch_size, 64) if size is not None)
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1; found {batch_size}")
        if options.get("decoding") == "consensus" and (clash := sorted(options.keys() & _SEARCH_OPTIONS)):
            raise ValueError(f"consensus decoding draws its own samples, and cannot take {', '.join(clash)}")
        single = isinstance(inputs, Mapping)
        count = len(inputs) if isinstance(inputs, list | tuple) else None
        edits = self._edits(options.pop("focus", None), options.pop("fact_labels", None), count)
        rows = enumerate(zip([inputs] if single else inputs, edits, strict=False), 1)
        # A list is one window, so that a bad row is refused before any work is done.
        records = self._stream(rows, count or _WINDOW * batch_size, batch_size, **options)
        return next(records) if single else records if count is None else list(records)

    def _edits(self, focus: Any, fact_labels: Any, rows: int | None) -> Iterable[Edits]:
        config = self.model.config
        if config.task != NLI and (focus is not None or fact_labels):
            raise ValueError("focus and fact_labels need facts, and only a model for NLI has them")
        if focus is not None and (config.memory_form == THESIS or not config.use_factual_memory):
            raise ValueError("focus needs the default factual memory, which this model was trained without")
        if not any(isinstance(value, list) for value in (focus, fact_labels)):
            return repeat(Edits.checked(focus, fact_labels))
        columns = [value if isinstance(value, list) else [value] * (rows or 0) for value in (focus, fact_labels)]
        if any(len(column) != rows for column in columns):
            raise ValueError("as lists, focus and fact_labels need one entry for each of a list of rows")
        return list(map(Edits.checked, *columns))

    def _stream(
        self, rows: Iterator[tuple[int, Any]], window: int, batch_size: int, errors: str = "raise", **decoding: Any
    ) -> Iterator[dict[str, Any]]:
        def failure(number: int, error: Exception, advice: str = "") -> dict[str, Any]:
            if errors == "raise":
                place = f"row {number}: " if max(len(chunk), number) > 1 else ""
                raise type(error)(f"{place}{error}{advice}") from None
            return {"error": str(error), "row": number}

        max_tokens = MAX_BATCH_TOKENS // (4 if decoding.get("decoding") == "consensus" else 1)
        while chunk := list(islice(rows, window)):
            results: dict[int, dict[str, Any]] = {}
            ready = []
            for number, (row, edits) in chunk:
                try:
                    ready.append((number, self.preprocess(row, edits)))
                except (TypeError, ValueError) as error:
                    results[number] = failure(number, error, f". {self._usage()}")
            lengths = [len(item.inputs["input_ids"]) for _, item in ready]
            for indices in batches_by_length(lengths, batch_size, max_tokens):
                numbers, batch = zip(*(ready[index] for index in indices), strict=True)
                with self.device_placement(), torch.no_grad():
                    for number, outcome in zip(numbers, self._without_copies(batch, **decoding), strict=True):
                        is_error = isinstance(outcome, ValueError)
                        results[number] = failure(number, outcome) if is_error else self.postprocess(outcome)
            for number, (row, _) in chunk:
                if isinstance(row, Mapping) and row.get("id") is not None:
                    results[number]["id"] = row["id"]
                yield results[number]

    def _usage(self) -> str:
        values = {role: '["...", "..."]' if role == "choices" else '"..."' for role in self.processor.inputs}
        example = ", ".join(f'"{role}": {value}' for role, value in values.items())
        return f"Call the pipeline as explain({{{example}}}), or with a list of such dicts."

    def preprocess(self, row: Any, edits: Edits) -> Item:
        """Tokenise one row. Only its input columns are read, by their roles or else by their names in training."""
        if not isinstance(row, Mapping):
            raise TypeError(f"expected a dict, found {row!r:.60}")
        trained = self.model.config.columns
        names = [trained[role] if role not in row and trained[role] in row else role for role in self.processor.inputs]
        if missing := [name for name in names if name not in row]:
            raise ValueError(f"there is no {' or '.join(missing)} among the keys {list(row)!r:.100}")
        texts = tuple(row[name] for name in names)
        return Item(texts, self.processor.encode(texts), edits)

    def _without_copies(self, batch: Sequence[Item], decoding: str = "greedy", **generation: Any) -> list[Any]:
        """A greedy text that is just one of the inputs explains nothing, so its row gets the consensus text."""
        outcomes = self._forward(batch, decoding, **generation)
        if decoding == "greedy" and not generation.keys() & _SEARCH_OPTIONS:
            for row, (item, outcome) in enumerate(zip(batch, outcomes, strict=True)):
                if isinstance(outcome, Outcome) and is_copy(
                    self.processor.decode(outcome.ids, *item.texts), item.texts
                ):
                    [outcomes[row]] = self._forward([item], "consensus", **generation)
        return outcomes

    def _forward(self, batch: Sequence[Item], decoding: str = "greedy", **generation: Any) -> list[Any]:
        """An `Outcome` for each row, or the `ValueError` of one whose edits do not fit its facts."""
        model, inputs = self.model, dict(self.processor.pad([item.inputs for item in batch]).to(self.device))
        facts: list[list[dict[str, Any]]] = [[] for _ in batch]
        problems: list[str | None] = [None] * len(batch)
        if model.config.task == NLI:
            found = model.find_facts(**inputs)
            problems = list(map(Edits.problem, (item.edits for item in batch), found.sides.any(-1).sum(1).tolist()))
            batch = [item._replace(edits=Edits()) if bad else item for item, bad in zip(batch, problems, strict=True)]
            found = correct(found, [item.edits for item in batch])
            facts, scores = found.to_dicts([item.texts for item in batch]), model.reasoner.label_scores(found)
            focus = [UNASKED if item.edits.focus is None else item.edits.focus for item in batch]
            inputs.update(fact_spans=found.spans, fact_scores=found.scores, fact_focus=found.spans.new_tensor(focus))
        else:
            scores = model.rank_answers(**inputs)
        context = model.encode(**inputs, nli_class=scores.argmax(-1))
        warnings = [item.edits.warnings(row) for item, row in zip(batch, facts, strict=True)]
        if decoding == "consensus":
            samples = self._write(context, inputs, 1 + SAMPLES, **generation).unflatten(0, (len(batch), -1))
            chosen = self._consensus(batch, facts, inputs, scores, context, samples)
            sequences = samples[range(len(batch)), [index or 0 for index in chosen]]
            warnings = [row + [NO_CONSENSUS] * (index is None) for row, index in zip(warnings, chosen, strict=True)]
        else:
            sequences = self._write(context, inputs, 1, **generation)
        # One parallel pass over the finished texts gives their attention, whichever way they were decoded.
        sequences = sequences[:, : int((sequences != model.config.pad_token_id).sum(1).max())]
        _, _, reads = model.read_memories(context, model._shift_right(sequences), use_cache=False)
        attention = [{name: read.weights[row].cpu() for name, read in reads.items()} for row in range(len(batch))]
        columns = [item.texts for item in batch], scores.tolist(), facts, sequences.tolist(), attention, warnings
        return [ValueError(bad) if bad else Outcome(*row) for bad, *row in zip(problems, *columns, strict=True)]

    def _write(self, context: Context, inputs: dict[str, Any], texts: int, **generation: Any) -> torch.Tensor:
        saved = self.model.generation_config
        limit = generation.pop("max_new_tokens", None) or saved.max_new_tokens or saved.max_length - 1
        if texts == 1 and (generation or not is_plain_greedy(saved)):
            return self.model.generate(**context.as_kwargs(), **generation, max_new_tokens=limit, max_length=None)[
                :, 1:
            ]
        own_words = torch.cat([inputs[name] for name in ("input_ids", "candidate_ids") if name in inputs], 1)
        return decode(self.model, context, own_words, limit, texts)

    def _consensus(
        self,
        batch: Sequence[Item],
        facts: list[list[dict[str, Any]]],
        inputs: dict[str, Any],
        scores: torch.Tensor,
        context: Context,
        samples: torch.Tensor,
    ) -> list[int | None]:
        """The index of each row's best sample, or None if none will do."""
        ranked = []
        for item, found, candidates in zip(batch, facts, samples.tolist(), strict=True):
            texts = [self.processor.decode(ids, *item.texts) for ids in candidates]
            ended = [self.model.config.eos_token_id in ids for ids in candidates]
            ranked.append(rank(texts, ended, item.texts, None if item.edits.focus is None else found[item.edits.focus]))
        if "fact_spans" in inputs:  # The rivals keep the same fact in view, so that only the label differs.
            given = Facts(inputs["fact_spans"], inputs["fact_scores"])
            inputs = inputs | {"fact_focus": given.focus(context.nli_class, inputs["fact_focus"])}
        best = scores.topk(min(3, scores.shape[1]))
        labels = torch.where(best.values > 0, best.indices, best.indices[:, :1])[:, 1:]
        rivals = [self.model.encode(**inputs, nli_class=label) for label in labels.T]
        return first_for_label(self.model, context, rivals, samples, ranked)

    def postprocess(self, outcome: Outcome) -> dict[str, Any]:
        return build_record(outcome, self.model.config, self.processor)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)


__all__ = ["MemT5Pipeline"]
