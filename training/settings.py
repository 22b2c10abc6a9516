"""The settings of a training run: memt5's own, and the defaults that it gives to Trainer's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from transformers import Seq2SeqTrainingArguments

from ..configuration_memt5 import CHOICES, TASKS, check_choices
from ..epr.reasoner import CROSS, PHRASE_VECTORS
from ..generator.selector import AGGREGATE, FORMS, INDEPENDENT, SINGLE
from ..templates.bank import DEFAULT_EMBEDDER

# Classification with one label, which leaves the model only to write.
GENERATION = "generation"


@dataclass
class Settings:
    """See `memt5 train --help`, or docs/training.md."""

    base: str | None = None
    task: str | None = None
    lora_rank: int = 32
    dropout: float | None = None
    templates: int = 300
    factual_memory: bool = True
    # These five are `MemT5Config`'s. None keeps the starting model's.
    label_in_prompt: bool | None = None
    memory_form: str | None = None
    memory_placement: str | None = None
    memory_order: str | None = None
    memory_layer_norm: bool | None = None
    patience: int = 3
    distill: int = 0
    distill_epochs: int = 2
    encoder: str | None = None
    phrase_vectors: str = CROSS
    phrase_labels: str | None = None
    embedder: str = DEFAULT_EMBEDDER
    reasoner_rows: int = 100_000
    reasoner_epochs: int = 5
    selector: str | None = None
    selector_reads_pair: bool = False
    negative_samples: bool = False
    selector_rows: int = 20_000
    selector_epochs: int = 1
    data_credit: str | None = None
    license: str | None = None

    def __post_init__(self) -> None:
        self.base = None if self.base is None else str(self.base)
        for name in ("lora_rank", "templates", "patience", "distill", "reasoner_rows", "reasoner_epochs"):
            if getattr(self, name) < 0:
                raise ValueError(f"{name} cannot be negative; found {getattr(self, name)}")
        for name in ("distill_epochs", "selector_rows", "selector_epochs"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1; found {getattr(self, name)}")
        check_choices(
            self, CHOICES | {"task": (*TASKS, GENERATION), "phrase_vectors": PHRASE_VECTORS, "selector": FORMS}
        )
        self._check_selector()
        if self.encoder is None and (self.phrase_vectors != CROSS or self.phrase_labels):
            raise ValueError("--phrase-vectors and --phrase-labels are for a new reasoner: name its --encoder too")

    def _check_selector(self) -> None:
        """An explain-first system has no facts, and its generator is told the label only to write NILE's candidates."""
        if self.negative_samples and not (self.selector in (INDEPENDENT, AGGREGATE) and self.selector_reads_pair):
            raise ValueError("--negative-samples needs --selector independent or aggregate, and --selector-reads-pair")
        if self.selector is None:
            if self.selector_reads_pair:
                raise ValueError("--selector-reads-pair needs --selector")
            return
        if self.distill or self.phrase_labels or self.phrase_vectors != CROSS or self.label_in_prompt is not None:
            raise ValueError("--selector cannot go with --distill, --label-in-prompt, or options for phrases")
        self.factual_memory, self.label_in_prompt = False, self.selector != SINGLE
        self.templates *= self.label_in_prompt


def take(options: dict[str, Any], kind: Any) -> Any:
    """Build the dataclass `kind` from the options that are its fields, and remove those."""
    return kind(**{field.name: options.pop(field.name) for field in fields(kind) if field.name in options})


def bf16_is_faster(use_cpu: bool) -> bool:
    if not use_cpu and torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return use_cpu and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def trainer_arguments(output_dir: Path, settings: Settings, given: Mapping[str, Any]) -> Seq2SeqTrainingArguments:
    known = {field.name for field in fields(Seq2SeqTrainingArguments)}
    if unknown := sorted(set(given) - known):
        raise ValueError(f"neither memt5 nor Seq2SeqTrainingArguments has the option {', '.join(unknown)}")
    use_cpu = given.get("use_cpu", not torch.accelerator.is_available())
    defaults = {
        "use_cpu": use_cpu,
        "bf16": not given.get("fp16") and bf16_is_faster(use_cpu),
        "learning_rate": 1e-3 if settings.lora_rank else 3e-4,
        "warmup_steps": 0.05,
        "num_train_epochs": 5,
        "per_device_train_batch_size": 32,
        "per_device_eval_batch_size": 64,
        "eval_strategy": "steps",
        "eval_steps": 500,
        "logging_steps": 50,
        "metric_for_best_model": "loss",
        "restore_callback_states_from_checkpoint": True,
        "ddp_find_unused_parameters": False,
        "ddp_broadcast_buffers": False,
        "dataloader_pin_memory": not use_cpu,
        "disable_tqdm": False,
        "report_to": "none",
    }
    return Seq2SeqTrainingArguments(**defaults | dict(given) | {"output_dir": str(output_dir)})


def schedule_checks(args: Seq2SeqTrainingArguments, given: Mapping[str, Any], examples: int, validate: bool) -> None:
    """Validate and save together: each epoch or every 500 steps, whichever is sooner, unless the user chose."""
    if not given.keys() & {"eval_strategy", "save_strategy"}:
        per_epoch = math.ceil(examples / total_batch_size(args))
        every = given.get("eval_steps") or given.get("save_steps") or min(500, per_epoch)
        args.eval_steps, args.save_steps = every, given.get("save_steps", every)
    elif "save_strategy" not in given and args.eval_strategy != "no":
        args.save_strategy, args.save_steps = args.eval_strategy, given.get("save_steps", args.eval_steps)
    elif "eval_strategy" not in given and args.save_strategy == "epoch":
        args.eval_strategy = args.save_strategy
    if not validate:
        args.eval_strategy, args.metric_for_best_model = type(args.eval_strategy).NO, None


def total_batch_size(args: Seq2SeqTrainingArguments) -> int:
    return int(args.train_batch_size * args.gradient_accumulation_steps * args.world_size)
