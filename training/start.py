"""The model that a run starts from, refitted to the run's task."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedConfig,
    T5Config,
    T5ForConditionalGeneration,
)

from ..configuration_memt5 import NLI, MemT5Config
from ..epr.logic import LABELS
from ..epr.reasoner import Reasoner
from ..generator.assembly import assemble
from ..hub.provenance import read_run
from ..modeling_memt5 import MemT5ForConditionalGeneration
from ..processing_memt5 import MemT5Processor
from ..starter.cache import locate
from ..templates.bank import TemplateBank
from .settings import Settings
from .task import Task

_NLI_PROMPT, _RANKING_PROMPT = ("implies", "neutral", "contradiction"), ("answer", "explain")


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
        self.reasoner: Reasoner | None
        self.reasoner, epr, limit = self._reasoner(source) if task.task == NLI else (None, None, {})
        self.processor = MemT5Processor(tokenizer, epr, task.task, task.answers, task.inputs, **limit)

    def _inherit(self, source: str, part: str) -> None:
        run = read_run(source)
        self.base_models |= {key: name for key, name in run.get("base_models", {}).items() if key == part}
        self.inherited_data += [data for data in run.get("data", []) if data not in self.inherited_data]

    def _reasoner(self, source: str) -> tuple[Reasoner, Any, dict[str, int]]:
        if self.settings.encoder is not None:
            self.base_models["reasoner"] = self.settings.encoder
            return _new_reasoner(self.settings.encoder)
        owner = self.generator
        if getattr(owner, "reasoner", None) is None:
            source = locate(None)
            owner = MemT5ForConditionalGeneration.from_pretrained(source)
            self.seen_pairs = np.union1d(self.seen_pairs, owner.seen_pairs.numpy())
        self._inherit(source, "reasoner")
        return owner.reasoner, owner.processor.epr, {"max_tokens": owner.processor.max_tokens}

    def finish(self, bank: TemplateBank, trained_pairs: np.ndarray) -> MemT5ForConditionalGeneration:
        """Join the parts, with this run's bank and the hashes of all pairs that any of them has trained on."""
        settings, old = self.settings, self.generator.config
        seen_pairs = torch.from_numpy(np.union1d(self.seen_pairs, trained_pairs))
        prompt = _NLI_PROMPT if self.task.task == NLI else _RANKING_PROMPT
        t5_fields = {f.name for f in fields(T5Config)} - {f.name for f in fields(PreTrainedConfig)} - {"dropout_rate"}
        config = MemT5Config(
            **{name: getattr(old, name) for name in t5_fields},
            **asdict(self.task),
            scale_decoder_outputs=old.scale_decoder_outputs,
            dropout_rate=(0.0 if settings.lora_rank else 0.1) if settings.dropout is None else settings.dropout,
            reasoner=self.reasoner.settings if self.reasoner else None,
            prompt_token_ids=[self.processor.tokenizer.encode(word, add_special_tokens=False)[-1] for word in prompt],
            use_factual_memory=settings.factual_memory and self.task.task == NLI,
            use_template_memory=bool(len(bank)),
            template_size=bank.vectors.shape[1],
            templates=bank.entries(),
            num_seen_pairs=len(seen_pairs),
        )
        weights = {
            name: value for name, value in self.generator.state_dict().items() if not name.startswith("reasoner.")
        }
        weights |= self.reasoner.state_dict(prefix="reasoner.") if self.reasoner else {}
        pools = [0 if label is None else self.task.answers.index(label) for label in bank.labels]
        weights |= {"template_memory.vectors": bank.vectors, "template_memory.pools": torch.tensor(pools)}
        return assemble(config, weights | {"seen_pairs": seen_pairs}, self.processor)


def _new_reasoner(name: str) -> tuple[Reasoner, Any, dict[str, int]]:
    """Untrained heads on the embeddings and on three evenly spaced layers of an NLI cross-encoder."""
    cross_encoder = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32, use_safetensors=True)
    config = cross_encoder.config
    if sorted(label.lower() for label in config.id2label.values()) != sorted(LABELS):
        raise ValueError(f"--encoder takes a cross-encoder with the labels {', '.join(LABELS)}; {name} has others")
    encoder = {key: value for key, value in config.to_diff_dict().items() if key not in ("dtype", "_name_or_path")}
    layers = sorted({config.num_hidden_layers * third // 3 for third in range(4)})
    sizes = {"phrase_size": 384, "tagger_width": 256, "classifier_width": 512}
    reasoner = Reasoner({"encoder": encoder, "layers": layers, **sizes})
    reasoner.cross_encoder.load_state_dict(cross_encoder.state_dict())
    limit = {} if getattr(config, "relative_attention", False) else {"max_tokens": config.max_position_embeddings - 2}
    return reasoner.requires_grad_(False), AutoTokenizer.from_pretrained(name), limit
