"""The generator's training examples, with their facts and templates computed once."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, Features, List, Value
from tqdm.auto import tqdm

from ..configuration_memt5 import MULTIPLE_CHOICE, NLI
from ..epr.facts import Facts
from ..epr.logic import LABELS
from ..epr.preprocessor import PhraseReasoner
from ..modeling_memt5 import MemT5ForConditionalGeneration
from ..templates.miner import TemplateMiner
from .rows import content_words, write_dataset

_IDS, _INDEX = List(Value("int32")), Value("int32")
_COMMON = {"input_ids": _IDS, "attention_mask": _IDS, "labels": _IDS, "nli_class": _INDEX, "template_id": _INDEX}
_FACTS = {"fact_spans": List(List(_IDS)), "fact_scores": List(List(Value("float32"))), "fact_focus": _INDEX}


def write_examples(
    file: Path, rows: Dataset, model: MemT5ForConditionalGeneration, miner: TemplateMiner, bf16: bool
) -> Dataset:
    """One example for each explanation and, where the generator decides, one more for each row's answer."""
    config = model.config
    extra = {"offsets": List(_IDS), **_FACTS} if config.task == NLI else {"candidate_ids": _IDS}
    features = Features({**_COMMON, **extra})
    examples = ({name: example[name] for name in features} for example in _examples(rows, model, miner, bf16))
    return write_dataset(file, features, examples)


def _examples(
    rows: Dataset, model: MemT5ForConditionalGeneration, miner: TemplateMiner, bf16: bool
) -> Iterator[dict[str, Any]]:
    config, processor = model.config, model.processor
    assert processor is not None
    template_ids = {(entry["label"], entry["text"]): index for index, entry in enumerate(config.templates)}
    for row in _with_facts(rows, model, bf16):
        texts, label = tuple(row[role] for role in processor.inputs), row["label"]
        inputs = processor.encode(texts)
        for explanation in row["explanations"] + [""] * (config.task != NLI):
            example = inputs | processor.supervise(texts, explanation, label)
            template = (None if config.task == MULTIPLE_CHOICE else label, miner.mine(explanation, *texts))
            example["template_id"] = template_ids.get(template, -1)
            if config.task == NLI:
                facts = Facts.from_dicts([row["facts"]])
                order = facts.decisiveness(torch.tensor([LABELS.index(label)]))[0].tolist()
                focus = training_focus(row["facts"], order, label, explanation)
                example |= {
                    "fact_spans": facts.spans[0].tolist(),
                    "fact_scores": facts.scores[0].tolist(),
                    "fact_focus": focus,
                }
            yield example


def _with_facts(rows: Dataset, model: MemT5ForConditionalGeneration, bf16: bool) -> Iterator[dict[str, Any]]:
    """For NLI, the rows that have explanations, each with its facts. For other tasks, all rows as they are."""
    assert model.processor is not None
    stream = tqdm(rows, desc="Preparing examples", unit="row")
    if model.reasoner is None:
        yield from stream
        return
    reasoner = PhraseReasoner(model.reasoner, model.processor.epr, model.processor.max_tokens, batch_size=128)
    explained = (row for row in stream if row["explanations"])
    while window := [row for _, row in zip(range(2048), explained, strict=False)]:
        with torch.autocast(model.reasoner.device.type, torch.bfloat16, enabled=bf16):
            found = reasoner({role: [row[role] for row in window] for role in model.processor.inputs})
        yield from (row | {"facts": facts} for row, facts in zip(window, found["facts"], strict=True))


def training_focus(
    facts: Sequence[Mapping[str, Any]], decisiveness: Sequence[float], label: str, explanation: str
) -> int:
    """The most decisive fact with this label that the explanation mentions; failing that, the deciding fact.

    The marked fact is thus nearly always one that the target speaks of, which teaches the decoder to follow the mark.
    """
    said = content_words(explanation)

    def mentioned(index: int) -> bool:
        phrase = facts[index]["hypothesis"] or facts[index]["premise"]
        return (
            decisiveness[index] >= 0 and facts[index]["label"] == label and bool(said & content_words(phrase["text"]))
        )

    return max(range(len(facts)), key=lambda index: (mentioned(index), decisiveness[index]))
