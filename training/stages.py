"""The generator's two stages of training: on the given explanations, and then on its own consensus texts."""

from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainingArguments, set_seed

from ..modeling_memt5 import MemT5ForConditionalGeneration
from ..pipeline_memt5 import MemT5Pipeline
from .checkpoints import KeepBestAndLast, StopEarly, best_checkpoint, whole_checkpoints
from .distillation import consensus_examples
from .lora import add_lora
from .prepare import INITIAL_MODEL, load_examples
from .selection import candidate_examples, train_selector
from .settings import Settings, schedule_checks, trainer_arguments
from .trainer import MemT5Trainer
from .vocabulary import output_tokens, target_tokens


def train_on_explanations(
    work: Path, settings: Settings, args: Seq2SeqTrainingArguments, given: dict[str, Any]
) -> MemT5Trainer:
    train, validation = load_examples(work)
    schedule_checks(args, given, len(train), validate=bool(len(validation)))
    return _train(work, settings, args, train, validation if len(validation) else None)


def distill(work: Path, settings: Settings, first: MemT5Trainer, given: dict[str, Any]) -> MemT5Trainer:
    """Go on from the first stage's best weights. The loss on people's texts would only rise, so it is not checked."""
    folder, teacher = work / "distillation", best_checkpoint(first)
    model = finished_model(work, teacher)
    rows = Dataset.from_file(str(work / "train.arrow"))
    examples = consensus_examples(folder, rows, settings.distill, MemT5Pipeline(model, device=first.args.device))
    del model
    if not len(examples):
        raise ValueError(f"no consensus text was fit to train on; the model before distillation is in {teacher}")
    schedule = {"eval_strategy": "no", "metric_for_best_model": None, "save_strategy": "steps", "save_steps": 200}
    length = {"max_steps": -1, "num_train_epochs": settings.distill_epochs}
    args = trainer_arguments(
        folder, settings, given | schedule | length | {"learning_rate": first.args.learning_rate / 4}
    )
    return _train(work, settings, args, examples, None, teacher)


def select(
    work: Path, settings: Settings, model: MemT5ForConditionalGeneration, args: Seq2SeqTrainingArguments
) -> None:
    """Train the selector of a finished generator."""
    rows, explain = Dataset.from_file(str(work / "train.arrow")), MemT5Pipeline(model, device=args.device)
    examples = candidate_examples(work / "candidates.json", rows, settings.selector_rows, explain)
    train_selector(model.selector, explain.processor.epr, examples, settings, args, work / "selector")


def finished_model(work: Path, checkpoint: Path) -> MemT5ForConditionalGeneration:
    """A checkpoint, set up for inference."""
    model = MemT5ForConditionalGeneration.from_pretrained(checkpoint)
    model.config.use_cache = True
    model.output_tokens = output_tokens(*load_examples(work), model.config.vocab_size)
    return model


def _train(
    work: Path,
    settings: Settings,
    args: Seq2SeqTrainingArguments,
    train: Dataset,
    validation: Dataset | None,
    start: Path | None = None,
) -> MemT5Trainer:
    set_seed(args.seed)
    model = MemT5ForConditionalGeneration.from_pretrained(work / INITIAL_MODEL)
    model.use_fastest_attention(args.device)
    if settings.lora_rank:
        add_lora(model, settings.lora_rank)
    callbacks = [KeepBestAndLast(last=args.save_total_limit or 1)]
    args.save_total_limit, args.load_best_model_at_end = None, False
    if settings.patience and args.eval_strategy != "no":
        callbacks.append(StopEarly(settings.patience))
    trainer = MemT5Trainer(
        target_tokens(train, model.config.vocab_size),
        model=model,
        args=args,
        train_dataset=train,
        eval_dataset=validation,
        data_collator=DataCollatorForSeq2Seq(model.processor, model),
        callbacks=callbacks,
    )
    if start is not None:
        trainer.load_trained_weights(start)
    trainer.resume_and_train(whole_checkpoints(Path(args.output_dir)))
    return trainer
