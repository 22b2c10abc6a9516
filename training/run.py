"""One call from rows to a checkpoint."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from accelerate import PartialState
from datasets import Dataset
from filelock import FileLock

from ..data.options import ReadOptions
from ..data.reader import Reader
from ..evaluation.report import evaluate
from ..hub.card import write_card
from ..hub.provenance import RUN_FILE, write_json
from ..pipeline_memt5 import MemT5Pipeline
from .checkpoints import best_checkpoint
from .folder import PREPARED, WORK, prepare_once, refuse_to_overwrite
from .lora import ADAPTER_FILE
from .prepare import prepare
from .rows import MAX_VALIDATION_ROWS
from .settings import Settings, take, total_batch_size, trainer_arguments
from .stages import distill, finished_model, select, train_on_explanations
from .start import remembered_config
from .task import survey
from .trainer import MemT5Trainer

logger = logging.getLogger(__name__)

# These change how a run is spread out or watched, not what it computes, so a resumed run may change them.
_INCIDENTAL = {
    "per_device_train_batch_size", "gradient_accumulation_steps", "per_device_eval_batch_size", "logging_steps",
    "dataloader_num_workers", "disable_tqdm", "report_to", "resume_from_checkpoint", "local_rank", "log_level",
}  # fmt: skip
_SELECTOR = ("selector", "negative_samples")


def finetune(
    train: Any, output_dir: str | os.PathLike[str], validation: Any = None, overwrite: bool = False, **options: Any
) -> Path:
    """Train the reasoner, mine the templates, and train the generator. Repeat the call to resume it.

    Args:
        train, validation: A file, a list of files, a Hub id, `"esnli"`, a `Dataset` or a list of dicts. Without
            `validation`, part of `train` is held out.
        overwrite: Replace the run in `output_dir`.
        options: Any of `ReadOptions`, `Settings` and `Seq2SeqTrainingArguments`.

    Returns:
        `output_dir`, which then holds the best checkpoint, its card, and `run.json` with the validation results.
    """
    output_dir = Path(output_dir)
    work, stated = output_dir / WORK, dict(options)
    read_options, settings = take(options, ReadOptions), take(options, Settings)
    args = trainer_arguments(output_dir, settings, options)
    if not overwrite:
        refuse_to_overwrite(output_dir)
    elif settings.base and Path(settings.base).resolve().is_relative_to(output_dir.resolve()):
        raise ValueError("--overwrite would destroy the model given as --from; choose another --output-dir")

    # The other processes wait on a lock, as a collective call would time out during a long preparation.
    output_dir.mkdir(parents=True, exist_ok=True)
    lock, processes = FileLock(output_dir / ".lock"), PartialState()
    if processes.is_main_process:
        lock.acquire()
    try:
        processes.wait_for_everyone()
        if processes.is_main_process:
            sources = {"train": _sources(train), "validation": _sources(validation)}
            remembered = remembered_config(settings)

            def readers() -> list[list[Reader]]:
                return [[Reader(s, read_options, split, None, remembered) for s in sources[split]] for split in sources]

            task, digest = survey(readers(), settings.task)
            identity = {name: value for name, value in stated.items() if name not in _INCIDENTAL}
            identity |= {"data": digest, "total batch size": total_batch_size(args)}
            prepare_once(output_dir, identity, overwrite, lambda work: prepare(work, readers(), task, settings, args))
    finally:
        lock.release()
    with lock:
        if not (work / PREPARED).exists():
            raise OSError(f"{work} was not prepared; every machine must see the same --output-dir")

    with redirect_stdout(sys.stderr):  # Trainer prints its progress.
        trainer = train_on_explanations(work, settings, args, options)
        last = distill(work, settings, trainer, options) if settings.distill else trainer
        model = finished_model(work, best_checkpoint(last))
        if settings.selector:
            select(work, settings, model, args)
    if processes.is_main_process:
        _publish(output_dir, model, trainer, last, settings)
    return output_dir


def _sources(data: Any) -> list[Any]:
    """Each must bear being read twice, which an iterator does not."""
    data = list(data) if isinstance(data, Iterator) else data
    several = isinstance(data, list | tuple) and data and not isinstance(data[0], dict)
    return list(data) if several else [] if data is None else [data]


def _publish(output_dir: Path, model: Any, trainer: MemT5Trainer, last: MemT5Trainer, settings: Settings) -> None:
    """Put the last stage's best checkpoint at the top of the folder, with results and card. `RUN_FILE` ends the run."""
    work, args, state, best = output_dir / WORK, trainer.args, trainer.state, best_checkpoint(last)
    step = state.best_global_step or state.global_step
    model.save_pretrained(output_dir)
    (output_dir / ADAPTER_FILE).unlink(missing_ok=True)
    if settings.lora_rank:
        shutil.copyfile(best / ADAPTER_FILE, output_dir / ADAPTER_FILE)

    run = json.loads((work / PREPARED).read_bytes()) | {"license": settings.license, "results": []}
    run["training"] = {
        **{name: value for name, value in asdict(settings).items() if name in ("lora_rank", "templates", "distill")},
        "steps": state.global_step,
        "best_step": step,
        "batch_size": total_batch_size(args),
        **{name: getattr(args, name) for name in ("learning_rate", "seed", "bf16")},
        "distillation_steps": last.state.global_step if settings.distill else 0,
        "log": state.log_history,
    }
    if settings.selector:
        run["training"] |= {name: value for name, value in asdict(settings).items() if name.startswith(_SELECTOR)}
    rows = Dataset.from_file(str(work / "validation.arrow"))
    if len(rows):
        explain = MemT5Pipeline(model, device=args.device)
        # These rows' columns and labels are mapped already.
        columns = {role: role for role in (*explain.processor.inputs, "label")}
        labels = {answer: answer for answer in model.config.answers}
        report = evaluate(rows.take(min(len(rows), 2 * MAX_VALIDATION_ROWS)), explain, columns=columns, labels=labels)
        run["results"].append(report | {"data": "validation"})
    write_card(output_dir, run)
    write_json(output_dir / RUN_FILE, run)
    shutil.rmtree(work)
    (output_dir / ".lock").unlink(missing_ok=True)
    logger.info("Saved the model of step %d%s in %s", step, ", distilled," if settings.distill else "", output_dir)
