"""The generator's training examples, with their facts and templates computed once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

import torch
from datasets import Dataset, Features, List, Value
from tqdm.auto import tqdm

from ..configuration_memt5 import MULTIPLE_CHOICE, NLI, THESIS
from ..data.words import mentioned_share
from ..epr.facts import UNASKED, Facts
from ..epr.logic import LABELS
from ..epr.preprocessor import PhraseReasoner
from ..generator.prompt import fact_members
from ..modeling_memt5 import MemT5ForConditionalGeneration
from ..templates.miner import TemplateMiner
from .rows import write_dataset

_IDS, _INDEX = List(Value("int32")), Value("int32")
_TOKENS = {"input_ids": _IDS, "attention_mask": _IDS, "offsets": List(_IDS)}
_TARGETS = {"labels": _IDS, "nli_class": _INDEX, "template_id": _INDEX, "prompt_length": _INDEX}
_FACTS = {"fact_spans": List(List(_IDS)), "fact_scores": List(List(Value("float32"))), "fact_focus": _INDEX}


class ExampleWriter:
    """Rows have the inputs, `label` and `explanations`. A factual memory needs `facts`, and can take `focus`."""

    def __init__(self, model: MemT5ForConditionalGeneration) -> None:
        assert model.processor is not None
        self.config, self.processor, self.miner = model.config, model.processor, TemplateMiner()
        self.template_ids = {(entry["label"], entry["text"]): i for i, entry in enumerate(self.config.templates)}
        self.reads_facts = model.factual_memory is not None
        columns = _TOKENS | _TARGETS | (_FACTS if self.reads_facts else {})
        if self.config.task != NLI:
            columns["candidate_ids"] = _IDS
        if self.processor.embedder is not None:
            columns |= {f"embedder_{name}": kind for name, kind in _TOKENS.items()}
        self.features = Features(columns)

    def write(self, file: Path, rows: Iterable[Mapping[str, Any]]) -> Dataset:
        """One example for each explanation and, where the generator decides, one more for each row's answer."""
        examples = (example for row in rows for example in self._examples(row))
        return write_dataset(file, self.features, ({name: e[name] for name in self.features} for e in examples))

    def _examples(self, row: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        task, label, texts = self.config.task, row["label"], tuple(row[role] for role in self.processor.inputs)
        inputs = self.processor.encode(texts)
        if self.reads_facts:
            facts = Facts.from_dicts([row["facts"]])
            inputs |= {"fact_spans": facts.spans[0].tolist(), "fact_scores": facts.scores[0].tolist()}
            deciding = int(facts.decisiveness(torch.tensor([LABELS.index(label)])).argmax())
            sizes = fact_members(facts, torch.tensor([inputs["offsets"]])).sum((0, 2, 3))
            quoted = (sizes * (self.config.memory_form != THESIS)).tolist()
        for explanation in row["explanations"] + [""] * (task != NLI and len(self.config.answers) != 1):
            example = inputs | self.processor.supervise(texts, explanation, label)
            template = (None if task == MULTIPLE_CHOICE else label, self.miner.mine(explanation, *texts))
            example["template_id"] = self.template_ids.get(template, -1)
            example["prompt_length"] = len(inputs["input_ids"])
            if self.reads_facts:
                focus = row["focus"] if "focus" in row else training_focus(row["facts"], deciding, label, explanation)
                example["fact_focus"] = focus
                example["prompt_length"] += quoted[deciding if focus == UNASKED else focus]
            yield example


def with_facts(rows: Dataset, model: MemT5ForConditionalGeneration) -> Iterator[dict[str, Any]]:
    """For a factual memory, the rows that have explanations, each with its facts. Otherwise all rows as they are."""
    assert model.processor is not None
    stream = tqdm(rows, desc="Preparing examples", unit="row")
    if model.reasoner is None or model.factual_memory is None:
        yield from stream
        return
    reasoner = PhraseReasoner(model.reasoner, model.processor.epr, model.processor.max_tokens, batch_size=128)
    explained = (row for row in stream if row["explanations"])
    while window := list(islice(explained, 2048)):
        found = reasoner({role: [row[role] for row in window] for role in model.processor.inputs})
        yield from (row | {"facts": facts} for row, facts in zip(window, found["facts"], strict=True))


def training_focus(facts: Sequence[Mapping[str, Any]], deciding: int, label: str, explanation: str) -> int:
    """Either `UNASKED`, or a fact that the explanation mentions in full, as if the user had asked for it.

    An explanation that passes over the deciding fact for another is the best lesson in following a request, and the
    worst in following the deciding fact, so it is the likeliest to become a request.
    """
    shares = [mentioned_share(fact, explanation) for fact in facts]
    mentioned = [index for index, share in enumerate(shares) if share == 1]
    weights = [4 if facts[index]["label"] == label and index != deciding else 1 for index in mentioned]
    passed_over = shares[deciding] == 0 and 4 in weights
    random = Random(explanation)
    if not mentioned or random.random() >= (0.6 if passed_over else 0.15):
        return UNASKED
    return random.choices(mentioned, weights)[0]
