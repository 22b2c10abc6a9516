"""Tiny random models and made-up rows."""

import itertools
import string

import pytest
import torch
from transformers import (
    AutoTokenizer,
    BertConfig,
    BertModel,
    BertTokenizer,
    DebertaV2Config,
    DebertaV2ForSequenceClassification,
    T5Config,
    T5ForConditionalGeneration,
)

from memt5 import MemT5Config, MemT5Processor
from memt5.epr.logic import LABELS
from memt5.epr.tokens import WORD
from memt5.generator.assembly import assemble

ANIMALS = ["dog", "cat", "horse", "bird", "goat", "duck", "fox", "lamb"]
PLACES = ["park", "field", "garden", "yard", "barn"]
PAIR = {"premise": "A dog runs in a park.", "hypothesis": "A dog sleeps at home."}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}


def nli_rows():
    """120 rows: three hypotheses for each of 40 premises."""
    return [
        {"premise": f"A {animal} runs in a {place}.", "hypothesis": hypothesis, "label": label, "explanation": why}
        for animal, place in itertools.product(ANIMALS, PLACES)
        for hypothesis, label, why in [
            ("An animal runs.", "entailment", f"A {animal} is a kind of animal."),
            (f"A {animal} runs fast.", "neutral", f"A {animal} is not necessarily fast."),
            (f"A {animal} sleeps.", "contradiction", f"A {animal} cannot run and sleep at the same time."),
        ]
    ]


def choice_rows():
    return [
        {
            "question": f"Where does the {animal} of the {place} live?",
            "choices": [place, "sea", "sea", "moon"][:: 1 if len(animal) % 2 else -1],
            "answer": place,
            "explanation": f"The {animal} stays near the {place}.",
        }
        for animal, place in itertools.product(ANIMALS, PLACES)
    ]


def sense_rows():
    return [
        {
            "sent0": f"A {animal} {first} a {place}.",
            "sent1": f"A {animal} {second} a {place}.",
            "label": label,
            "explanation_1": f"A {place} is too big for a {animal}.",
        }
        for animal, place in itertools.product(ANIMALS, PLACES)
        for label, (first, second) in enumerate([("eats", "sees"), ("likes", "throws")])
    ]


def every_word(texts):
    """Stands in for the phrase rules."""
    return ([match.span() for match in WORD.finditer(text) if len(match[0]) > 2] for text in texts)


def deberta_config(vocab_size=100, **changes):
    settings = {
        "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32,
        "relative_attention": True, "position_buckets": 16, "share_att_key": True, "pos_att_type": ["p2c", "c2p"],
        "position_biased_input": False, "pooler_hidden_size": 16, "norm_rel_ebd": "layer_norm",
        "initializer_range": 0.3, "id2label": dict(enumerate(["contradiction", "entailment", "neutral"])),
    }  # fmt: skip
    return DebertaV2Config(vocab_size=vocab_size, **settings | changes)


def save_parts(folder):
    torch.manual_seed(0)
    words = [*ANIMALS, *PLACES, "an", "in", "at", "runs", "sleeps", "home", "animal", "fast", "not"]
    characters = string.ascii_lowercase + string.digits + string.punctuation
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *characters, *(f"##{c}" for c in characters)]
    wordpiece = BertTokenizer({token: index for index, token in enumerate(tokens)})
    t5_tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    encoder = deberta_config(len(tokens))
    bert = BertConfig(
        vocab_size=len(tokens), hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    for name, model, tokenizer in [
        ("t5", T5ForConditionalGeneration(T5Config(**T5)), t5_tokenizer),
        ("encoder", DebertaV2ForSequenceClassification(encoder), wordpiece),
        ("embedder", BertModel(bert), wordpiece),
    ]:
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)

    sizes = {"phrase_vectors": "cross", "layers": [0, 2], "phrase_size": 8, "tagger_width": 8, "classifier_width": 8}
    texts = [
        "... is kind of ...",
        "... implies ...",
        "... not necessarily ...",
        "not all ...",
        "... not ...",
        "<b>or</b> | ...",
    ]
    config = MemT5Config(
        **T5,
        dropout_rate=0.0,
        initializer_range=0.5,
        reasoner={"encoder": encoder.to_diff_dict(), **sizes},
        marker_ids={"between": [1820]},
        fact_size=8,
        template_size=8,
        templates=[{"text": text, "label": LABELS[index // 2], "count": 9} for index, text in enumerate(texts)],
    )
    bank = {"template_memory.vectors": torch.eye(6, 8), "template_memory.pools": torch.arange(6) // 2}
    model = assemble(config, bank, MemT5Processor(t5_tokenizer, wordpiece))
    model.generation_config.max_length = 7
    model.save_pretrained(folder / "memt5")
    return folder


def close(value, tolerance=1e-4):
    """Compare nested records, allowing for rounding in their floats."""
    if isinstance(value, dict):
        return {key: close(item, tolerance) for key, item in value.items()}
    if isinstance(value, list):
        return [close(item, tolerance) for item in value]
    return pytest.approx(value, abs=tolerance) if isinstance(value, float) else value


def fuzzy_scores(facts):
    """Formulas 3.1 to 3.4, written independently of the package."""
    entailment = torch.tensor([f["scores"]["entailment"] for f in facts], dtype=torch.double).prod() ** (1 / len(facts))
    contradiction = max(f["scores"]["contradiction"] for f in facts if f["premise"] and f["hypothesis"])
    neutral = max(f["scores"]["neutral"] for f in facts) * (1 - contradiction)
    scores = dict(zip(LABELS, (float(entailment), neutral, contradiction), strict=True))
    return {label: score / sum(scores.values()) for label, score in scores.items()}
