"""The one inference path: rows in, records out."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from transformers import Pipeline

from .configuration_memt5 import NLI, TASK_NAME
from .epr.facts import Facts
from .epr.tokens import batches_by_length
from .generator.greedy import shrinking_greedy
from .view.record import Record

_TEMPLATES_SHOWN = 3
# Rows are sorted by length within windows of this many batches, so memory does not grow with the input.
_WINDOW = 16
_GENERATION_OPTIONS = {
    "max_new_tokens", "min_new_tokens", "num_beams", "length_penalty", "do_sample", "temperature", "top_k", "top_p",
    "repetition_penalty", "no_repeat_ngram_size",
}  # fmt: skip


class MemT5Pipeline(Pipeline):
    """Gives the label, the facts that decide it, and an explanation.

    A dict gives one record and a list gives a list. Any other iterable, such as a `Dataset`, gives an iterator.

    Options, for the constructor or a call:
        batch_size: The most rows in a batch (64).
        errors: `"raise"`, or `"record"` to give `{"error": ..., "row": N}` in the place of a bad row.
        `max_new_tokens`, `num_beams`, `do_sample` and the like go to `generate`.
    """

    _load_processor = _load_tokenizer = _load_image_processor = _load_video_processor = False
    _load_feature_extractor = False

    def __init__(self, model: Any, processor: Any = None, task: str = TASK_NAME, **kwargs: Any) -> None:
        super().__init__(model.eval(), processor=processor or model.processor, task=task, **kwargs)

    def _sanitize_parameters(self, errors: str | None = None, **generation: Any) -> tuple[dict[str, Any], ...]:
        if unknown := sorted(set(generation) - _GENERATION_OPTIONS):
            allowed = ", ".join(["batch_size", "errors", *sorted(_GENERATION_OPTIONS)])
            raise TypeError(f"unknown option {', '.join(unknown)}; the options are {allowed}")
        if errors not in (None, "raise", "record"):
            raise ValueError(f'errors must be "raise" or "record"; found {errors!r}')
        return {"errors": errors} if errors else {}, generation, {}

    def __call__(self, inputs: Any = None, *more: Any, batch_size: int | None = None, **options: Any) -> Any:
        if more or isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
            raise TypeError(f"expected one dict or list, found {(inputs, *more)!r:.60}. {self._usage()}")
        reading, generation, _ = self._sanitize_parameters(**options)
        batch_size = next(size for size in (batch_size, self._batch_size, 64) if size is not None)
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1; found {batch_size}")
        keep_going = (self._preprocess_params | reading).get("errors") == "record"
        single = isinstance(inputs, Mapping)
        # A list is one window, so that a bad row is refused before any work is done.
        window = len(inputs) if isinstance(inputs, list | tuple) else _WINDOW * batch_size
        rows = enumerate([inputs] if single else inputs, 1)
        records = self._stream(rows, window, batch_size, keep_going, self._forward_params | generation)
        return next(records) if single else list(records) if isinstance(inputs, list | tuple) else records

    def _stream(
        self,
        rows: Iterator[tuple[int, Any]],
        window: int,
        batch_size: int,
        keep_going: bool,
        generation: dict[str, Any],
    ) -> Iterator[dict[str, Any]]:
        while chunk := list(islice(rows, window)):
            results: dict[int, dict[str, Any]] = {}
            ready = []
            for number, row in chunk:
                try:
                    ready.append((number, self.preprocess(row)))
                except (TypeError, ValueError) as error:
                    if not keep_going:
                        place = f"row {number}: " if max(len(chunk), number) > 1 else ""
                        raise type(error)(f"{place}{error}. {self._usage()}") from None
                    results[number] = {"error": str(error), "row": number}
            for indices in batches_by_length([len(item["inputs"]["input_ids"]) for _, item in ready], batch_size):
                numbers, batch = zip(*(ready[index] for index in indices), strict=True)
                with self.device_placement(), torch.no_grad():
                    results.update(zip(numbers, self.postprocess(self._forward(batch, **generation)), strict=True))
            for number, row in chunk:
                if isinstance(row, Mapping) and row.get("id") is not None:
                    results[number]["id"] = row["id"]
                yield results[number]

    def _usage(self) -> str:
        values = {role: '["...", "..."]' if role == "choices" else '"..."' for role in self.processor.inputs}
        example = ", ".join(f'"{role}": {value}' for role, value in values.items())
        return f"Call the pipeline as explain({{{example}}}), or with a list of such dicts."

    def preprocess(self, row: Any) -> dict[str, Any]:
        """Tokenise one row. Only its input columns are read, by their roles or else by their names in training."""
        if not isinstance(row, Mapping):
            raise TypeError(f"expected a dict, found {row!r:.60}")
        trained = self.model.config.columns
        names = [trained[role] if role not in row and trained[role] in row else role for role in self.processor.inputs]
        if missing := [name for name in names if name not in row]:
            raise ValueError(f"there is no {' or '.join(missing)} among the keys {list(row)!r:.100}")
        texts = tuple(row[name] for name in names)
        return {"texts": texts, "inputs": self.processor.encode(texts)}

    def _forward(self, batch: Any, **generation: Any) -> dict[str, Any]:
        model, inputs = self.model, dict(self.processor.pad([item["inputs"] for item in batch]).to(self.device))
        facts = None
        if model.config.task == NLI:
            facts = model.find_facts(**inputs)
            scores = facts.sentence_scores()
            inputs.update(fact_spans=facts.spans, fact_scores=facts.scores)
        else:
            scores = model.rank_answers(**inputs)
        context = model.encode(**inputs, nli_class=scores.argmax(-1))
        if "max_new_tokens" in generation:
            generation = generation | {"max_length": None}
        chosen = model.generation_config.to_dict() | generation
        if not (chosen["do_sample"] or chosen["cache_implementation"] or (chosen["num_beams"] or 1) > 1):
            generation = generation | {"custom_generate": shrinking_greedy}
        sequences = model.generate(**context.as_kwargs(), **generation)
        # One parallel pass over the finished texts gives their attention, whichever way they were decoded.
        _, reads = model.read_memories(context, sequences[:, :-1], use_cache=False)
        return {
            "texts": [item["texts"] for item in batch],
            "facts": facts,
            "scores": scores.tolist(),
            "sequences": sequences[:, 1:].tolist(),
            "attention": {name: read.weights.cpu() for name, read in reads.items()},
        }

    def postprocess(self, output: dict[str, Any]) -> list[Record]:
        config, eos = self.model.config, self.model.config.eos_token_id
        facts: Facts | None = output["facts"]
        all_facts = facts.to_dicts(output["texts"]) if facts is not None else [[] for _ in output["texts"]]
        records = []
        for row, (texts, ids, found) in enumerate(zip(output["texts"], output["sequences"], all_facts, strict=True)):
            scores = dict(zip(self.processor.candidates(texts), output["scores"][row], strict=False))
            length = ids.index(eos) if eos in ids else len(ids)
            attention = {name: weights[row, : max(length, 1)] for name, weights in output["attention"].items()}
            # With the factual memory switched off, no fact is read.
            on_facts = attention.get("facts", torch.zeros(max(length, 1), len(found)))[:, : len(found)]
            on_templates = attention.get("templates", torch.zeros(1, 0)).mean(0)
            most_read = on_templates.topk(min(_TEMPLATES_SHOWN, int(on_templates.count_nonzero())))
            record = Record(
                label=max(scores, key=scores.__getitem__),
                decided_by="facts" if config.task == NLI else "generator",
                scores=scores,
                explanation=self.processor.decode(ids[:length], *texts),
                facts=[
                    fact | {"attention": share} for fact, share in zip(found, on_facts.mean(0).tolist(), strict=True)
                ],
                templates=[
                    {"text": config.templates[index]["text"], "attention": share}
                    for share, index in zip(most_read.values.tolist(), most_read.indices.tolist(), strict=True)
                ],
                warnings=[] if eos in ids else [f"the explanation was cut off at the limit of {length} tokens"],
            )
            record.inputs = dict(zip(self.processor.inputs, texts, strict=True))
            if "facts" in attention:
                record.word_attention = self._by_word(ids[:length], on_facts, texts)
            records.append(record)
        return records

    def _by_word(self, ids: list[int], attention: torch.Tensor, texts: Any) -> list[tuple[str, list[float]]]:
        """Average (tokens, facts) attention over each word of the explanation."""
        pieces = self.processor.tokenizer.convert_ids_to_tokens(ids)
        starts = [index for index, piece in enumerate(pieces) if index == 0 or piece.startswith("▁")]
        stand_ins = self.processor.stand_ins(texts)
        return [
            (
                self.processor.speller.restore("".join(pieces[a:b]).lstrip("▁"), stand_ins),
                attention[a:b].mean(0).tolist(),
            )
            for a, b in zip(starts, [*starts[1:], len(ids)], strict=False)
        ]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)


__all__ = ["MemT5Pipeline"]
