"""The model that a run starts from, refitted to the run's task."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedConfig,
    T5Config,
    T5ForConditionalGeneration,
)

from ..configuration_memt5 import CLASSIFICATION, MULTIPLE_CHOICE, NLI, THESIS, MemT5Config
from ..epr.logic import LABELS
from ..epr.reasoner import CROSS, Reasoner
from ..generator.assembly import assemble
from ..generator.selector import Selector
from ..hub.provenance import read_run
from ..modeling_memt5 import MemT5ForConditionalGeneration
from ..processing_memt5 import MAX_PAIR_TOKENS, MemT5Processor
from ..starter.cache import locate
from ..templates.bank import TemplateBank
from .settings import Settings
from .task import Task

DEFAULT_ENCODER = "cross-encoder/nli-deberta-v3-xsmall"
_NLI_PROMPT, _RANKING_PROMPT = ("implies", "neutral", "contradiction"), ("answer", "explain")
_MARKERS = {
    NLI: {"between": "|"},
    CLASSIFICATION: {"answer": "answer:"},
    MULTIPLE_CHOICE: {"answer": "answer:", "choice": "choice:"},
}
_DECIDERS = ("reasoner.", "selector.")
_VARIANT = ("label_in_prompt", "memory_form", "memory_placement", "memory_order", "memory_layer_norm")


def remembered_config(settings: Settings) -> MemT5Config | None:
    """The config of the checkpoint that the run continues from, or None for a plain T5."""
    saved, _ = PreTrainedConfig.get_config_dict(locate(settings.base))
    if saved.get("model_type") not in ("t5", "memt5"):
        raise ValueError(f"--from takes a MemT5, T5 or Flan-T5 model; {settings.base} is {saved.get('model_type')!r}")
    # New data may number its labels differently, so it must state their order itself.
    return MemT5Config.from_dict(saved | {"label_map": {}}) if saved["model_type"] == "memt5" else None


class Start:
    """Loads the generator, the reasoner (for NLI) and their tokenizers.

    Attributes:
        base_models: The names of the Hub models inside.
        inherited_data: What the card must say of the data that the starting weights saw.
    """

    def __init__(self, settings: Settings, task: Task) -> None:
        self.settings, self.task = settings, task
        source = locate(settings.base)
        self.seen_pairs = np.zeros(0, np.int64)
        self.base_models = {"generator": source}
        self.inherited_data: list[dict[str, Any]] = []
        if remembered_config(settings) is None:
            self.generator = T5ForConditionalGeneration.from_pretrained(
                source, dtype=torch.float32, use_safetensors=True
            )
            tokenizer = AutoTokenizer.from_pretrained(source)
        else:
            self.generator = MemT5ForConditionalGeneration.from_pretrained(source, dtype=torch.float32)
            tokenizer, self.seen_pairs = self.generator.processor.tokenizer, self.generator.seen_pairs.numpy()
            self.base_models = {}
            self._inherit(source, "generator")
        self.reasoner: Reasoner | None = None
        self.selector: Selector | None = None
        epr, limit = None, MAX_PAIR_TOKENS
        if settings.selector and task.task == NLI:
            self.base_models["selector"] = settings.encoder or DEFAULT_ENCODER
            self.selector, epr = new_selector(settings)
        elif task.task == NLI:
            self.reasoner, epr, limit = self._reasoner(source)
        self.variant = self._variant()
        self.embedder, embedder_tokenizer = None, None
        if self.variant.get("memory_form") == THESIS and settings.factual_memory:
            self.embedder, embedder_tokenizer = _load(AutoModel, settings.embedder)
            self.base_models["embedder"] = settings.embedder
            limit = min(limit, _token_limit(self.embedder.config))
        self.processor = MemT5Processor(tokenizer, epr, task.task, task.answers, task.inputs, limit, embedder_tokenizer)

    def _variant(self) -> dict[str, Any]:
        """The form of the memories: as the settings say, or else as the starting model has it."""
        given = {name: value for name in _VARIANT if (value := getattr(self.settings, name)) is not None}
        if self.task.task != NLI:
            if self.settings.selector:
                raise ValueError(f"--selector is only for NLI, and this data's task is {self.task.task}")
            if given:
                raise ValueError(
                    f"{', '.join(given)} can be set only for NLI, and this data's task is {self.task.task}"
                )
            return {}
        old = self.generator.config
        variant = {name: getattr(old, name) for name in _VARIANT if hasattr(old, name)} | given
        if variant.get("memory_form") != THESIS and given.keys() & {"memory_placement", "memory_layer_norm"}:
            raise ValueError("--memory-placement and --no-memory-layer-norm need --memory-form thesis")
        return variant

    def _inherit(self, source: str, part: str) -> None:
        run = read_run(source)
        self.base_models |= {key: name for key, name in run.get("base_models", {}).items() if key == part}
        self.inherited_data += [data for data in run.get("data", []) if data not in self.inherited_data]

    def _reasoner(self, source: str) -> tuple[Reasoner, Any, int]:
        if self.settings.encoder is not None:
            self.base_models["reasoner"] = self.settings.encoder
            return _new_reasoner(self.settings.encoder, self.settings.phrase_vectors)
        owner = self.generator
        if getattr(owner, "reasoner", None) is None:
            source = locate(None)
            owner = MemT5ForConditionalGeneration.from_pretrained(source)
            self.seen_pairs = np.union1d(self.seen_pairs, owner.seen_pairs.numpy())
        self._inherit(source, "reasoner")
        return owner.reasoner, owner.processor.epr, owner.processor.max_tokens

    def finish(self, bank: TemplateBank, trained_pairs: np.ndarray) -> MemT5ForConditionalGeneration:
        """Join the parts, with this run's bank and the hashes of all pairs that any of them has trained on."""
        settings, old = self.settings, self.generator.config
        seen_pairs = torch.from_numpy(np.union1d(self.seen_pairs, trained_pairs))
        prompt = _NLI_PROMPT if self.task.task == NLI else _RANKING_PROMPT
        t5_fields = {f.name for f in fields(T5Config)} - {f.name for f in fields(PreTrainedConfig)} - {"dropout_rate"}
        config = MemT5Config(
            **{name: getattr(old, name) for name in t5_fields},
            **asdict(self.task),
            **self.variant,
            embedder=_as_dict(self.embedder.config) if self.embedder else None,
            scale_decoder_outputs=old.scale_decoder_outputs,
            dropout_rate=(0.0 if settings.lora_rank else 0.1) if settings.dropout is None else settings.dropout,
            reasoner=self.reasoner.settings if self.reasoner else None,
            selector=self.selector.settings if self.selector else None,
            prompt_token_ids=[self.processor.plain_ids(word)[-1] for word in prompt],
            marker_ids={name: self.processor.plain_ids(text) for name, text in _MARKERS[self.task.task].items()},
            use_factual_memory=settings.factual_memory and self.task.task == NLI,
            use_template_memory=bool(len(bank)),
            template_size=bank.vectors.shape[1],
            templates=bank.entries(),
            num_seen_pairs=len(seen_pairs),
        )
        weights = {name: value for name, value in self.generator.state_dict().items() if not name.startswith(_DECIDERS)}
        weights |= self.selector.state_dict(prefix="selector.") if self.selector else {}
        weights |= self.reasoner.state_dict(prefix="reasoner.") if self.reasoner else {}
        weights |= self.embedder.state_dict(prefix="factual_memory.embedder.model.") if self.embedder else {}
        pools = [0 if label is None else self.task.answers.index(label) for label in bank.labels]
        weights |= {"template_memory.vectors": bank.vectors, "template_memory.pools": torch.tensor(pools)}
        return assemble(config, weights | {"seen_pairs": seen_pairs}, self.processor)


def _new_reasoner(name: str, phrase_vectors: str) -> tuple[Reasoner, Any, int]:
    """Untrained heads on a sentence encoder, or on a cross-encoder's embeddings and three evenly spaced layers."""
    encoder, tokenizer = _load(AutoModelForSequenceClassification if phrase_vectors == CROSS else AutoModel, name)
    config = encoder.config
    settings = {"phrase_vectors": phrase_vectors, "phrase_size": 384, "tagger_width": 256, "classifier_width": 512}
    if phrase_vectors == CROSS:
        if not _is_for_nli(config):
            raise ValueError(
                f"--encoder takes a cross-encoder with the labels {', '.join(LABELS)}, and {name} has others; for a "
                "sentence-transformers model, add --phrase-vectors local, global or concat"
            )
        settings["layers"] = sorted({config.num_hidden_layers * third // 3 for third in range(4)})
    reasoner = Reasoner({"encoder": _as_dict(config), **settings})
    reasoner.encoder.model.load_state_dict(encoder.state_dict())
    return reasoner.requires_grad_(False), tokenizer, _token_limit(config)


def new_selector(settings: Settings) -> tuple[Selector, Any]:
    """An untrained head on a cross-encoder, and its tokenizer."""
    name = settings.encoder or DEFAULT_ENCODER
    encoder, tokenizer = _load(AutoModelForSequenceClassification, name)
    # The longest pair with three explanations is more than a table of absolute positions holds.
    if not _is_for_nli(encoder.config) or getattr(encoder.config, "position_biased_input", True):
        raise ValueError(f"a selector needs a DeBERTa-v3 cross-encoder for NLI, and {name} is not one")
    form = {"form": settings.selector, "reads_pair": settings.selector_reads_pair}
    selector = Selector({"encoder": _as_dict(encoder.config), **form})
    selector.encoder.model.load_state_dict(encoder.state_dict())
    return selector.requires_grad_(False), tokenizer


def _is_for_nli(config: Any) -> bool:
    return sorted(label.lower() for label in config.id2label.values()) == sorted(LABELS)


def _load(kind: Any, name: str) -> tuple[Any, Any]:
    return kind.from_pretrained(name, dtype=torch.float32, use_safetensors=True), AutoTokenizer.from_pretrained(name)


def _as_dict(config: PreTrainedConfig) -> dict[str, Any]:
    return {key: value for key, value in config.to_diff_dict().items() if key not in ("dtype", "_name_or_path")}


def _token_limit(config: PreTrainedConfig) -> int:
    return MAX_PAIR_TOKENS if getattr(config, "relative_attention", False) else config.max_position_embeddings - 2
