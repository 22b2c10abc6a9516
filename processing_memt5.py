"""Text to tensors. The processor only tokenises; phrases, facts and the label are the model's work."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import BatchEncoding, PreTrainedTokenizerFast, ProcessorMixin, T5Tokenizer

from .configuration_memt5 import MULTIPLE_CHOICE, NLI
from .epr.logic import LABELS
from .epr.tokens import NO_WORD, Tokens, check_pair, check_tokens, encode_pairs, load_tokenizer, pad, save_tokenizer
from .generator.answers import ASK
from .generator.losses import IGNORED
from .generator.spelling import Speller

MAX_PAIR_TOKENS, MAX_TARGET_TOKENS = 768, 128
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")

# A row's texts: (premise, hypothesis), (question, choices) or (text,).
Texts = tuple[Any, ...]
Example = dict[str, Any]


class MemT5Processor(ProcessorMixin):
    """Gives ids and character offsets for T5's tokenizer and, for NLI, for the reasoner's.

    Args:
        tokenizer: T5's tokenizer.
        epr: The reasoner's tokenizer, if the task is `nli`.
        task, answers: As in `MemT5Config`.
        inputs: The names of a row's texts, for messages.
        max_tokens: The longest pair. A longer one is refused, never cut.
        embedder: The tokenizer of the sentence encoder in the thesis's factual memory, if the model has that.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerFast,
        epr: PreTrainedTokenizerFast | None = None,
        task: str = NLI,
        answers: Sequence[str] = LABELS,
        inputs: Sequence[str] = ("premise", "hypothesis"),
        max_tokens: int = MAX_PAIR_TOKENS,
        embedder: PreTrainedTokenizerFast | None = None,
    ) -> None:
        super().__init__(tokenizer)
        self.epr, self.task, self.answers, self.inputs = epr, task, list(answers), list(inputs)
        self.max_tokens, self.embedder = max_tokens, embedder
        self.speller = Speller(tokenizer)
        self.headings = [self.plain_ids(f"{role}:") for role in inputs]

    def __call__(
        self,
        premise: Any,
        hypothesis: Any = None,
        text_target: Any = None,
        label: Any = None,
        return_tensors: str | None = None,
    ) -> BatchEncoding:
        """Encode one row, or lists of rows. For multiple choice, pass the question and its choices.

        Args:
            text_target: The explanation to train on; it becomes `labels`.
            label: The name of the right answer; it becomes `nli_class`. Without it, the model decides.
            return_tensors: "pt" for a padded batch. Otherwise the values are lists, for `datasets.map` and `pad`.
        """
        if return_tensors not in (None, "pt"):
            raise ValueError(f'return_tensors must be "pt" or None; found {return_tensors!r}')
        single = isinstance(premise, str) or premise is None
        columns = [[column] if single else column for column in (premise, hypothesis, text_target, label)]
        if any(isinstance(c, str) or (c is not None and len(c) != len(columns[0])) for c in columns):
            raise ValueError("give one premise and one hypothesis, or lists of equal length")
        first, second, targets, labels = (list(c) if c is not None else [None] * len(columns[0]) for c in columns)
        rows = [texts[: len(self.inputs)] for texts in zip(first, second, strict=True)]
        examples = [self.encode(texts) for texts in rows]
        if text_target is not None or label is not None:
            for example, texts, target, name in zip(examples, rows, targets, labels, strict=True):
                example.update(self.supervise(texts, target, name))
        if return_tensors:
            return self.pad(examples)
        return BatchEncoding(examples[0] if single else {key: [e[key] for e in examples] for key in examples[0]})

    def encode(self, texts: Texts) -> Example:
        """The model's inputs for one row. Raises `ValueError` for a blank or oversized one."""
        candidates = self.candidates(texts)
        read = texts[:1] if self.task == MULTIPLE_CHOICE else texts
        check_pair(read, self.inputs[: len(read)])
        stand_ins = self.stand_ins(texts)
        [tokens] = encode_pairs(self.tokenizer, [read], [tuple(self.speller.blank(text, stand_ins) for text in read)])
        example: Example = {}
        for part, tokenizer in self._other_tokenizers().items():
            [other] = encode_pairs(tokenizer, [read])
            check_tokens(other, self.max_tokens)
            example |= _named(other, f"{part}_")
        if self.task != NLI:
            example["candidate_ids"] = [i for text in candidates for i in self._target_ids(text, stand_ins)]
        listed = len(example["candidate_ids"]) if self.task == MULTIPLE_CHOICE else 0
        check_tokens(tokens, self.max_tokens, texts=len(read), extra=listed)
        self.speller.fill(tokens, read, stand_ins)
        return _named(self._headed(tokens)) | example

    def _headed(self, tokens: Tokens) -> Tokens:
        """Put its role before each text. T5 was pretrained that way, and learns far slower from bare separators."""
        headed, side = Tokens([], []), 0
        for token, offset in zip(tokens.ids, tokens.offsets, strict=True):
            if offset[0] > side:
                side = offset[0]
                headed.ids.extend(self.headings[side - 1])
                headed.offsets.extend([NO_WORD] * len(self.headings[side - 1]))
            if offset[0]:
                headed.ids.append(token)
                headed.offsets.append(offset)
        return Tokens([*headed.ids, self.tokenizer.eos_token_id], [*headed.offsets, NO_WORD])

    def plain_ids(self, text: str) -> list[int]:
        return list(self.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids)

    def _other_tokenizers(self) -> dict[str, PreTrainedTokenizerFast]:
        return {part: getattr(self, part) for part in ("epr", "embedder") if getattr(self, part) is not None}

    def supervise(self, texts: Texts, explanation: Any, label: str | None) -> Example:
        """The training targets for one row. With no explanation, the row trains the label only."""
        stand_ins, candidates = self.stand_ins(texts), self.candidates(texts)
        explained = isinstance(explanation, str) and bool(explanation.strip())
        example: Example = {"labels": self._target_ids(explanation, stand_ins) if explained else [IGNORED]}
        if explained and len(example["labels"]) > MAX_TARGET_TOKENS:
            raise ValueError(f"the explanation has {len(example['labels']):,} tokens; the limit is {MAX_TARGET_TOKENS}")
        if label is None:
            return example
        names = [name.casefold() for name in candidates]
        if str(label).strip().casefold() not in names:
            raise ValueError(f"the label must be one of {', '.join(candidates)}; found {label!r}")
        index = candidates.index(label) if label in candidates else names.index(str(label).strip().casefold())
        if explained or self.task == NLI:
            return {**example, "nli_class": index}
        return {"labels": self._target_ids(candidates[index], stand_ins), "nli_class": ASK}

    def candidates(self, texts: Texts) -> list[str]:
        """The distinct answers that a row can get."""
        if self.task != MULTIPLE_CHOICE:
            return self.answers
        choices = texts[1]
        if not isinstance(choices, list | tuple) or not choices:
            raise ValueError(f"the choices must be a list of texts; found {choices!r:.40}")
        if len(choices) > self.max_tokens:
            raise ValueError(f"there are {len(choices):,} choices; the limit is {self.max_tokens:,} tokens for a row")
        check_pair(choices, ["choice"] * len(choices))
        return list(dict.fromkeys(choices))

    def pad(self, examples: Sequence[Mapping[str, Any]], **_: Any) -> BatchEncoding:
        """Stack encoded rows as tensors. Give this to a Trainer as its `data_collator`."""
        batch = {}
        # Trainer always keeps a column named "label", which here is the raw one.
        for key in examples[0].keys() - {"label"}:
            values = [example[key] for example in examples]
            ragged = hasattr(values[0], "__len__") and getattr(values[0], "ndim", 1) > 0
            batch[key] = pad(values, IGNORED if key == "labels" else 0) if ragged else torch.tensor(values)
        return BatchEncoding(batch)

    @property
    def padding_side(self) -> str:
        """`DataCollatorForSeq2Seq` asks for this."""
        return "right"

    def decode(self, ids: Any, *texts: Any, skip_special_tokens: bool = True) -> str:
        """Turn generated ids into text. Pass the row's texts too, to restore words that T5 cannot spell."""
        text = self.tokenizer.decode([i for i in map(int, ids) if i >= 0], skip_special_tokens=skip_special_tokens)
        return self.speller.restore(text, self.stand_ins(texts) if texts else {}).strip()

    def batch_decode(self, sequences: Any, *columns: Any, skip_special_tokens: bool = True) -> list[str]:
        rows = zip(sequences, *columns, strict=True)
        return [self.decode(*row, skip_special_tokens=skip_special_tokens) for row in rows]

    def stand_ins(self, texts: Texts) -> dict[str, str]:
        return self.speller.stand_ins([*(text for text in texts if isinstance(text, str)), *self.candidates(texts)])

    def _target_ids(self, text: str, stand_ins: dict[str, str]) -> list[int]:
        ids = self.plain_ids(self.speller.substitute(text, stand_ins))
        # What remains unspellable is not in the input, so the model could not learn to write it.
        unwritable = (self.tokenizer.unk_token_id, self.tokenizer.eos_token_id, self.tokenizer.pad_token_id)
        return [*(i for i in ids if i not in unwritable), self.tokenizer.eos_token_id]

    def to_dict(self) -> dict[str, Any]:
        return {
            "processor_class": "MemT5Processor",
            "auto_map": {"AutoProcessor": "processing_memt5.MemT5Processor"},
            **{name: getattr(self, name) for name in ("task", "answers", "inputs", "max_tokens")},
            "other_tokenizers": list(self._other_tokenizers()),
        }

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> Any:
        for part, tokenizer in self._other_tokenizers().items():
            save_tokenizer(tokenizer, save_directory, part)
        return super().save_pretrained(os.fspath(save_directory), **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> "MemT5Processor":
        source = os.fspath(pretrained_model_name_or_path)
        options = {key: kwargs[key] for key in HUB_OPTIONS if kwargs.get(key) is not None}
        saved, _ = cls.get_processor_dict(source, **options)
        if "task" not in saved:
            raise OSError(f"{source} has no processor_config.json of a MemT5 checkpoint; copy the whole folder")
        return cls(
            T5Tokenizer.from_pretrained(source, **options),
            **{part: load_tokenizer(source, part, **options) for part in saved["other_tokenizers"]},
            **{name: saved[name] for name in ("task", "answers", "inputs", "max_tokens")},
        )


def _named(tokens: Tokens, prefix: str = "") -> Example:
    values = {"input_ids": tokens.ids, "attention_mask": [1] * len(tokens.ids), "offsets": tokens.offsets}
    return {prefix + name: value for name, value in values.items()}


__all__ = ["MemT5Processor"]
