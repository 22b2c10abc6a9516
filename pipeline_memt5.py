"""The one inference path: rows in, records out."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple

from transformers import Pipeline

from .configuration_memt5 import TASK_NAME, THESIS
from .engine.twin import FLOAT32, Engine
from .engine.workers import Workers
from .epr.edits import Edits
from .epr.tokens import MAX_BATCH_TOKENS
from .generator.decisions import by_explanations, by_facts, by_ranking
from .generator.decoding import is_plain_greedy
from .generator.drafting import continuations
from .generator.records import Outcome, build_record
from .generator.writer import DECODINGS, Batch, Writer

_BATCH_SIZE = 64
# Rows are sorted by length within windows of this many batches, so memory does not grow with the input.
_WINDOW = 16
_SEARCH_OPTIONS = {
    "min_new_tokens", "num_beams", "length_penalty", "do_sample", "temperature", "top_k", "top_p",
    "repetition_penalty", "no_repeat_ngram_size",
}  # fmt: skip
_OPTIONS = {
    "errors",
    "decoding",
    "focus",
    "focus_bonus",
    "fact_labels",
    "contrast",
    "labels_only",
    "max_new_tokens",
    *_SEARCH_OPTIONS,
}


class Item(NamedTuple):
    texts: tuple[Any, ...]
    inputs: dict[str, Any]
    edits: Edits


class MemT5Pipeline(Pipeline):
    """Gives the label, the facts that decide it, and an explanation.

    A dict gives one record and a list gives a list. Any other iterable, such as a `Dataset`, gives an iterator.

    Args:
        precision: `"int8"`, `"bfloat16"` or `"float32"`. By default, the `dtype` that the model was loaded with
            if one was named, and otherwise the fastest on the device.

    Options, for the constructor or a call:
        batch_size: The most rows in a batch (64).
        errors: `"raise"`, or `"record"` to give `{"error": ..., "row": N}` in the place of a bad row.
        decoding: `"greedy"`, or `"consensus"` for the text that 16 repeatable samples agree with most.
        labels_only: Give the label and the facts, and skip the explanation.
        contrast: Add `alternatives`, with the explanation for each other label.
        focus: The index of the fact to explain by.
        focus_bonus: Added to the logit of the deciding word, so that the text names it more often. Try 3.
        fact_labels: Corrections such as `{2: "entailment"}`. The label and the explanation follow from them.
            For a list of rows, both this and `focus` can be lists too, with None for a row to leave alone.
        `max_new_tokens`, `num_beams`, `do_sample` and the like are as for `generate`.
    """

    _load_processor = _load_tokenizer = _load_image_processor = _load_video_processor = False
    _load_feature_extractor = False

    def __init__(
        self, model: Any, processor: Any = None, task: str = TASK_NAME, precision: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(model.eval(), processor=processor or model.processor, task=task, **kwargs)
        model.use_fastest_attention(self.device)
        self.engine = Engine(model, precision or (None if kwargs.get("dtype") in (None, "auto") else FLOAT32))
        templates = sorted(model.config.templates, key=lambda template: -template["count"])
        self._wording = continuations(
            self.processor.plain_ids(part) for it in templates for part in it["text"].split("...")
        )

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
        batch_size = next(size for size in (batch_size, self._batch_size, _BATCH_SIZE) if size is not None)
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1; found {batch_size}")
        self._refuse_clashes(options)
        single = isinstance(inputs, Mapping)
        count = len(inputs) if isinstance(inputs, list | tuple) else None
        edits = self._edits(options.pop("focus", None), options.pop("fact_labels", None), count)
        rows = enumerate(zip([inputs] if single else inputs, edits, strict=False), 1)
        # A list is one window, so that a bad row is refused before any work is done.
        records = self._stream(rows, count or _WINDOW * batch_size, batch_size, **options)
        return next(records) if single else records if count is None else list(records)

    def _refuse_clashes(self, options: Mapping[str, Any]) -> None:
        if options.get("decoding") == "consensus" and (clash := sorted(options.keys() & _SEARCH_OPTIONS)):
            raise ValueError(f"consensus decoding draws its own samples, and cannot take {', '.join(clash)}")
        if options.get("labels_only") and (options.get("contrast") or "focus" in options):
            raise ValueError("labels_only writes no explanation, so it cannot take focus or contrast")
        if options.get("contrast") and not self.model.config.reads_label:
            raise ValueError("contrast needs a generator that is told the label, and this one is not")
        if options.get("focus_bonus") and (
            self.model.reasoner is None or self._searches(options.keys() & _SEARCH_OPTIONS)
        ):
            raise ValueError("focus_bonus needs a model that finds facts, and greedy or consensus decoding")

    def _edits(self, focus: Any, fact_labels: Any, rows: int | None) -> Iterable[Edits]:
        config = self.model.config
        if config.reasoner is None and (focus is not None or fact_labels):
            raise ValueError("focus and fact_labels need facts, and this model finds none")
        if focus is not None and (config.memory_form == THESIS or not config.use_factual_memory):
            raise ValueError("focus needs the default factual memory, which this model was trained without")
        if not any(isinstance(value, list) for value in (focus, fact_labels)):
            return repeat(Edits.checked(focus, fact_labels))
        columns = [value if isinstance(value, list) else [value] * (rows or 0) for value in (focus, fact_labels)]
        if any(len(column) != rows for column in columns):
            raise ValueError("as lists, focus and fact_labels need one entry for each of a list of rows")
        return list(map(Edits.checked, *columns))

    def _stream(
        self, rows: Iterator[tuple[int, Any]], window: int, batch_size: int, errors: str = "raise", **options: Any
    ) -> Iterator[dict[str, Any]]:
        def failure(number: int, error: Exception, advice: str = "") -> dict[str, Any]:
            if errors == "raise":
                place = f"row {number}: " if max(len(chunk), number) > 1 else ""
                raise type(error)(f"{place}{error}{advice}") from None
            return {"error": str(error), "row": number}

        def finish(indices: list[int]) -> list[Any]:
            outcomes = self._forward([ready[index][1] for index in indices], **options)
            return [
                it if isinstance(it, ValueError) else self.postprocess(it, options.get("contrast", False))
                for it in outcomes
            ]

        max_tokens = MAX_BATCH_TOKENS // (8 if options.get("decoding") == "consensus" else 1)
        # `generate` does its work in torch, and draws samples from one random state, so its batches take turns.
        workers = Workers.one() if self._searches(options.keys() & _SEARCH_OPTIONS) else self.engine.workers
        while chunk := list(islice(rows, window)):
            results: dict[int, dict[str, Any]] = {}
            ready = []
            for number, (row, edits) in chunk:
                try:
                    ready.append((number, self.preprocess(row, edits)))
                except (TypeError, ValueError) as error:
                    results[number] = failure(number, error, f". {self._usage()}")
            lengths = [len(item.inputs["input_ids"]) for _, item in ready]
            found = workers.map_rows(finish, lengths, batch_size, max_tokens)
            for (number, _), record in zip(ready, found, strict=True):
                results[number] = failure(number, record) if isinstance(record, ValueError) else record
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

    def _forward(
        self, items: Sequence[Item], labels_only: bool = False, contrast: bool = False, **decoding: Any
    ) -> Any:
        """An `Outcome` for each row, or the `ValueError` of one whose edits do not fit its facts."""
        with self.device_placement(), self.engine.running() as model:
            write, batch = self.writer(model, **decoding), self._batch(items)
            if model.selector is not None:
                decision = by_explanations(model, write, batch)
            elif model.reasoner is not None:
                decision = by_facts(model, batch, [item.edits for item in items])
            else:
                decision = by_ranking(model, batch)
            places = 0 if labels_only else decision.scores.shape[1] if contrast else 1
            written = (
                decision.written
                if places and decision.written
                else write.ranked(decision.batch, decision.scores, places)
            )
        columns = batch.texts, decision.scores.tolist(), decision.facts, decision.warnings, written
        return [
            ValueError(bad) if bad else Outcome(*row) for bad, *row in zip(decision.problems, *columns, strict=True)
        ]

    def candidates(self, rows: Sequence[Any]) -> list[list[str]]:
        """For each row, the explanations that an explain-first system's selector would read."""
        items = [self.preprocess(row, Edits()) for row in rows]

        def finish(indices: list[int]) -> list[list[str]]:
            with self.device_placement(), self.engine.running() as model:
                found = self.writer(model).candidates(self._batch([items[index] for index in indices]))
            return [[explanation.text for explanation in row] for row in found]

        return self.engine.workers.map_rows(finish, [len(item.inputs["input_ids"]) for item in items], _BATCH_SIZE)

    def _batch(self, items: Sequence[Item]) -> Batch:
        inputs = self.processor.pad([item.inputs for item in items]).to(self.device)
        return Batch([item.texts for item in items], dict(inputs), [None] * len(items))

    def writer(
        self,
        model: Any,
        decoding: str = "greedy",
        max_new_tokens: int | None = None,
        focus_bonus: float = 0,
        **search: Any,
    ) -> Writer:
        saved = self.model.generation_config
        limit = max_new_tokens or saved.max_new_tokens or saved.max_length - 1
        return Writer(
            model,
            self.model,
            self.processor,
            self._wording,
            limit,
            decoding,
            focus_bonus,
            search if self._searches(search) else None,
        )

    def _searches(self, search: Collection[str]) -> bool:
        return bool(search) or not is_plain_greedy(self.model.generation_config)

    def postprocess(self, outcome: Outcome, contrast: bool = False) -> dict[str, Any]:
        return build_record(outcome, self.model.config, self.processor, contrast)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)


__all__ = ["MemT5Pipeline"]
